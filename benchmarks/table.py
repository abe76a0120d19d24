"""Figures as a Markdown table, which reads well in a terminal and can be pasted into the docs."""

from benchmarks.figures import Adds, number

HEAD = "| Row | Measure | mcp-bridge | CPU a call | Against | Ratio | Target |\n|---|---|--:|--:|---|--:|---|"
_VERDICTS = {True: "met", False: "**missed**", None: "no peer ran"}


def _standing(figure):
    if isinstance(figure.target, Adds):
        return f"{figure.excess:+.0f} {figure.unit}"
    return f"{number(figure.ratio)}x" if figure.ratio else ""


def line(row, figure):
    others = [f"{name} {number(value)}" for name, value in figure.others.items()]
    others += [f"{name} failed" for name in figure.failures]
    target = figure.target
    cells = [
        f"`{row}`",
        figure.title,
        f"{number(figure.own)} {figure.unit}",
        f"{number(figure.cpu * 1e6)} µs" if figure.cpu else "",
        "; ".join(others),
        _standing(figure),
        f"{target.describe(figure.unit)}: {_VERDICTS[target.met(figure)]}" if target else "",
    ]
    return f"| {' | '.join(cells)} |"
