"""How what a call is given meets the function's parameters."""

from bridge.audit.flow.model import Argument, Cell, Closure, Frame
from bridge.audit.source import ir


def landings(frame: Frame, params: list[ir.Variable], position: int, argument: Argument) -> list[Cell]:
    """Where an argument lands. A rest parameter stands for its elements, so spreading it is the identity."""
    rest = [frame.function.rest] if frame.function.rest else []
    if argument.keyword:
        landing = [param for param in params if param.name == argument.keyword]
    elif isinstance(argument.expr, ir.Op) and argument.expr.operator == "...":
        landing = params[position:] + rest
    else:
        landing = params[position : position + 1]
    return [frame.cell(param) for param in landing or rest]


def receiver_of(expr: ir.Expr, closure: Closure, callback: bool) -> ir.Expr | None:
    """The expression for `self`. A constructor has none: its object is new."""
    if closure.function.name in ir.CONSTRUCTORS:
        return None
    member = expr.callee if isinstance(expr, ir.Call) else expr
    if callback:  # `page.on("console", self.note)`
        member = next((each for each in ir.nodes(expr) if _is_method(each, closure)), member)
    return member.base if isinstance(member, ir.Member) else None


def _is_method(expr: ir.Expr, closure: Closure) -> bool:
    return isinstance(expr, ir.Member) and expr.name == closure.function.name
