"""Which replica owns a caller's sessions, as Redis records it.

All of one identity's sessions with one server have the same owner, so a retry, a handle, a task, a
listener and a limit need no routing of their own. An owner holds them for as long as its lease lasts.
"""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

LEASE = 6.0
# Records outlive a dead owner by this much, so that its callers can still be told what they lost.
RECORDS = 7 * 24 * 3600
_PREFIX = "mcp-bridge:"

_RENEW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local added = redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
return {added, redis.call('ZRANGE', KEYS[1], 0, -1)}
"""
# ARGV[2] is the one owner that may be replaced, and only if its lease has lapsed.
_CLAIM = """
local owner = redis.call('GET', KEYS[2])
if owner and owner ~= ARGV[1] then
  local lease = redis.call('ZSCORE', KEYS[1], owner)
  local holds = lease and tonumber(lease) > redis.call('TIME')[1] * 1000
  if holds or owner ~= ARGV[2] then return {owner, {}} end
end
redis.call('SET', KEYS[2], ARGV[1], 'EX', ARGV[3])
redis.call('EXPIRE', KEYS[3], ARGV[3])
return {ARGV[1], redis.call('SMEMBERS', KEYS[3])}
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class Node(NamedTuple):
    id: str
    url: str

    @classmethod
    def of(cls, text: str) -> "Node":
        return cls(*text.split(" ", 1))

    def __str__(self) -> str:
        return f"{self.id} {self.url}"


class Tenant(NamedTuple):
    server: str
    identity: str

    def record(self, kind: str) -> str:
        return f"{_PREFIX}{kind}:{self.server}:{hashlib.sha256(self.identity.encode()).hexdigest()[:32]}"


# A session that has state: its key, less the identity.
Stake = tuple[str, str]


class Leases:
    """Every method raises RedisError when Redis cannot be reached."""

    def __init__(self, url: str, node: Node) -> None:
        self._node = str(node)
        self._nodes = f"{_PREFIX}nodes"
        self._redis = Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=1,
            socket_connect_timeout=1,
            retry=Retry(NoBackoff(), 1),
        )
        self._renew, self._claim, self._release = map(self._redis.register_script, (_RENEW, _CLAIM, _RELEASE))

    async def renew(self) -> tuple[bool, set[Node]]:
        """Whether the lease had lapsed, and the nodes whose leases hold."""
        added, nodes = await self._renew([self._nodes], [self._node, int(LEASE * 1000)])
        return bool(added), set(map(Node.of, nodes))

    async def owner(self, tenant: Tenant) -> Node | None:
        owner = await self._redis.get(tenant.record("owner"))
        return Node.of(str(owner)) if owner else None

    async def claim(self, tenant: Tenant, replacing: Node | None = None) -> tuple[Node, list[Stake]]:
        """The owner after the attempt and, if that is this node, the sessions that have had state."""
        keys = [self._nodes, tenant.record("owner"), tenant.record("state")]
        owner, stakes = await self._claim(keys, [self._node, str(replacing), RECORDS])
        return Node.of(owner), [msgspec.json.decode(stake, type=Stake) for stake in stakes]

    async def release(self, tenant: Tenant) -> None:
        await self._release([tenant.record("owner")], [self._node])

    async def note(self, tenant: Tenant, stakes: Collection[Stake], *, held: bool) -> None:
        if stakes:
            record, members = tenant.record("state"), map(msgspec.json.encode, stakes)
            async with self._redis.pipeline() as batch:
                (batch.sadd if held else batch.srem)(record, *members)
                batch.expire(record, RECORDS)
                await batch.execute()

    async def leave(self) -> None:
        try:
            await self._redis.zrem(self._nodes, self._node)
        finally:
            await self._redis.aclose()
