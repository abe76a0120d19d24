"""Timing. Contenders take turns within one run, and the median of each one's turns counts."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter

from benchmarks.callers import Caller
from benchmarks.contenders import BRIDGE_NAME, Bridge, Contender
from benchmarks.figures import Figure
from benchmarks.stage import Program, Stage
from benchmarks.wires import WrongReply

CONNECTIONS = 32
MOST_CALLS = 1_000_000
# How far past the end of its turn a contender may be with a reply.
OVERTIME = 30


@dataclass
class Entry:
    """A running contender. Its `actions` are repeated side by side, each one as soon as it has returned."""

    contender: Contender
    program: Program | None
    actions: Sequence[Callable[[], Awaitable[object]]]


async def together(work):
    """As `gather`, but the first failure also ends the rest."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


async def turn(entry, seconds):
    """Actions a second, and seconds of the program's CPU for each. Every action runs at least once."""

    async def repeat(action):
        for count in range(1, MOST_CALLS):
            await action()
            if perf_counter() > started + seconds:
                return count
        return count

    cpu_seconds = entry.program.cpu_seconds if entry.program else float
    cpu, started = cpu_seconds(), perf_counter()
    gc.disable()  # the load generator's own pauses are no contender's
    try:
        async with asyncio.timeout(seconds + OVERTIME):
            count = sum(await together(map(repeat, entry.actions)))
    finally:
        gc.enable()
    return count / (perf_counter() - started), (cpu_seconds() - cpu) / count


class Race(Stage):
    def __init__(self, seconds, repeats, with_peers):
        super().__init__()
        self.seconds, self.repeats, self._with_peers = seconds, repeats, with_peers

    def field(self, peers):
        return [Bridge(), *(peers if self._with_peers else ())]

    async def enter(self, contender, target, action=Caller.echo, connections=CONNECTIONS):
        """Start a contender's HTTP front, with callers who each have a connection."""
        program = await contender.serve(self, target)
        return self.entry(
            contender, program, [Caller(self.wire(program)) for _ in range(connections)], action
        )

    @staticmethod
    def entry(contender, program, callers, action=Caller.echo):
        return Entry(contender, program, [lambda caller=caller: action(caller) for caller in callers])

    async def run(self, title, unit, entries, target=None):
        """`unit` is a rate such as `calls/s`, or `ms` for the time of one action."""
        turns, failures = {entry.contender.name: [] for entry in entries}, {}
        for lap in range(1 + self.repeats):
            for entry in entries:
                name = entry.contender.name
                if name in failures:
                    continue
                try:
                    if lap:
                        turns[name].append(await turn(entry, self.seconds))
                    else:
                        await turn(entry, 0)  # sessions open and children start
                        await turn(entry, entry.contender.warm_up)
                except (WrongReply, TimeoutError, OSError) as failure:
                    if isinstance(entry.contender, Bridge):
                        raise
                    failures[name] = str(failure) or f"no reply within {OVERTIME} s"
                    del turns[name]
        rates = {name: median(rate for rate, _ in taken) for name, taken in turns.items()}
        values = {name: 1000 / rate for name, rate in rates.items()} if unit == "ms" else rates
        return Figure(title, unit, values, target, failures, median(cpu for _, cpu in turns[BRIDGE_NAME]))
