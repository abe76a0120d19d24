"""Every request, of either era, is counted against its caller's limit and reported when it ends."""

from collections.abc import Coroutine
from time import perf_counter
from typing import Any

import structlog

from adapters.messages import INTERNAL_ERROR, Fields
from bridge.calls.occupant import Server
from bridge.protocol import results
from bridge.protocol.errors import Outcome, RpcError, overloaded
from bridge.protocol.requests import MAX_NAME
from bridge.telemetry import Ending, Served

log = structlog.get_logger()

_NAMED = ("tools/call", "prompts/get")


def _ending(outcome: Outcome) -> Ending:
    if isinstance(outcome, RpcError):
        return "error"
    kind = outcome.get("resultType")
    if kind == results.INPUT_REQUIRED:
        return "input_required"
    return "task" if kind == results.TASK else "tool_error" if results.failed(outcome) else "complete"


class Admission:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.in_flight: dict[str, int] = {}
        self.draining = False

    async def run(
        self,
        work: Coroutine[Any, Any, Outcome],
        identity: str,
        client: str,
        revision: str,
        method: str,
        name: str | None,
        retry: bool,
        meta: Fields,
    ) -> Outcome:
        started, server, in_flight = perf_counter(), self._server, self.in_flight
        ending: Ending = "cancelled"
        count = in_flight[identity] = in_flight.get(identity, 0) + 1
        try:
            try:
                if count > server.settings.max_calls:
                    raise overloaded(f"This caller has {count - 1} requests in flight (--max-calls)", 429)
                if self.draining and not (retry or method.startswith("tasks/")):
                    raise overloaded("The bridge is shutting down")
                outcome = await work
            except RpcError as refusal:
                work.close()
                outcome = refusal.with_traceback(None)
            except Exception:
                log.exception("internal error")
                outcome = RpcError(INTERNAL_ERROR, "The bridge failed: see its log")
            ending = _ending(outcome)
            return outcome
        finally:
            in_flight[identity] -= 1
            if not in_flight[identity]:
                del in_flight[identity]
            name = name[:MAX_NAME] if name and method in _NAMED else None
            seconds = perf_counter() - started
            server.watcher.served(
                Served(
                    server.name,
                    identity,
                    client,
                    revision,
                    method[:MAX_NAME],
                    name,
                    retry,
                    ending,
                    seconds,
                    meta,
                )
            )
