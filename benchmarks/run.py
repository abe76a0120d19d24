"""Time the bridge beside its peers. docs/performance.md gives the method."""

import argparse
import asyncio
import inspect
import sys
import traceback
from pathlib import Path

import uvloop

from benchmarks import chart, table
from benchmarks.race import Race
from benchmarks.rows import calls, capacity, paths, round_trips, sizes
from benchmarks.stage import raise_descriptor_limit

# A row is an asynchronous generator of figures.
ROWS = {
    name.replace("_", "-"): row
    for module in (calls, round_trips, sizes, capacity, paths)
    for name, row in vars(module).items()
    if inspect.isasyncgenfunction(row)
}
# A row that takes this many times the length of a contender's turns has hung.
ROW_LIMIT = 120


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of: {', '.join(ROWS)}. Default: all.")
    parser.add_argument("--seconds", type=float, default=1, help="The length of a turn. Default: 1.")
    parser.add_argument("--repeats", type=int, default=3, help="Each contender's turns. Default: 3.")
    parser.add_argument("--no-peers", action="store_true", help="Time only the bridge.")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="Draw the rates in this SVG file.")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no such row: {', '.join(unknown)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


async def main(options):
    """A missed target is a finding. Only a row that cannot finish makes the run fail."""
    figures, broken = [], []
    limit = ROW_LIMIT * max(1, options.seconds) * options.repeats
    raise_descriptor_limit()
    print(table.HEAD, flush=True)
    for name in options.rows or ROWS:
        try:
            async with (
                Race(options.seconds, options.repeats, not options.no_peers) as race,
                asyncio.timeout(limit),
            ):
                async for figure in ROWS[name](race):
                    figures.append(figure)
                    print(table.line(name, figure), flush=True)
        except Exception:
            traceback.print_exc()
            broken.append(name)
    for figure in figures:
        for peer, reason in figure.failures.items():
            print(f"\n{figure.title}: {peer} failed: {reason}")
    if options.chart:
        options.chart.write_text(chart.render(figures), "utf-8")
    return f"These rows did not finish: {', '.join(broken)}" if broken else 0


if __name__ == "__main__":
    sys.exit(uvloop.run(main(_options())))
