"""Usage records, added up for each server."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import Struct

from adapters.revisions import MODERN
from bridge.evidence import CLIENT_NAME
from bridge.evidence.report.logs import AnyRecord
from bridge.protocol.requests import ASKING, MAX_NAME
from bridge.telemetry.usage import QuestionRecord, RequestRecord

K = TypeVar("K")
V = TypeVar("V")

# Callers make up names as they like. Past this many rows, new ones are counted together.
MAX_ROWS = 20_000
OTHERS = "(others)"
KINDS = ("elicitation", "sampling", "roots")
_NOUNS = {"tools/call": "tool", "prompts/get": "prompt", "resources/read": "resource"}
_FAILED = ("error", "tool_error")


class Finding(Struct, frozen=True):
    """One of the audit's."""

    rule: str
    kind: str
    severity: str
    file: str
    line: int
    message: str


class Use(Struct, rename="camel"):
    """Of a tool, a prompt, or all resources together. `may_have_asked` counts questions in doubt."""

    kind: str
    name: str
    calls: int = 0
    failed: int = 0
    asked: dict[str, int] = {}
    may_have_asked: dict[str, int] = {}
    findings: list[Finding] = []


class LegacyClient(Struct, rename="camel"):
    name: str
    revision: str
    sessions: int = 0
    requests: int = 0
    last_seen: str = ""


class Traffic(Struct):
    requests: int = 0
    legacy_requests: int = 0
    lost_sessions: int = 0
    asked_outside_calls: dict[str, int] = {}
    uses: dict[tuple[str, str], Use] = {}
    legacy_clients: dict[tuple[str, str], LegacyClient] = {}


def _count(counts: dict[str, int], kind: str) -> None:
    counts[kind] = counts.get(kind, 0) + 1


class Tally:
    def __init__(self, records: Iterable[AnyRecord]) -> None:
        self.servers: dict[str, Traffic] = {}
        self.rows = 0
        first, last = "~", ""  # times compare as text
        for record in records:
            traffic = self.servers.get(record.server) or self._traffic(record.server)
            if isinstance(record, RequestRecord):
                self._request(traffic, record)
            elif isinstance(record, QuestionRecord):
                self._question(traffic, record)
            else:
                traffic.lost_sessions += 1
            if record.time > last:
                last = record.time
            if record.time < first:
                first = record.time
        self.period = (first, last) if last else None

    def _row(self, rows: dict[K, V], key: K, overflow: K, make: Callable[[K], V]) -> V:
        if key not in rows and self.rows >= MAX_ROWS:
            key = overflow
        if key not in rows:
            self.rows += 1
            rows[key] = make(key)
        return rows[key]

    def _traffic(self, server: str) -> Traffic:
        return self._row(self.servers, server[:MAX_NAME], OTHERS, lambda _: Traffic())

    def _use(self, traffic: Traffic, method: str, name: str | None) -> Use:
        key = _NOUNS[method], (name or "")[:MAX_NAME]
        return traffic.uses.get(key) or self._row(traffic.uses, key, (key[0], OTHERS), lambda key: Use(*key))

    def _request(self, traffic: Traffic, record: RequestRecord) -> None:
        if record.client == CLIENT_NAME:
            return
        traffic.requests += 1
        if record.method in ASKING:
            use = self._use(traffic, record.method, record.name)
            use.calls += 1
            use.failed += record.outcome in _FAILED
        opens = record.method == "initialize"
        if opens or record.revision < MODERN:
            key = record.client[:MAX_NAME], record.revision[:MAX_NAME]
            client = self._row(traffic.legacy_clients, key, (OTHERS, ""), lambda key: LegacyClient(*key))
            client.sessions += opens
            client.requests += 1
            client.last_seen = max(client.last_seen, record.time[:MAX_NAME])
            traffic.legacy_requests += 1

    def _question(self, traffic: Traffic, record: QuestionRecord) -> None:
        kind = record.kind.partition(".")[0]
        if kind not in KINDS:
            return
        if record.method not in ASKING:
            _count(traffic.asked_outside_calls, kind)
            return
        for name in record.names or ("",):
            use = self._use(traffic, record.method, name)
            _count(use.may_have_asked if len(record.names) > 1 else use.asked, kind)
