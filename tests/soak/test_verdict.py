"""A soak that passes means something only if each kind of violation would have been seen."""

import pytest

from bridge.calls.failures import MEMORY_RESET
from tests.soak.callers import Record, answer_to
from tests.soak.verdict import NOT_RUN, Fault, caller_violations, ledger_violations

NOTICE = f"{MEMORY_RESET}. {NOT_RUN}."


def history(*outcomes):
    """One call every tenth of a second."""
    return [Record(f"a/{n}", "echo", n / 10, n / 10 + 0.05, **outcome) for n, outcome in enumerate(outcomes)]


@pytest.mark.parametrize(
    ("ledger", "outcome", "violation"),
    [
        ([("ran", "a/0", "s"), ("ran", "a/0", "t")], {"session": "t"}, "ran 2 times"),
        ([("ran", "a/0", "s"), ("ran", "b/0", "s")], {"session": "s"}, "shared a session"),
        ([("answered", "a/0", answer_to("a/1"))], {}, "was given the answer"),
        ([("ran", "a/0", "s")], {"session": "t"}, "did not run it"),
        ([("ran", "a/0", "s")], {"failure": NOTICE}, "reason to think not"),
    ],
)
def test_the_ledger_shows(ledger, outcome, violation):
    (found,) = ledger_violations(ledger, history(outcome))
    assert violation in found


@pytest.mark.parametrize(
    ("last", "violation"),
    [
        ({"session": "t"}, "was not told"),
        ({"failure": "The request failed"}, "no cause"),
        ({"failure": NOTICE}, "no cause"),
        ({"session": "s", "refused": True}, "never reached"),
        ({"violation": "no outcome"}, "no outcome"),
    ],
)
def test_an_old_fault_excuses_nothing(last, violation):
    (found,) = caller_violations(history({"session": "s"}, last), [Fault(-2, -1)], rude=False)
    assert violation in found


def test_a_caller_who_is_told_of_a_loss_has_no_complaint():
    records = history({"session": "s"}, {"failure": NOTICE}, {"session": "t"})
    assert not list(caller_violations(records, [Fault(0.06, 0.07)], rude=False))
