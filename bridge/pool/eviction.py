"""Which sessions must go. No I/O, and time is an argument."""

from collections.abc import Collection, Iterable
from typing import Protocol, TypeVar

from bridge.calls.occupant import Key


class Resident(Protocol):
    key: Key
    holds: int
    has_state: bool
    last_active: float


R = TypeVar("R", bound=Resident)


def room_for(identity: str, residents: Collection[R], limit: int, share: int) -> list[R] | None:
    """What to evict so that `identity` can open a session, or None when all that could go are in use."""
    if len(residents) < min(limit, share):
        return []
    own = [resident for resident in residents if resident.key.identity == identity]
    if len(own) < share and len(residents) < limit:
        return []
    free = [resident for resident in (own if len(own) >= share else residents) if not resident.holds]
    return [min(free, key=lambda resident: (resident.has_state, resident.last_active))] if free else None


def idle(residents: Iterable[R], now: float, timeout: float) -> list[R]:
    return [
        resident for resident in residents if not resident.holds and now - resident.last_active >= timeout
    ]
