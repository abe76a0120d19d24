"""Time the bridge beside its peers. docs/performance.md gives the method."""

import argparse
import sys
import traceback

import uvloop

from benchmarks import table
from benchmarks.race import Race
from benchmarks.rows import calls

ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        *(
            calls.stdio,
            calls.stdio_one,
            calls.streamable,
            calls.sse,
            calls.wrap,
            calls.first_reply,
            calls.sdk,
        ),
    )
}


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of: {', '.join(ROWS)}. Default: all.")
    parser.add_argument("--seconds", type=float, default=1, help="The length of a turn. Default: 1.")
    parser.add_argument("--repeats", type=int, default=3, help="Each contender's turns. Default: 3.")
    parser.add_argument("--no-peers", action="store_true", help="Time only the bridge.")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no such row: {', '.join(unknown)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


async def main(options):
    """A missed target is a finding. Only a row that cannot finish makes the run fail."""
    figures, broken = [], []
    print(table.HEAD, flush=True)
    for name in options.rows or ROWS:
        try:
            with Race(options.seconds, options.repeats, not options.no_peers) as race:
                async for figure in ROWS[name](race):
                    figures.append(figure)
                    print(table.line(name, figure), flush=True)
        except Exception:
            traceback.print_exc()
            broken.append(name)
    for figure in figures:
        for peer, reason in figure.failures.items():
            print(f"\n{figure.title}: {peer} failed: {reason}")
    return f"These rows did not finish: {', '.join(broken)}" if broken else 0


if __name__ == "__main__":
    sys.exit(uvloop.run(main(_options())))
