"""Eviction and back-off."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from bridge.calls.occupant import Key
from bridge.pool import eviction
from bridge.pool.restarts import LONGEST_DELAY, MEMORY, Restarts


@dataclass(eq=False)
class Resident:
    key: Key
    holds: int
    has_state: bool
    last_active: float


arrivals = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(0, 1), st.booleans(), st.integers(0, 9)), max_size=40
)


@given(arrivals, st.integers(1, 6), st.integers(1, 6))
def test_the_pool_keeps_its_limits_and_evicts_what_matters_least(arrivals, limit, share):
    residents = []
    for identity, *rest in arrivals:
        own = [each for each in residents if each.key.identity == identity]
        eligible = [each for each in (own if len(own) >= share else residents) if not each.holds]
        victims = eviction.room_for(identity, residents, limit, share)
        if len(residents) < limit and len(own) < share:
            assert victims == []
        elif not eligible:
            assert victims is None
            continue
        else:
            (victim,) = victims
            assert victim in eligible
            assert not victim.has_state or all(each.has_state for each in eligible)
            assert all(
                victim.last_active <= each.last_active
                for each in eligible
                if each.has_state == victim.has_state
            )
            residents.remove(victim)
        residents.append(Resident(Key(identity, "", ""), *rest))
        assert len(residents) <= limit
        assert max(Counter(each.key.identity for each in residents).values()) <= share
    assert all(not each.holds and each.last_active <= 5 for each in eviction.idle(residents, 10, 5))


def test_back_off_grows_for_one_caller_and_is_forgotten():
    restarts, delays = Restarts(), []
    for _ in range(8):
        restarts.failed("ada", 0)
        delays.append(restarts.delay("ada", 0))
    assert delays == [0, 0.25, 0.5, 1, 2, 4, LONGEST_DELAY, LONGEST_DELAY]
    assert (restarts.delay("bo", 0), restarts.looping(1), restarts.looping(MEMORY)) == (0, True, False)
    restarts.failed("ada", MEMORY)
    assert restarts.delay("ada", MEMORY) == 0
