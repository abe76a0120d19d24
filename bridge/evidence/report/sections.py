"""What a report says, once for the terminal and the page."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bridge.audit.output.wording import count
from bridge.evidence.report import QUIET_AFTER, Report, ServerReport
from bridge.evidence.report.tally import MAX_ROWS, OTHERS, Finding, Use
from bridge.evidence.terminal import table
from bridge.settings.plan import DEFAULT_NAME

ROWS_SHOWN = 50


@dataclass
class Section:
    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str | int]] = ()
    code: Sequence[str] = ()
    note: str = ""

    def __post_init__(self) -> None:
        if len(self.rows) > ROWS_SHOWN:
            self.note = f"And {len(self.rows) - ROWS_SHOWN:,} more: --format json has them all."
            self.rows = self.rows[:ROWS_SHOWN]


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


def overview(report: Report) -> Iterator[str]:
    period = (
        f", {_minute(report.first)} to {_minute(report.last)} UTC" if report.first and report.last else ""
    )
    yield f"{count(report.records, 'record')} in {count(report.logs, 'log')}{period}."
    if report.damaged_lines:
        yield f"Skipped {count(report.damaged_lines, 'damaged line')}."
    if report.newer_records:
        yield f"Skipped {count(report.newer_records, 'record')} of a later mcp-bridge."
    if report.truncated:
        yield f"Names past the first {MAX_ROWS:,} are counted as {OTHERS}."
    yield from report.caveats


def names_servers(report: Report) -> bool:
    return list(report.servers) != [DEFAULT_NAME]


def totals(server: ServerReport) -> str:
    return (
        f"{count(server.requests, 'request')}, {server.legacy_requests:,} from legacy clients. "
        f"State was lost {count(server.lost_sessions, 'time')}."
    )


def _label(use: Use) -> str:
    return use.name if use.kind == "tool" else f"{use.kind} {use.name or 'reads'}"


def _questions(counts: dict[str, int], prefix: str = "") -> list[str]:
    return [f"{prefix}{kind} ({times:,})" for kind, times in sorted(counts.items())]


def _reasons(use: Use) -> str:
    reasons = _questions(use.asked) + _questions(use.may_have_asked, "perhaps ")
    return ", ".join(reasons + list(dict.fromkeys(finding.rule for finding in use.findings)))


def _findings(server: ServerReport) -> list[Sequence[str | int]]:
    """Each finding with the calls that it touches. One about the whole server touches them all."""
    uses = server.migrate_first + server.others
    calls: dict[Finding, int] = dict.fromkeys(server.findings, sum(use.calls for use in uses))
    for use in server.migrate_first:
        for finding in use.findings:
            calls[finding] = calls.get(finding, 0) + use.calls
    ranked = sorted(calls.items(), key=lambda each: -each[1])
    return [(times, f"{each.file}:{each.line}", each.rule, each.message) for each, times in ranked]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def _settings(name: str, server: ServerReport) -> list[str]:
    heading = "[tools]" if name == DEFAULT_NAME else f"[servers.{_key(name)}.tools]"
    asks = {tool: asks for tool, asks in server.asks.items() if (name + tool).isprintable()}
    return [heading, *(f"{_key(tool)}.asks = {json.dumps(asks[tool])}" for tool in asks)] if asks else []


def sections(name: str, server: ServerReport) -> list[Section]:
    every = [
        Section(
            "Migrate first",
            ("Name", "Calls", "Failed", "Depends on"),
            [(_label(use), use.calls, use.failed, _reasons(use)) for use in server.migrate_first],
        ),
        Section("Findings in the source", ("Calls", "Place", "Rule", "Finding"), _findings(server)),
        Section(
            "Also used",
            ("Name", "Calls", "Failed"),
            [(_label(use), use.calls, use.failed) for use in server.others],
        ),
        Section("Asked outside any call", ("Kind", "Times"), sorted(server.asked_outside_calls.items())),
        Section(
            "Legacy clients",
            ("Client", "Revision", "Sessions", "Requests", "Last seen"),
            [
                (
                    each.name or "(unnamed)",
                    each.revision,
                    each.sessions,
                    each.requests,
                    _minute(each.last_seen),
                )
                for each in server.legacy_clients
            ],
        ),
        Section(
            "Suggested settings for --config",
            code=_settings(name, server),
            note=f"false means {QUIET_AFTER} good calls and no question. Drop it for a tool that may ask."
            * (False in server.asks.values()),
        ),
    ]
    return [section for section in every if section.rows or section.code]


def describe(report: Report) -> Iterator[str]:
    yield from overview(report)
    for name, server in report.servers.items():
        yield ""
        yield f"== {name}: {totals(server)}" if names_servers(report) else totals(server)
        for section in sections(name, server):
            yield ""
            yield section.title
            yield from (f"  {line}" for line in section.code or table([section.columns, *section.rows]))
            if section.note:
                yield section.note
