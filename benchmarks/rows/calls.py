"""Plain calls, through each front to each transport."""

from benchmarks.callers import Caller, OldCaller
from benchmarks.contenders import FASTMCP, FASTMCP_LEGACY, IDLE, STDIO_PEERS, Bridge, Contender, idle_at
from benchmarks.figures import Adds, Times
from benchmarks.race import CONNECTIONS, Entry, together
from benchmarks.stage import Stage
from tests.support.programs import sdk_server

ALL_PEERS = [*STDIO_PEERS, FASTMCP_LEGACY]


class Alone(Contender):
    """No proxy: an old client speaks to the server itself."""

    name = "the server alone"


async def alone(race, server, action, in_flight=1):
    _, wire = await race.piped(server)
    return race.entry(Alone(), None, [await OldCaller(wire).initialize()] * in_flight, action)


async def _calls(race, title, peers, server, target, connections=CONNECTIONS):
    entries = await together(race.enter(each, server, connections=connections) for each in race.field(peers))
    return await race.run(title, "calls/s", entries, target)


async def stdio(race):
    yield await _calls(race, "HTTP to stdio, 32 connections", ALL_PEERS, IDLE, Times(5))


async def stdio_one(race):
    yield await _calls(race, "HTTP to stdio, one connection", ALL_PEERS, IDLE, Times(2), connections=1)


async def streamable(race):
    server = await idle_at(race, "/mcp")
    yield await _calls(race, "HTTP to Streamable HTTP, 32 connections", [FASTMCP], server, Times(10))


async def sse(race):
    server = await idle_at(race, "/sse")
    yield await _calls(race, "HTTP to HTTP+SSE, 32 connections", [FASTMCP], server, Times(10))


async def wrap(race):
    entries = []
    for contender in race.field([FASTMCP, FASTMCP_LEGACY]):
        program, wire = await contender.wrap(race, IDLE)
        entries.append(race.entry(contender, program, [Caller(wire)] * CONNECTIONS))
    yield await race.run("wrap, 32 calls in flight", "calls/s", entries, Times(50))


async def sdk(race):
    server = sdk_server("py-1.30.0")
    yield await _calls(race, "HTTP to a Python SDK server, 32 connections", STDIO_PEERS, server, None)
    entries = [await race.enter(Bridge(), server), await alone(race, server, Caller.echo, CONNECTIONS)]
    yield await race.run("The same, against no proxy", "calls/s", entries)


async def first_reply(race):
    server = sdk_server("py-1.30.0")

    async def wrapped():
        async with Stage() as stage:
            _, wire = await Bridge().wrap(stage, server)
            await Caller(wire).echo()

    async def direct():
        async with Stage() as stage:
            _, wire = await stage.piped(server)
            await (await OldCaller(wire).initialize()).echo()

    entries = [Entry(Bridge(), None, [wrapped]), Entry(Alone(), None, [direct])]
    yield await race.run("wrap, from start to a Python SDK server's first result", "ms", entries, Adds(150))
