"""A call that asks one question, from its first request to its result."""

from benchmarks.callers import Caller, OldCaller
from benchmarks.contenders import IDLE, McpStdio
from benchmarks.figures import Adds, Times
from benchmarks.rows.calls import alone

IDENTITIES = 32


async def _entries(race, identities):
    entries = []
    for contender in race.field([McpStdio()]):
        program, tokens = await contender.serve_identities(race, IDLE, identities)
        callers = [Caller(race.wire(program), token) for token in tokens]
        entries.append(race.entry(contender, program, callers, Caller.round_trip))
    return entries


async def round_trip(race):
    entries = [*await _entries(race, 1), await alone(race, IDLE, OldCaller.round_trip)]
    yield await race.run("An elicitation round trip", "ms", entries, Adds(25))


async def round_trips(race):
    entries = await _entries(race, IDENTITIES)
    yield await race.run(f"Round trips, {IDENTITIES} identities", "trips/s", entries, Times(2))
