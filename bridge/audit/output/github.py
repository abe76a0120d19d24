"""The report as GitHub Actions annotations."""

from collections.abc import Iterator

from bridge.audit.output.wording import full_message, printable
from bridge.audit.report import Report
from bridge.audit.source.files import shown

_LEVELS = {"error": "error", "warning": "warning", "deprecated": "notice", "note": "notice"}


def render(reports: list[Report]) -> str:
    return "\n".join(line for report in reports for line in _annotations(report))


def _annotations(report: Report) -> Iterator[str]:
    for finding in report.findings:
        place = {"file": shown(finding.path), "line": str(finding.line), "title": finding.rule.id}
        yield _command(_LEVELS[finding.severity], full_message(finding), **place)
    for skipped in report.skipped:
        if not skipped.by_design:
            yield _command("warning", f"Skipped: {skipped.reason}", file=shown(skipped.path))
    summary = " ".join([report.reason, *report.caveats, *filter(None, [report.command])])
    yield _command(
        "error" if report.verdict == "unknown" else "notice",
        summary,
        title=f"{shown(report.root)} is {report.verdict}",
    )


def _command(level: str, message: str, **properties: str) -> str:
    listed = (
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{level} {','.join(listed)}::{_escape(message)}"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25")
