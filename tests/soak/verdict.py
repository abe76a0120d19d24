"""The callers' records, held against the servers' ledger. No I/O."""

from collections import defaultdict
from typing import NamedTuple

from bridge.calls.failures import MEMORY_RESET
from tests.soak.callers import answer_to, identity_of

NOT_RUN = "This call was not run"
INPUT_TIMEOUT = IDLE_TIMEOUT = 3


class Fault(NamedTuple):
    """From just before a kill, until the victim is gone and any replacement listens."""

    started: float
    ended: float


def ledger_violations(ledger, records):
    """`ledger` has `[event, call, detail]` entries."""
    runs, users = defaultdict(list), defaultdict(set)
    for event, call, detail in ledger:
        if event == "ran":
            runs[call].append(detail)
            users[detail].add(identity_of(call))
        elif detail not in (None, answer_to(call)):
            yield f"{call} was given the answer {detail!r}"
    yield from (f"{call} ran {len(sessions)} times" for call, sessions in runs.items() if sessions[1:])
    yield from (f"{sorted(names)} shared a session" for names in users.values() if len(names) > 1)
    for record in records:
        if record.session and record.session not in runs[record.call]:
            yield f"{record.call} has a result from a session that did not run it"
        if runs[record.call] and (NOT_RUN in (record.failure or "") or record.behaviour == "drop_half_sent"):
            yield f"{record.call} ran, though its caller had reason to think not: {record}"


def caller_violations(records, faults, rude):
    """`records` are one identity's, in the order in which they started."""
    for index, record in enumerate(records):
        # The latest call that had succeeded when this one started.
        earlier = (records[each] for each in range(index - 1, -1, -1))
        before = next((each for each in earlier if each.session and each.ended < record.started), None)
        if record.violation:
            yield f"{record.call} ({record.behaviour}): {record.violation}"
        elif record.failure and not _failure_explained(record, before, faults):
            yield f"{record.call} ({record.behaviour}) failed with no cause: {record.failure}"
        elif record.refused and not (rude or _hit(record, before, faults) or _outlived_question(record)):
            yield f"{record.call} ({record.behaviour}) asked a question that never reached its caller"
        elif record.session and before and before.session != record.session:
            between = (
                each for each in records if each.ended > before.started and each.started < record.ended
            )
            # One who hangs up may have been told, and not have listened.
            if not any(each.left or MEMORY_RESET in (each.failure or "") for each in between):
                yield f"{record.call} ran on another session than {before.call}, and its caller was not told"


def _hit(record, before, faults):
    """A fault stops being an excuse once a call that started after it has succeeded."""
    return any(
        fault.started < record.ended and not (before and fault.ended < before.started) for fault in faults
    )


def _outlived_question(record):
    return record.ended - record.started >= INPUT_TIMEOUT


def _failure_explained(record, before, faults):
    if _hit(record, before, faults):
        return True
    if NOT_RUN in record.failure:
        return not before or record.ended - before.started >= IDLE_TIMEOUT
    expired = "--input-timeout" in record.failure or "no longer kept" in record.failure
    return (expired and _outlived_question(record)) or (record.left and "cancelled" in record.failure)
