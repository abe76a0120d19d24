"""Put a seeded mix of calls and faults through all three transports, and check the bridge's promises."""

import argparse
import asyncio
import math
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

import uvloop
from msgspec.json import decode

from benchmarks.race import together
from benchmarks.stage import Stage, raise_descriptor_limit
from tests.soak.callers import Identity
from tests.soak.rig import PATHS, Rig
from tests.soak.verdict import caller_violations, ledger_violations
from tests.support.processes import PATIENCE

CALLS_PER_IDENTITY = 1000
FEWEST_IDENTITIES, MOST_IDENTITIES = 4, 48
CALLS_PER_FAULT = 4000
# Allocators keep what they have used once, so memory is first read after this share of the calls.
WARM_UP = 0.2
MEMORY_SLACK_MB = 25
SHOWN = 30


@dataclass
class Report:
    lines: list[str] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    records: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)


async def _play(rig, identities, calls_each):
    """Faults are spread evenly over the calls, and there is at least one."""
    total, done = calls_each * len(identities), 0
    spacing = total // (2 + total // CALLS_PER_FAULT) + 1

    async def after_each():
        nonlocal done
        done += 1
        if done % spacing == 0:
            await rig.inflict_fault()

    await together(identity.play(calls_each, after_each) for identity in identities)


async def _settle(rig, at_start):
    """What the bridge still holds beyond its start, once questions and sessions have had time to expire."""
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            while _excess(await rig.holdings(), at_start):
                await asyncio.sleep(0.25)
            return []
    return _excess(await rig.holdings(), at_start)


def _excess(held, at_start):
    return [f"{held[name]} {name}, from {at_start[name]}" for name in held if held[name] > at_start[name]]


async def _soak_transport(rig, calls, seed, report):
    await rig.start()
    at_start = await rig.holdings()
    count = min(max(calls // CALLS_PER_IDENTITY, FEWEST_IDENTITIES), MOST_IDENTITIES)
    identities = [Identity(f"{rig.transport}-{n}", rig.bridge.url, seed, rude=n % 2) for n in range(count)]
    memory, violations = [], []
    for share in (WARM_UP, 1 - WARM_UP):
        await _play(rig, identities, math.ceil(share * calls / count))
        violations += [f"the bridge still holds {each}" for each in await _settle(rig, at_start)]
        memory.append(rig.bridge.megabytes())
    warm, last = memory
    if last > warm + MEMORY_SLACK_MB:
        violations.append(f"memory grew from {warm:.0f} to {last:.0f} MB")
    violations += rig.internal_errors()
    for identity in identities:
        violations += caller_violations(identity.records, rig.faults, identity.rude)
    records = [record for identity in identities for record in identity.records]
    endings = Counter("results" if r.session else "failures" if r.failure else "left" for r in records)
    report.lines.append(
        f"{rig.transport}: {count} identities, {len(rig.faults)} faults, {_listed(endings)}; "
        f"{warm:.0f} MB after the warm-up and {last:.0f} MB at the end, with {_listed(await rig.holdings())}"
    )
    report.records += records
    report.faults[rig.transport] = len(rig.faults)
    report.violations += [f"{rig.transport}: {each}" for each in violations]


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


async def soak(calls, seed):
    report = Report()
    async with Stage() as stage:
        ledger = stage.directory / "ledger"
        rigs = [Rig(stage, transport, ledger, seed) for transport in PATHS]
        await together(_soak_transport(rig, math.ceil(calls / len(rigs)), seed, report) for rig in rigs)
        entries = [decode(line) for line in ledger.read_bytes().splitlines()]
    report.violations += ledger_violations(entries, report.records)
    report.lines.append(f"behaviours: {_listed(Counter(record.behaviour for record in report.records))}")
    return report


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak.run", description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="Default: 100000.")
    parser.add_argument("--seed", type=int, default=1, help="Default: 1.")
    options, started = parser.parse_args(), monotonic()
    raise_descriptor_limit()
    report = uvloop.run(soak(options.calls, options.seed))
    print(*report.lines, *report.violations[:SHOWN], sep="\n")
    seconds = monotonic() - started
    print(f"{len(report.records):,} calls in {seconds:.0f} s: {len(report.violations)} violations")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
