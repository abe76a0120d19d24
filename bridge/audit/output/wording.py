"""Phrases and groupings that the formats share."""

from collections.abc import Sequence

from bridge.audit.report import Finding, Report
from bridge.audit.rules import SEVERITIES

_NOUNS = {"deprecated": "deprecation"}


def printable(text: str) -> str:
    """Source text with control and direction characters spelled out, so that it cannot act on a display."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Sequence[str], most: int = 6) -> str:
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)


def tally(report: Report) -> str:
    counts = report.counts
    found = ", ".join(count(counts[each], _NOUNS.get(each, each)) for each in SEVERITIES if counts[each])
    aside = f" ({len(report.suppressed)} ignored or in the baseline)" if report.suppressed else ""
    scope = f"{count(report.files, 'file')}, {count(report.lines, 'line')}"
    scope += f", {count(len(report.tools), 'tool')}" if report.tools else ""
    return f"{found or 'No findings'}{aside} in {scope}."


def tool_notes(finding: Finding) -> list[tuple[str, str]]:
    """Which tools a finding involves, as (label, names)."""
    asking = [tool for place in finding.related if place.note == "asked" for tool in place.tools]
    roles = (("written by", finding.writers), ("read by", finding.readers), ("asked by", asking))
    return [(label, listing(tools)) for label, tools in roles if tools]


def full_message(finding: Finding) -> str:
    """A finding in one paragraph, for formats that show it away from the rest."""
    tools = "".join(f" {label.capitalize()} {names}." for label, names in tool_notes(finding))
    return f"{finding.message[:1].upper()}{finding.message[1:]}.{tools} {finding.rule.why} {finding.rule.fix}"


def by_rule(findings: list[Finding]) -> list[list[Finding]]:
    """Findings in groups that can share one explanation, the gravest first."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule.id, finding.severity), []).append(finding)
    return list(groups.values())


FLEET_COLUMNS = ("Server", "Verdict", "Tools", "State", "Errors", "Warnings")


def fleet_figures(report: Report) -> list[int]:
    state = sum(finding.rule.kind == "cross-call-state" for finding in report.findings)
    return [len(report.tools), state, report.counts["error"], report.counts["warning"]]
