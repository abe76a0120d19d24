"""Back-off for a server that keeps failing. No I/O, and time is an argument."""

from collections import deque
from collections.abc import Hashable

from cachetools import LRUCache

FIRST_DELAY = 0.25
LONGEST_DELAY = 5.0
# Failures further apart than this are no loop.
MEMORY = 30.0
LOOP = 3


class Restarts:
    """Delays are per caller, since one caller's key or arguments may be what the server dies of."""

    def __init__(self) -> None:
        self._streaks: LRUCache[Hashable, tuple[int, float]] = LRUCache(10_000)
        self._latest: deque[float] = deque(maxlen=LOOP)

    def failed(self, caller: Hashable, now: float) -> None:
        count, last = self._streaks.get(caller, (0, now))
        self._streaks[caller] = (count + 1 if now - last < MEMORY else 1, now)
        self._latest.append(now)

    def delay(self, caller: Hashable, now: float) -> float:
        count, last = self._streaks.get(caller, (0, now))
        wait = 0 if count < 2 else min(FIRST_DELAY * (1 << min(count - 2, 10)), LONGEST_DELAY)
        return max(0, last + wait - now)

    def looping(self, now: float) -> bool:
        return len(self._latest) == LOOP and now - self._latest[0] < MEMORY
