"""The report as Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterable, Iterator

from bridge.audit.output.wording import FLEET_COLUMNS, by_rule, fleet_figures, printable, tally, tool_notes
from bridge.audit.report import Finding, Report
from bridge.audit.source.files import shown


def render(reports: list[Report]) -> str:
    lines = ["# MCP 2026-07-28 audit", ""]
    if len(reports) > 1:
        rows = ([_code(shown(each.root)), each.verdict, *map(str, fleet_figures(each))] for each in reports)
        lines += _table(FLEET_COLUMNS, rows)
    for report in reports:
        lines += _server(report)
    return "\n".join(lines).rstrip("\n")


def _server(report: Report) -> Iterator[str]:
    yield from (
        f"## {_code(shown(report.root))}: {report.verdict}",
        "",
        f"{report.reason} {tally(report)}",
        "",
    )
    if report.command:
        yield from ("To serve it to 2026-07-28 clients as it is:", "", f"    {printable(report.command)}", "")
    for group in by_rule(report.findings):
        rule = group[0].rule
        yield from (f"### {group[0].severity}: {rule.title} (`{rule.id}`)", "", f"{rule.why} {rule.fix}", "")
        yield from _table(("Where", "Source", "Tools"), map(_row, group))
    notes = [f"Skipped {_code(shown(each.path))}: {each.reason}." for each in report.skipped]
    yield from (f"- {note}" for note in (*notes, *map(_code, report.caveats)))
    yield ""


def _row(finding: Finding) -> list[str]:
    tools = "; ".join(f"{label} {_code(names)}" for label, names in tool_notes(finding))
    return [_code(f"{shown(finding.path)}:{finding.line}"), _code(finding.excerpt), tools]


def _table(columns: tuple[str, ...], rows: Iterable[list[str]]) -> Iterator[str]:
    for cells in (columns, ["---"] * len(columns), *rows):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    yield ""


def _code(text: str) -> str:
    """A code span, in which no markup, link or mention is live, fenced longer than any backticks in it."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text) or ' '}{padding}{fence}"
