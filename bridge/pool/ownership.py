"""What one replica owns, and how it finds the owner of the rest.

Redis alone never moves a session: it may have restarted, or be cut off from one replica. Before it
claims anything, a replica asks the others directly whether they hold it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic

import structlog
from cachetools import LRUCache, TTLCache
from redis import RedisError

from bridge.calls.occupant import Key
from bridge.pool.leases import LEASE, Leases, Node, Stake, Tenant
from bridge.pool.sessions import Pool
from bridge.protocol.errors import RpcError, overloaded

log = structlog.get_logger()

BEAT = 1.0
# A replica that has not run for this long may have been replaced.
STALE = LEASE - BEAT
REMEMBER_NODES = 15.0
TIDY_EVERY = 600.0


def _unavailable() -> RpcError:
    return overloaded(
        "Redis cannot be reached, so this session cannot be placed on a replica. Try again shortly"
    )


class Ownership:
    def __init__(
        self,
        node: Node,
        leases: Leases,
        pools: Mapping[str, Pool],
        holds: Callable[[Node, Tenant], Awaitable[bool]],
        in_use: Callable[[], set[Tenant]],
    ) -> None:
        self.node = node
        self.live: set[Node] = set()
        self.redis_is_up = False
        self._leases, self._pools, self._holds, self._in_use = leases, pools, holds, in_use
        self._owned: dict[Tenant, set[Stake]] = {}
        self._routes: LRUCache[Tenant, Node] = LRUCache(100_000)
        self._searches: dict[Tenant, asyncio.Task[Node | RpcError]] = {}
        self._known: TTLCache[Node, None] = TTLCache(1000, REMEMBER_NODES)
        self._beating = asyncio.Lock()
        self._last_beat = self._tidied = monotonic()
        self._paused = self._must_confirm = False
        for name, pool in pools.items():
            pool.losses.ledger = partial(self._note, name)

    async def owns(self, tenant: Tenant) -> bool:
        if tenant in self._owned and (self._paused or monotonic() - self._last_beat > STALE):
            await self.beat()
            if self._paused:
                raise _unavailable()
        return tenant in self._owned

    async def owner(self, tenant: Tenant, *, afresh: bool) -> Node:
        if await self.owns(tenant):
            return self.node
        route = self._routes.get(tenant)
        if route and not afresh and (route in self.live or not self.redis_is_up):
            return route
        if tenant not in self._searches:
            search = self._searches[tenant] = asyncio.create_task(self._search(tenant))
            search.add_done_callback(lambda _: self._searches.pop(tenant))
        found = await asyncio.shield(self._searches[tenant])
        if isinstance(found, RpcError):
            raise _unavailable()
        return found

    async def _search(self, tenant: Tenant) -> Node | RpcError:
        recorded = None
        if self.redis_is_up:
            with suppress(RedisError):
                recorded = await self._leases.owner(tenant)
        owner = (
            recorded
            if recorded in self.live and recorded != self.node
            else await self._ask_around(tenant, recorded)
        )
        if owner is None:
            try:
                owner, stakes = await self._leases.claim(tenant, replacing=recorded)
            except RedisError:
                return _unavailable()
            if owner == self.node:
                self._owned[tenant] = set(stakes)
                for stake in stakes:
                    self._pools[tenant.server].losses.record(Key(tenant.identity, *stake))
                self._routes.pop(tenant, None)
                return owner
        self._routes[tenant] = owner
        return owner

    async def _ask_around(self, tenant: Tenant, recorded: Node | None) -> Node | None:
        others = list({*self._known, *self.live, recorded or self.node} - {self.node})
        answers = await asyncio.gather(*[self._holds(node, tenant) for node in others])
        return next((node for node, holds in zip(others, answers, strict=True) if holds), None)

    async def _note(self, server: str, key: Key, held: bool) -> None:
        tenant, stake = Tenant(server, key.identity), (key.variant, key.label)
        stakes = self._owned.get(tenant)
        if stakes is None or (stake in stakes) == held:
            return
        try:
            if self.redis_is_up:
                await self._leases.note(tenant, [stake], held=held)
        except RedisError:
            self._must_confirm = True
        (stakes.add if held else stakes.discard)(stake)

    async def beat(self) -> None:
        async with self._beating:
            started = monotonic()
            self._paused |= started - self._last_beat > STALE
            try:
                lapsed, self.live = await self._leases.renew()
                self._known.update(dict.fromkeys(self.live))
                self._must_confirm |= lapsed
                if started - self._tidied > TIDY_EVERY:
                    await self._release_unused()
                    self._tidied, self._must_confirm = started, True
                if self._must_confirm:
                    await self._confirm()
            except RedisError as error:
                if self.redis_is_up:
                    log.error("Redis cannot be reached", reason=type(error).__name__)
                self.redis_is_up, self._must_confirm = False, True
            else:
                if not self.redis_is_up:
                    log.info("joined the cluster", replicas=len(self.live))
                self.redis_is_up, self._paused, self._must_confirm = True, False, False
            self._last_beat = started

    async def _confirm(self) -> None:
        """Write again what Redis may have lost, and give up what has moved."""
        for tenant, stakes in list(self._owned.items()):
            # After a pause, a missing record may mean that another owner has come and gone.
            kept = not self._paused or await self._leases.owner(tenant) == self.node
            if kept and (await self._leases.claim(tenant))[0] == self.node:
                await self._leases.note(tenant, stakes, held=True)
                continue
            await self._leases.note(tenant, stakes if not await self._leases.owner(tenant) else (), held=True)
            self._disown(tenant)

    async def _release_unused(self) -> None:
        unused = self._owned.keys() - self._in_use()
        for tenant in unused:
            self._disown(tenant)
        for tenant in unused:
            if tenant not in self._owned:
                await self._leases.release(tenant)

    def _disown(self, tenant: Tenant) -> None:
        self._owned.pop(tenant, None)
        self._pools[tenant.server].disown(tenant.identity)

    async def leave(self) -> None:
        self._owned.clear()
        with suppress(RedisError):
            await self._leases.leave()
