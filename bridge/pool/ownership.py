"""What one replica owns, and how it finds the owner of the rest.

Redis alone never moves a session: it may have restarted, or be cut off from one replica. Before it
claims anything, a replica asks the others directly whether they hold it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

import structlog
from cachetools import LRUCache, TTLCache
from redis import RedisError

from bridge.calls.occupant import Key
from bridge.pool.leases import LEASE, OWNER_KEPT, Leases, Node, Stake, Tenant
from bridge.pool.sessions import Pool
from bridge.protocol.errors import RpcError, overloaded

log = structlog.get_logger()

BEAT = 1.0
# A replica that has not run for this long may have been replaced.
STALE = LEASE - BEAT
# A Redis that lacks this replica's lease may lack the others' too, until each has beaten once.
ROLL_CALL = 2 * BEAT
REMEMBER_NODES = 15.0
CONFIRM_EVERY = OWNER_KEPT / 6


def _unavailable() -> RpcError:
    return overloaded("Redis cannot be reached, so this session cannot be placed. Try again shortly")


@dataclass(slots=True)
class Holding:
    stakes: set[Stake]
    confirmed: float  # when Redis last named this replica the owner
    used: float


class Ownership:
    def __init__(
        self, leases: Leases, pools: Mapping[str, Pool], holds: Callable[[Node, Tenant], Awaitable[bool]]
    ) -> None:
        """`holds` asks another replica whether it owns a tenant."""
        self.node = leases.node
        self._live: set[Node] = set()
        self.draining = False
        self._leases, self._pools, self._holds = leases, pools, holds
        self._owned: dict[Tenant, Holding] = {}
        self._routes: LRUCache[Tenant, Node] = LRUCache(100_000)
        self._searches: dict[Tenant, asyncio.Task[Node | None]] = {}
        self._lately_live: TTLCache[Node, None] = TTLCache(1000, REMEMBER_NODES)
        self._redis_is_up: bool | None = None
        # When this replica last tried to renew its lease, found that it had none, woke from a pause, and
        # had reason to think that Redis lacks some of its records.
        self._beaten = self._joined = self._woke = self._unrecorded = monotonic()
        for name, pool in pools.items():
            pool.losses.ledger = partial(self._note, name)

    # Finding the owner

    async def owns(self, tenant: Tenant) -> bool:
        """Costs no I/O, unless this replica has been paused."""
        while holding := self._owned.get(tenant):
            holding.used = monotonic()
            if holding.used - self._beaten < STALE and holding.confirmed >= self._woke:
                return True
            await self.beat()
            if not await self._confirm(tenant, holding):
                raise _unavailable()
        return False

    async def owner(self, tenant: Tenant, *, afresh: bool) -> Node:
        """Claims the tenant if nobody owns it. Raises RpcError when that needs Redis and it is down."""
        while not await self.owns(tenant):
            route = self._routes.get(tenant)
            if route and not (afresh or self.has_lapsed(route)):
                return route
            if tenant not in self._searches:
                search = self._searches[tenant] = asyncio.create_task(self._search(tenant))
                search.add_done_callback(lambda _: self._searches.pop(tenant))
            if not (found := await asyncio.shield(self._searches[tenant])):
                raise _unavailable()
            if found != self.node:
                self._routes[tenant] = found
                return found
        return self.node

    async def _search(self, tenant: Tenant) -> Node | None:
        recorded = None
        if self._redis_is_up:
            with suppress(RedisError):
                recorded = await self._leases.owner(tenant)
        if recorded in self._live and recorded != self.node:
            return recorded
        await asyncio.sleep(self._joined + ROLL_CALL - monotonic())
        others = list({*self._lately_live, *self._live, recorded or self.node} - {self.node})
        answers = await asyncio.gather(*[self._holds(node, tenant) for node in others])
        if any(answers):
            return others[answers.index(True)]
        if self.draining and (successors := self._live - {self.node}):
            return successors.pop()  # it claims the tenant when the request reaches it
        return await self._claim(tenant, recorded) if self._redis_is_up else None

    async def _claim(self, tenant: Tenant, recorded: Node | None) -> Node | None:
        started = monotonic()
        try:
            owner, stakes = await self._leases.claim(tenant, recorded)
        except RedisError:
            return None
        if owner == self.node:
            self._owned[tenant] = Holding(stakes, started, started)
            self._routes.pop(tenant, None)
            for stake in stakes:
                self._pools[tenant.server].losses.record(Key(tenant.identity, *stake))
        return owner

    def has_lapsed(self, node: Node) -> bool:
        """A lease that Redis may just have lost is honoured for its full length."""
        return node not in self._live and monotonic() > self._joined + LEASE

    # Keeping Redis up to date

    async def beat(self) -> None:
        now = monotonic()
        if now - self._beaten >= STALE:
            self._woke = now
        self._beaten = now
        try:
            lapsed, live = await self._leases.renew()
        except RedisError as error:
            if self._redis_is_up is not False:
                log.error("Redis cannot be reached", reason=str(error))
            self._redis_is_up, self._unrecorded = False, monotonic()
            return
        if lapsed:
            self._joined = self._unrecorded = monotonic()
        if lapsed or live != self._live or not self._redis_is_up:
            log.info("cluster", replicas=len(live))
        self._lately_live.update(dict.fromkeys(self._live))
        self._redis_is_up, self._live = True, live

    async def _note(self, server: str, key: Key, held: bool) -> None:
        """Whoever owns the tenant next must know that this session had state."""
        tenant, stake = Tenant(server, key.identity), (key.variant, key.label)
        holding = self._owned.get(tenant)
        if not holding or (stake in holding.stakes) == held:
            return
        try:
            if self._redis_is_up:
                await self._leases.note(tenant, [stake], held=held)
        except RedisError:
            self._unrecorded = monotonic()
        (holding.stakes.add if held else holding.stakes.discard)(stake)

    async def review(self, in_use: Callable[[Tenant], bool]) -> None:
        """Write again what Redis may have lost, and give up what has moved or is long unused."""
        long_ago = monotonic() - CONFIRM_EVERY
        due = max(long_ago, self._woke, self._unrecorded)
        for tenant, holding in list(self._owned.items()):
            if holding.confirmed >= due or self._owned.get(tenant) is not holding:
                continue
            if holding.used < long_ago and not in_use(tenant):
                self._disown(tenant)
            elif not (self._redis_is_up and await self._confirm(tenant, holding)):
                return

    async def _confirm(self, tenant: Tenant, holding: Holding) -> bool:
        """False when Redis does not answer."""
        # After a pause, a missing record may be that of another owner, which Redis has lost.
        started, expected = monotonic(), self.node if holding.confirmed < self._woke else None
        try:
            await self._leases.note(tenant, holding.stakes, held=True)
            owner, _ = await self._leases.claim(tenant, expected)
        except RedisError:
            return False
        if owner == self.node:
            holding.confirmed = started
        elif self._owned.get(tenant) is holding:
            self._disown(tenant)
        return True

    def _disown(self, tenant: Tenant) -> None:
        del self._owned[tenant]
        self._pools[tenant.server].disown(tenant.identity)

    async def leave(self) -> None:
        """Let the others take over at once. The beats must have stopped."""
        self._owned.clear()
        with suppress(RedisError):
            await self._leases.surrender()
