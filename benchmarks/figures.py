"""What a row finds, and whether that meets its target."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.contenders import BRIDGE_NAME


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Times(NamedTuple):
    """At least this many times as good as the best of the others."""

    factor: float

    def met(self, figure):
        return None if figure.ratio is None else figure.ratio >= self.factor

    def describe(self, unit):
        return f"{self.factor:g}x"


class AtMost(NamedTuple):
    limit: float

    def met(self, figure):
        return figure.own <= self.limit

    def describe(self, unit):
        return f"at most {self.limit:g} {unit}"


class Adds(NamedTuple):
    """At most this much above the best of the others."""

    limit: float

    def met(self, figure):
        return figure.excess <= self.limit

    def describe(self, unit):
        return f"adds at most {self.limit:g} {unit}"


@dataclass
class Figure:
    """`values` are by contender. `failures` say why a peer has none."""

    title: str
    unit: str
    values: dict[str, float]
    target: Times | AtMost | Adds | None = None
    failures: dict[str, str] = field(default_factory=dict)
    cpu: float | None = None  # the bridge's seconds of CPU for each call

    @property
    def own(self):
        return self.values[BRIDGE_NAME]

    @property
    def others(self):
        """The best first."""
        ranked = sorted(self.values.items(), key=lambda item: item[1], reverse=self._more_is_better)
        return {name: value for name, value in ranked if name != BRIDGE_NAME}

    @property
    def best(self):
        return next(iter(self.others), None)

    @property
    def excess(self):
        return self.own - self.others[self.best]

    @property
    def _more_is_better(self):
        return self.unit.endswith("/s")

    @property
    def ratio(self):
        """Above 1 when the bridge is better."""
        if not (self.best and self.own and self.others[self.best]):
            return None
        ratio = self.own / self.others[self.best]
        return ratio if self._more_is_better else 1 / ratio
