"""Lays out the diagram: the state in the middle, its writers on the left and its readers on the right."""

from dataclasses import dataclass
from statistics import fmean

from bridge.audit.output.wording import printable
from bridge.audit.report import Finding

WIDTH, BOX_WIDTH, BOX_HEIGHT = 960, 240, 26
_ROW, _TOP = 34, 30
_MAX_LABEL = 31
# Beyond this, tools with the same links share a box.
_MAX_SINGLE_TOOLS = 12


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    label: str
    title: str
    state: tuple[int, ...]
    """The positions, in the list of findings, of the state that it is or touches."""


@dataclass(frozen=True)
class Link:
    path: str
    state: int


@dataclass(frozen=True)
class Diagram:
    height: int
    tools: list[Box]
    state: list[Box]
    links: list[Link]


def lay_out(findings: list[Finding]) -> Diagram:
    writers = _tool_column([finding.writers for finding in findings])
    readers = _tool_column([finding.readers for finding in findings])
    middle = [([finding.symbol], (number,)) for number, finding in enumerate(findings)]
    rows = max(len(writers), len(middle), len(readers))
    left, state, right = (
        [
            Box(
                x,
                _TOP + _ROW * ((row + 0.5) * rows / len(column) - 0.5),
                _label(names),
                ", ".join(names),
                links,
            )
            for row, (names, links) in enumerate(column)
        ]
        for x, column in ((1, writers), ((WIDTH - BOX_WIDTH) / 2, middle), (WIDTH - BOX_WIDTH - 1, readers))
    )
    links = [Link(_curve(box, state[number]), number) for box in left for number in box.state]
    links += [Link(_curve(state[number], box), number) for box in right for number in box.state]
    return Diagram(_TOP + rows * _ROW, left + right, state, links)


def _tool_column(tools_by_state: list[list[str]]) -> list[tuple[list[str], tuple[int, ...]]]:
    touched: dict[str, tuple[int, ...]] = {}
    for number, tools in enumerate(tools_by_state):
        for tool in tools:
            touched[tool] = (*touched.get(tool, ()), number)
    boxes: dict[object, list[str]] = {}
    for tool, state in touched.items():
        boxes.setdefault(state if len(touched) > _MAX_SINGLE_TOOLS else tool, []).append(tool)
    # Each box goes level with the middle of its state, which keeps crossings few.
    return sorted(((names, touched[names[0]]) for names in boxes.values()), key=lambda box: fmean(box[1]))


def _label(names: list[str]) -> str:
    more = f" +{len(names) - 1}" if len(names) > 1 else ""
    room = _MAX_LABEL - len(more)
    name = printable(names[0])
    return (name if len(name) <= room else f"{name[: room - 1]}…") + more


def _curve(start: Box, end: Box) -> str:
    x1, y1, x2, y2 = start.x + BOX_WIDTH, start.y + BOX_HEIGHT / 2, end.x, end.y + BOX_HEIGHT / 2
    bend = (x1 + x2) / 2
    return f"M{x1:.0f} {y1:.0f}C{bend:.0f} {y1:.0f} {bend:.0f} {y2:.0f} {x2:.0f} {y2:.0f}"
