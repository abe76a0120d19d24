"""Keys whose state is gone and whose callers do not know it yet."""

import asyncio
from collections.abc import Awaitable, Callable

from cachetools import LRUCache

from bridge.calls.occupant import Key

# The news is held back this long. A call that arrives meanwhile was made without it, and gets it too.
BESIDE = 0.1
REMEMBERED = 200_000


class Losses:
    def __init__(self) -> None:
        self._untold: LRUCache[Key, asyncio.Task[None] | None] = LRUCache(REMEMBERED)
        # Among replicas: records whether a key has state at stake, for whoever owns it next.
        self.ledger: Callable[[Key, bool], Awaitable[None]] | None = None

    def __contains__(self, key: Key) -> bool:
        return key in self._untold

    def record(self, key: Key) -> None:
        self._untold.setdefault(key, None)

    def forget(self, identity: str) -> None:
        for key in [key for key in self._untold if key.identity == identity]:
            del self._untold[key]

    async def told(self, key: Key) -> None:
        if key in self._untold and self.ledger:
            await self.ledger(key, False)
        self._untold.pop(key, None)

    async def tell(self, key: Key) -> None:
        """Returns when the news may go out. A caller who leaves before that has not been told."""
        window = self._untold[key]
        if window is None or window.done():
            window = self._untold[key] = asyncio.create_task(asyncio.sleep(BESIDE))
        await asyncio.shield(window)
        await self.told(key)
