"""What real traffic still depends on, and what to migrate first."""

from collections.abc import Sequence

from msgspec import Struct

from bridge.audit.output.wording import listing
from bridge.evidence.report.logs import Logs
from bridge.evidence.report.tally import MAX_ROWS, OTHERS, Finding, LegacyClient, Tally, Traffic, Use
from bridge.settings import SettingsError

# A tool that has run this often without a question is taken never to ask.
QUIET_AFTER = 100


class Source(Struct):
    """The audit's findings: by the kind and name of what they affect, and those about the whole server."""

    by_use: dict[tuple[str, str], list[Finding]] = {}
    general: list[Finding] = []
    caveats: list[str] = []


class ServerReport(Struct, rename="camel"):
    requests: int
    legacy_requests: int
    lost_sessions: int
    asked_outside_calls: dict[str, int]
    migrate_first: list[Use]
    others: list[Use]
    findings: list[Finding]
    legacy_clients: list[LegacyClient]
    asks: dict[str, bool]


class Report(Struct, rename="camel"):
    logs: int
    records: int
    damaged_lines: int
    newer_records: int
    truncated: bool
    caveats: list[str]
    first: str | None
    last: str | None
    servers: dict[str, ServerReport]


def _asks(use: Use) -> bool | None:
    """Roots are the caller's whichever call asks, so they need no setting."""
    if use.asked.keys() - {"roots"}:
        return True
    in_doubt = use.asked or use.may_have_asked or any(each.kind == "server-request" for each in use.findings)
    return None if in_doubt or use.calls - use.failed < QUIET_AFTER else False


def _has_work(use: Use) -> bool:
    return bool(use.asked or use.may_have_asked or use.findings)


def _can_wait(use: Use) -> bool:
    """Nobody has used it, or it only ran beside a call that asked."""
    return not (use.asked or (use.findings and use.calls))


def _server_report(traffic: Traffic, source: Source) -> ServerReport:
    for key, findings in source.by_use.items():
        traffic.uses.setdefault(key, Use(*key)).findings = findings
    uses = sorted(traffic.uses.values(), key=lambda use: (-use.calls, use.kind, use.name))
    tools = [use for use in uses if use.kind == "tool" and use.name not in ("", OTHERS)]
    return ServerReport(
        traffic.requests,
        traffic.legacy_requests,
        traffic.lost_sessions,
        traffic.asked_outside_calls,
        migrate_first=sorted(filter(_has_work, uses), key=_can_wait),
        others=[use for use in uses if not _has_work(use)],
        findings=source.general,
        legacy_clients=sorted(traffic.legacy_clients.values(), key=lambda each: (-each.requests, each.name)),
        asks={use.name: asks for use in tools if (asks := _asks(use)) is not None},
    )


def summarise(paths: Sequence[str], server: str | None = None, source: Source | None = None) -> Report:
    """Raises SettingsError."""
    logs = Logs(paths)
    tally = Tally(logs if server is None else (record for record in logs if record.server == server))
    if server is not None and not tally.servers:
        raise SettingsError(f"the logs have no record of a server named {server}")
    if source and len(tally.servers) > 1:
        raise SettingsError(f"say with --server which one --source is of: {listing(sorted(tally.servers))}")
    source = source or Source()
    first, last = tally.period or (None, None)
    return Report(
        logs=len(logs.paths),
        records=logs.records,
        damaged_lines=logs.damaged,
        newer_records=logs.newer,
        truncated=tally.rows >= MAX_ROWS,
        caveats=source.caveats,
        first=first,
        last=last,
        servers={name: _server_report(tally.servers[name], source) for name in sorted(tally.servers)},
    )
