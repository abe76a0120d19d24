"""The audit's findings, sorted by the tools and prompts that they concern."""

from collections.abc import Iterator
from pathlib import Path

from bridge import audit
from bridge.audit.output.progress import progress_bar
from bridge.audit.source.files import shown
from bridge.evidence.report import Source
from bridge.evidence.report.tally import Finding
from bridge.settings import SettingsError


def _uses(finding: audit.Finding) -> Iterator[tuple[str, str]]:
    """The audit calls a tool by its name, and any other handler by its method and then its name."""
    handlers = {*finding.writers, *finding.readers, *(tool for at in finding.related for tool in at.tools)}
    for handler in handlers:
        method, _, name = handler.partition(" ")
        if "/" not in method and method != "initialize":
            yield "tool", handler
        elif method == "prompts/get" and name:
            yield "prompt", name
        elif method == "resources/read":
            yield "resource", ""


def audited(path: Path) -> Source:
    with progress_bar() as advance:
        (report,) = audit.audit([path], advance)
    if report.verdict == "unknown":
        raise SettingsError(f"--source {path}: {report.reason}")
    source = Source(caveats=report.caveats)
    for each in report.findings:
        finding = Finding(
            each.rule.id, each.rule.kind, each.severity, shown(each.path), each.line, each.message
        )
        uses = set(_uses(each))
        for use in uses:
            source.by_use.setdefault(use, []).append(finding)
        if not uses:
            source.general.append(finding)
    return source
