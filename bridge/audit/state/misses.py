"""Tells a write that fills a variable on a miss from one that a call makes whatever the variable holds."""

from functools import cached_property
from itertools import islice

from bridge.audit.flow.model import Cell, Frame, Site
from bridge.audit.source import ir
from bridge.audit.state.accesses import Read
from bridge.audit.state.holders import Holders

CALLERS_SEARCHED = 3
_GUARDS_SEARCHED = 12
_CALLS_FROM_A_HANDLER = 6


class Misses:
    def __init__(self, cell: Cell, reads: list[Read], holders: Holders) -> None:
        self._cell = cell
        self._reads = reads
        self._holders = holders
        self._regardless: dict[tuple[Site, int], int] = {}

    def lead_to(self, site: Site, levels: int = CALLERS_SEARCHED) -> bool:
        """Whether the step, or a call that leads to it, runs only after a look at the variable."""
        if self._comes_after_a_look(site):
            return True
        callers = [caller for caller in site.frame.callers if caller.reach][:_GUARDS_SEARCHED]
        return bool(levels) and any(self.lead_to(caller, levels - 1) for caller in callers)

    def reach_regardless(self, site: Site, calls: int, levels: int = _CALLS_FROM_A_HANDLER) -> int:
        """Those of the handlers in `calls` that have a way to the step with no look at the variable."""
        if (site, levels) not in self._regardless:
            reach = 0
            if levels and not self._comes_after_a_look(site):
                callers = [caller for caller in site.frame.callers if caller.reach & calls]
                reach = site.reach & calls
                for caller in callers:
                    reach &= ~caller.reach  # What is left is the handlers that start in this frame.
                for caller in callers:
                    reach |= site.reach & self.reach_regardless(caller, calls, levels - 1)
            self._regardless[site, levels] = reach
        return self._regardless[site, levels]

    def guard(self, site: Site) -> bool:
        """Whether a test around the step looks at the variable."""
        return any(self._looks_at_it(node, site) for node in _tested(site))

    def _comes_after_a_look(self, site: Site) -> bool:
        return (
            self.guard(site)
            or any(self._is_flag_set_here(node, site) for node in _tested(site))
            or any(
                self._returned.get((site.frame, guard), site.step.index) < site.step.index
                for guard in (*islice(ir.guards(site.step.guard), _GUARDS_SEARCHED), None)
            )
        )

    @cached_property
    def _returned(self) -> dict[tuple[Frame, ir.Guard | None], int]:
        """Where each branch first returns it. A step after that is in an `except`, and handles the miss."""
        return {
            (read.site.frame, read.site.step.guard): read.site.step.index
            for read in reversed(self._reads)
            if isinstance(step := read.site.step.expr, ir.Assign)
            and step.how == "return"
            and read.use == "lookup"
        }

    @cached_property
    def _reading_frames(self) -> set[Frame]:
        frames = {read.site.frame for read in self._reads}
        for _ in range(CALLERS_SEARCHED - 1):
            frames |= {caller.frame for frame in frames for caller in frame.callers}
        return frames

    def _looks_at_it(self, node: ir.Expr, site: Site) -> bool:
        if not isinstance(node, ir.Name | ir.Member | ir.Call):
            return False
        if self._cell in self._holders.of(node, site) or self._cell in self._holders.named_by(node, site):
            return True
        return isinstance(node, ir.Call) and not self._reading_frames.isdisjoint(
            site.invocation(node).targets
        )

    def _is_flag_set_here(self, node: ir.Expr, site: Site) -> bool:
        """`if loaded: return`, in a function that goes on to set `loaded`."""
        return any(
            store.site.frame is site.frame
            for cell in self._holders.named_by(node, site)
            for store in cell.stores
        )


def _tested(site: Site) -> list[ir.Expr]:
    guards = islice(ir.guards(site.step.guard), _GUARDS_SEARCHED)
    return [node for guard in guards for node in ir.nodes(guard.test)]
