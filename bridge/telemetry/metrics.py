"""Prometheus metrics. No label holds anything that a caller chooses, so their number is bounded.

A request costs three additions. The client library is loaded by the first scrape.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING

from bridge.protocol.requests import ASKING, HARMLESS
from bridge.telemetry import Asked, Served, Watcher

if TYPE_CHECKING:
    from prometheus_client import Metric

_METHODS = ASKING | HARMLESS | {"initialize", "tasks/get", "tasks/update", "tasks/cancel"}
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, math.inf)
_GAUGES = {
    "sessions": "Live sessions with the server.",
    "parked_calls": "Calls that wait for their caller's answers.",
}
_COUNTERS = {
    "calls": ("Requests served.", ("server", "method", "outcome")),
    "questions": ("Questions that the server asked.", ("server", "kind")),
    "marked_questions": ("Questions that more than one call may have asked.", ("server",)),
    "lost_sessions": ("Sessions that ended with state in them.", ("server",)),
    "refusals": ("HTTP requests that were turned away before they reached a server.", ("status",)),
}
Labels = tuple[str, ...]


@dataclass(slots=True)
class _Timings:
    counts: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    seconds: float = 0


class Metrics(Watcher):
    CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

    def __init__(self) -> None:
        self._sizes: dict[str, dict[str, Sized]] = {name: {} for name in _GAUGES}
        self._counts: dict[str, dict[Labels, int]] = {name: defaultdict(int) for name in _COUNTERS}
        self._timings: dict[Labels, _Timings] = defaultdict(_Timings)

    def watch(self, server: str, sessions: Sized, parked: Sized) -> None:
        self._sizes["sessions"][server], self._sizes["parked_calls"][server] = sessions, parked
        self._counts["marked_questions"][server,] = self._counts["lost_sessions"][server,] = 0

    def served(self, event: Served) -> None:
        method = event.method if event.method in _METHODS else "other"
        self._counts["calls"][event.server, method, event.ending] += 1
        timings = self._timings[event.server, method]
        timings.counts[bisect_left(_BOUNDS, event.seconds)] += 1
        timings.seconds += event.seconds

    def asked(self, event: Asked) -> None:
        self._counts["questions"][event.server, event.kind] += 1
        self._counts["marked_questions"][event.server,] += event.marked

    def lost(self, server: str) -> None:
        self._counts["lost_sessions"][server,] += 1

    def refused(self, status: int) -> None:
        self._counts["refusals"][str(status),] += 1

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import PROCESS_COLLECTOR, core, utils

        yield from PROCESS_COLLECTOR.collect()
        for name, help in _GAUGES.items():
            gauge = core.GaugeMetricFamily(f"mcp_bridge_{name}", help, labels=["server"])
            for server, measured in self._sizes[name].items():
                gauge.add_metric([server], len(measured))
            yield gauge
        for name, (help, label_names) in _COUNTERS.items():
            counter = core.CounterMetricFamily(f"mcp_bridge_{name}", help, labels=label_names)
            for labels, count in self._counts[name].items():
                counter.add_metric(labels, count)
            yield counter
        histogram = core.HistogramMetricFamily(
            "mcp_bridge_call_seconds", "Time to serve a request.", labels=["server", "method"]
        )
        for labels, timings in self._timings.items():
            buckets = zip(map(utils.floatToGoString, _BOUNDS), accumulate(timings.counts), strict=True)
            histogram.add_metric(labels, list(buckets), timings.seconds)
        yield histogram

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)
