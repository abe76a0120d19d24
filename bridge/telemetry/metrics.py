"""Prometheus metrics. No label holds anything that a caller chooses, so their number is bounded."""

from collections.abc import Callable
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from bridge.protocol.requests import ASKING, HARMLESS
from bridge.telemetry import Asked, Served, Watcher

_METHODS = ASKING | HARMLESS | {"initialize", "tasks/get", "tasks/update", "tasks/cancel"}
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics(Watcher):
    CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def named(name: str, help: str, *labels: str) -> dict[str, Any]:
            return {
                "name": f"mcp_bridge_{name}",
                "documentation": help,
                "labelnames": ("server", *labels),
                "registry": registry,
            }

        self._sessions = Gauge(**named("sessions", "Live sessions with the server."))
        self._parked = Gauge(**named("parked_calls", "Calls that wait for their caller's answers."))
        self._calls = Counter(**named("calls", "Requests served.", "method", "outcome"))
        self._seconds = Histogram(
            **named("call_seconds", "Time to serve a request.", "method"), buckets=_BUCKETS
        )
        self._questions = Counter(**named("questions", "Questions that the server asked.", "kind"))
        self._marked = Counter(
            **named("marked_questions", "Questions that more than one call may have asked.")
        )
        self._lost = Counter(**named("lost_sessions", "Sessions that ended with state in them."))
        self._series = cache(self._look_up_series)

    def watch(self, server: str, sessions: Callable[[], float], parked: Callable[[], float]) -> None:
        self._sessions.labels(server).set_function(sessions)
        self._parked.labels(server).set_function(parked)
        for counter in (self._marked, self._lost):
            counter.labels(server)  # so that it shows as 0

    def _look_up_series(self, server: str, method: str, ending: str) -> tuple[Counter, Histogram]:
        return self._calls.labels(server, method, ending), self._seconds.labels(server, method)

    def served(self, event: Served) -> None:
        calls, seconds = self._series(
            event.server, event.method if event.method in _METHODS else "other", event.ending
        )
        calls.inc()
        seconds.observe(event.seconds)

    def asked(self, event: Asked) -> None:
        self._questions.labels(event.server, event.kind).inc()
        if event.marked:
            self._marked.labels(event.server).inc()

    def lost(self, server: str) -> None:
        self._lost.labels(server).inc()

    def render(self) -> bytes:
        return generate_latest(self._registry)
