"""The report for a person at a terminal, in the manner of a compiler."""

import re
import shutil
import textwrap
from collections.abc import Iterator

from click import style

from bridge.audit.output.wording import (
    FLEET_COLUMNS,
    by_rule,
    fleet_figures,
    listing,
    printable,
    tally,
    tool_notes,
)
from bridge.audit.report import Finding, Place, Report
from bridge.audit.rules import Rule
from bridge.audit.source.files import shown

_COLOURS = {
    "error": "red", "warning": "yellow", "deprecated": "magenta", "note": "cyan",
    "needs-session": "red", "unknown": "yellow", "stateless": "green",
}  # fmt: skip
_LABEL_WIDTH = 12
_GUTTER = 6
_MAX_REPEATS = 10


def render(reports: list[Report]) -> str:
    lines: list[str] = []
    for report in reports:
        if len(reports) > 1:
            lines += [style(printable(shown(report.root)), bold=True, underline=True), ""]
        for group in by_rule(report.findings):
            lines += _group(group)
        lines += _summary(report)
    if len(reports) > 1:
        lines += _fleet(reports)
    return "\n".join(lines).rstrip("\n")


def explain(rule: Rule) -> str:
    heading = f"{_coloured(f'{rule.severity}[{rule.id}]', rule.severity)}: {style(rule.title, bold=True)}"
    notes = (("kind", rule.kind), ("why", rule.why), ("fix", rule.fix), ("spec", rule.url))
    ignore = ("to ignore", f"# mcp-bridge: ignore[{rule.id}] REASON")
    return "\n".join([heading, *(line for label, text in (*notes, ignore) for line in _note(label, text))])


def _group(findings: list[Finding]) -> Iterator[str]:
    """Each piece of state in full; any other rule once, with a line for each further place."""
    rule = findings[0].rule
    in_full = findings if rule.kind in ("cross-call-state", "server-request") else findings[:1]
    for finding in in_full:
        yield from _finding(finding)
        if finding is not in_full[-1]:
            yield ""
    repeats = findings[len(in_full) :]
    for finding in repeats[:_MAX_REPEATS]:
        detail = finding.excerpt if finding.message == findings[0].message else finding.message
        yield from _note("also", f"{shown(finding.path)}:{finding.line}  {detail}", wrap=False)
    if len(repeats) > _MAX_REPEATS:
        yield from _note("also", f"{len(repeats) - _MAX_REPEATS} more, which --format json lists")
    yield from _note("why", rule.why)
    yield from _note("fix", rule.fix)
    yield ""


def _finding(finding: Finding) -> Iterator[str]:
    label = _coloured(f"{finding.severity}[{finding.rule.id}]", finding.severity)
    yield f"{label}: {style(printable(finding.message), bold=True)}"
    yield f"{_margin('', '-->')} {printable(shown(finding.path))}:{finding.line}"
    source = printable(finding.excerpt)
    yield f"{_margin(finding.line)} {source}"
    word = re.escape(finding.symbol.rpartition(".")[2])
    if word and (found := re.search(rf"(?<!\w){word}(?!\w)", source, re.I)):
        yield f"{_margin('')} {' ' * found.start()}{_coloured('^' * len(found[0]), finding.severity)}"
    for note in ("written", "read", "changed"):
        if place := next((place for place in finding.related if place.note == note), None):
            yield _place(place, finding)
    for role, tools in tool_notes(finding):
        yield from _note(role, tools)


def _place(place: Place, finding: Finding) -> str:
    elsewhere = "" if place.path == finding.path else f" in {printable(shown(place.path))}"
    return (
        f"{_margin(place.line)} {printable(place.excerpt)}  {style(f'<- {place.note}{elsewhere}', dim=True)}"
    )


def _summary(report: Report) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for skipped in report.skipped:
        by_reason.setdefault(skipped.reason, []).append(shown(skipped.path))
    for reason, paths in by_reason.items():
        yield style(printable(f"Skipped {listing(paths, 3)}: {reason}."), dim=True)
    yield from (style(printable(caveat), fg="yellow") for caveat in report.caveats)
    yield tally(report)
    yield f"Verdict: {_coloured(report.verdict, report.verdict)}. {report.reason}"
    if report.command:
        yield "To serve it to 2026-07-28 clients as it is:"
        yield f"  {style(printable(report.command), bold=True)}"
    yield ""


def _fleet(reports: list[Report]) -> Iterator[str]:
    names = [printable(shown(report.root)) for report in reports]
    width = max(map(len, [*names, FLEET_COLUMNS[0]]))
    server, verdict, *figures = FLEET_COLUMNS
    yield style(f"{server:{width}}  {verdict:13}{''.join(f'{each:>10}' for each in figures)}", bold=True)
    for name, report in zip(names, reports, strict=True):
        cells = "".join(f"{figure:10}" for figure in fleet_figures(report))
        yield f"{name:{width}}  {_coloured(f'{report.verdict:13}', report.verdict)}{cells}"


def _note(label: str, text: str, *, wrap: bool = True) -> Iterator[str]:
    width = max(min(shutil.get_terminal_size().columns, 120) - _GUTTER - _LABEL_WIDTH - 3, 40)
    text = printable(text)
    first, *rest = (
        textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) if wrap else [text]
    )
    yield f"{_margin('', '=')} {style(f'{label}:'.ljust(_LABEL_WIDTH), bold=True)}{first}"
    yield from (" " * (_GUTTER + _LABEL_WIDTH + 2) + line for line in rest)


def _margin(number: int | str, mark: str = "|") -> str:
    return style(f"{number} {mark}".rjust(_GUTTER + 1), fg="blue")


def _coloured(text: str, by: str) -> str:
    return style(text, fg=_COLOURS[by], bold=True)
