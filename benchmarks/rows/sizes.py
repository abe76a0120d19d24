"""Large results and long lists."""

from functools import partial

from benchmarks.callers import expect
from benchmarks.contenders import BRIDGE_NAME, IDLE, STDIO_PEERS, Bridge
from benchmarks.figures import Figure, Times
from benchmarks.race import together
from benchmarks.servers.idle import document, filler_tools

RESULT_BYTES = 10_000_000
TOOLS = 1000
# Growth counts as linear while a tool of the long list costs at most half as much again.
LINEAR = Times(0.67)


async def _fetch_document(caller):
    expect(await caller.call("document", size=RESULT_BYTES), document(RESULT_BYTES))


async def _list_tools(count, caller):
    """Peers may reorder a list, and add to its entries."""
    listed = {tool["name"]: tool for tool in (await caller.request("tools/list"))["tools"]}
    for tool in filler_tools(count):
        expect(listed.get(tool["name"], {}).get("inputSchema"), tool["inputSchema"])


def _enter_with_tools(race, contender, count):
    return race.enter(contender, [*IDLE, "--tools", count], partial(_list_tools, count), connections=1)


async def large_result(race):
    field = race.field(STDIO_PEERS)
    entries = await together(race.enter(each, IDLE, _fetch_document, connections=1) for each in field)
    yield await race.run("A 10 MB result", "ms", entries, Times(2))


async def long_list(race):
    entries = await together(_enter_with_tools(race, each, TOOLS) for each in race.field(STDIO_PEERS))
    yield await race.run(f"A list of {TOOLS:,} tools", "ms", entries, Times(2))


async def list_growth(race):
    counts = {BRIDGE_NAME: 10 * TOOLS, f"with {TOOLS:,} tools": TOOLS}
    entries = [await _enter_with_tools(race, Bridge(name=name), count) for name, count in counts.items()]
    unused = [entry.program.megabytes() for entry in entries]
    times = (await race.run("", "ms", entries)).values
    each = {name: 1000 * times[name] / count for name, count in counts.items()}
    yield Figure(f"Time for each tool, in a list of {10 * TOOLS:,}", "µs", each, LINEAR)
    each = {
        name: 1000 * (entry.program.peak_megabytes() - before) / count
        for (name, count), entry, before in zip(counts.items(), entries, unused, strict=True)
    }
    yield Figure(f"Peak memory for each tool, in a list of {10 * TOOLS:,}", "KB", each, LINEAR)
