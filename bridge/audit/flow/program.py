"""Runs the solver over a whole program, including the parts that nothing is seen to call."""

from bridge.audit.flow.model import INSTANCES, Closure, Obj
from bridge.audit.flow.solver import Solver
from bridge.audit.source import ir


def solve(modules: list[ir.Module]) -> Solver:
    solver = Solver(modules)
    solver.drain()
    _run_uncalled(solver)
    _trust_annotations(solver)
    _run_uncalled(solver)
    solver.settle()
    return solver


def _run_uncalled(solver: Solver) -> None:
    """Entry points, plug-ins and exports have callers that the source does not show."""
    while uncalled := [each for function, each in solver.closures.items() if function not in solver.frames]:
        # Callers tend to follow what they call, so later functions go first.
        uncalled.sort(key=lambda each: each.function.name == "main")
        for closure in reversed(uncalled):
            if closure.function not in solver.frames:
                _run(solver, closure)
                solver.drain()


def _run(solver: Solver, closure: Closure) -> None:
    owner, variable = solver.classes.get(closure.function), closure.function.receiver
    if not (owner and owner.site and owner.made_by and variable):
        solver.frame_for(closure, None)
        return
    instances = [each for each in owner.cell(INSTANCES).values if isinstance(each, Obj)]
    for instance in instances or [solver.construct(owner, [], owner.made_by, owner.site, assumed=True)]:
        frame = solver.frame_for(closure._replace(receiver=instance), None)
        solver.write(frame.cell(variable), (instance,), None, owner.site)


def _trust_annotations(solver: Solver) -> None:
    """Where no value was seen to arrive, take any instance of the annotated class."""
    for site in list(solver.hints):
        if isinstance(hint := site.step.expr, ir.Hint) and not solver.values(hint.target, site):
            solver.hints[site] = True
            solver.enqueue(site)
    solver.drain()
