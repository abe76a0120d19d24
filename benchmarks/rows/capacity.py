"""Memory, and what it costs to hold many calls and sessions."""

from benchmarks.callers import Caller, expect
from benchmarks.contenders import BRIDGE_NAME, IDLE, STDIO_PEERS, Bridge, idle_at
from benchmarks.figures import AtMost, Figure, Times
from benchmarks.race import CONNECTIONS, together

PARKED = 10_000
PARKERS = 50
SESSIONS = 2000
BARELY_SLOWED = Times(0.8)


async def memory(race):
    entries = await together(race.enter(each, IDLE) for each in race.field(STDIO_PEERS))
    for entry in entries:
        await entry.actions[0]()
    idle = {entry.contender.name: entry.program.megabytes() for entry in entries}
    yield Figure("Memory, idle after one call", "MB", idle, AtMost(60))
    load = await race.run("Peak memory, 32 connections", "calls/s", entries)
    peaks = {entry.contender.name: entry.program.peak_megabytes() for entry in entries}
    yield Figure(load.title, "MB", {name: peaks[name] for name in load.values}, AtMost(100), load.failures)


async def _slowdown(race, title, program, server):
    """The calls are those of `user0`, who also has a share of what is held."""
    empty = Bridge(name="holding nothing")
    entries = [
        race.entry(contender, each, [Caller(race.wire(each), "user0") for _ in range(CONNECTIONS)])
        for contender, each in ((Bridge(), program), (empty, await empty.serve(race, server)))
    ]
    return await race.run(title, "calls/s", entries, BARELY_SLOWED)


async def _parked(race, server, transport):
    async def park_share(caller):
        return [await caller.park() for _ in range(PARKED // PARKERS)]

    async def resume_all(caller, retries):
        for retry in retries:
            await caller.resume(retry)

    program = await Bridge().serve(race, server)
    callers = [Caller(race.wire(program), f"user{n}") for n in range(PARKERS)]
    await together(caller.round_trip() for caller in callers)
    before = program.megabytes()
    retries = await together(map(park_share, callers))
    each = {BRIDGE_NAME: 1000 * (program.megabytes() - before) / PARKED}
    slowdown = await _slowdown(race, f"Plain calls beside them, {transport}", program, server)
    await together(map(resume_all, callers, retries))
    return Figure(
        f"Memory for each of {PARKED:,} parked calls, {transport}", "KB", each, AtMost(20)
    ), slowdown


async def parked(race):
    for figure in await _parked(race, IDLE, "stdio"):
        yield figure


async def parked_http(race):
    for figure in await _parked(race, await idle_at(race, "/mcp"), "Streamable HTTP"):
        yield figure


async def sessions(race):
    server = await idle_at(race, "/mcp")
    program = await Bridge().serve(race, server)
    wires = [race.wire(program) for _ in range(CONNECTIONS)]

    async def share_of(index):
        users = range(index, SESSIONS, len(wires))
        return [await Caller(wires[index], f"user{n}").call("session") for n in users]

    async def session_ids():
        return [id for share in await together(map(share_of, range(len(wires)))) for id in share]

    await Caller(wires[0], "user0").echo()
    before = program.megabytes()
    opened = await session_ids()
    expect(len(set(opened)), SESSIONS)
    each = {BRIDGE_NAME: 1000 * (program.megabytes() - before) / SESSIONS}
    slowdown = await _slowdown(race, "Plain calls beside them", program, server)
    expect(await session_ids(), opened)
    yield Figure(f"Memory for each of {SESSIONS:,} HTTP sessions", "KB", each)
    yield slowdown
