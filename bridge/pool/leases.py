"""Which replica owns a caller's sessions, as Redis records it.

All of one identity's sessions with one server have the same owner, so a retry, a handle, a task, a
listener and a limit need no routing of their own. An owner holds them for as long as its lease lasts.
"""

import hashlib
import re
from collections.abc import Collection
from typing import NamedTuple

import msgspec
import redis
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

LEASE = 6.0
TIMEOUT = 2.0
OWNER_KEPT = 3600
# Long after an owner has died, its callers can still be told what they lost.
STAKES_KEPT = 7 * 24 * 3600
_PREFIX = "mcp-bridge:"
_NODES = f"{_PREFIX}nodes"

# Leases run on Redis's clock, so the replicas' own need not agree.
_NOW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""
_RENEW = f"""{_NOW}
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local added = redis.call('ZADD', KEYS[1], now + {LEASE * 1000:.0f}, ARGV[1])
return {{added, redis.call('ZRANGE', KEYS[1], 0, -1)}}
"""
_CLAIM = f"""{_NOW}
local function leased(node) return tonumber(redis.call('ZSCORE', KEYS[1], node) or 0) > now end
local claimant, expected, owner = ARGV[1], ARGV[2], redis.call('GET', KEYS[2]) or ''
if not leased(claimant) then return redis.error_reply('ERR the claimant has no lease') end
if owner ~= claimant and (owner ~= expected or leased(owner)) then return {{owner, {{}}}} end
redis.call('SET', KEYS[2], claimant, 'EX', {OWNER_KEPT})
redis.call('EXPIRE', KEYS[3], {STAKES_KEPT})
return {{claimant, redis.call('SMEMBERS', KEYS[3])}}
"""


class Node(NamedTuple):
    """One run of one replica."""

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
        self.node = node
        connections = BlockingConnectionPool.from_url(
            re.sub("^valkey", "redis", url),
            decode_responses=True,
            timeout=TIMEOUT,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),  # a connection from before a restart
        )
        # This does not connect, but shows a mistake in the URL's options.
        connections.connection_class(**connections.connection_kwargs)
        self._redis = Redis.from_pool(connections)
        self._renew, self._claim = map(self._redis.register_script, (_RENEW, _CLAIM))

    async def renew(self) -> tuple[bool, set[Node]]:
        """Whether the lease had lapsed, and the nodes whose leases hold."""
        added, nodes = await self._renew([_NODES], [str(self.node)])
        return bool(added), set(map(Node.of, nodes))

    async def owner(self, tenant: Tenant) -> Node | None:
        owner = await self._redis.get(tenant.record("owner"))
        return Node.of(str(owner)) if owner else None

    async def claim(self, tenant: Tenant, expected: Node | None) -> tuple[Node | None, set[Stake]]:
        """Succeeds if the record names this node, or is as `expected` and names nobody with a lease.

        Returns the owner after the attempt and, if that is this node, the sessions that have had state.
        """
        keys = [_NODES, tenant.record("owner"), tenant.record("state")]
        owner, stakes = await self._claim(keys, [str(self.node), str(expected or "")])
        return Node.of(owner) if owner else None, {msgspec.json.decode(each, type=Stake) for each in stakes}

    async def note(self, tenant: Tenant, stakes: Collection[Stake], *, held: bool) -> None:
        if stakes:
            record, members = tenant.record("state"), map(msgspec.json.encode, stakes)
            async with self._redis.pipeline() as batch:
                (batch.sadd if held else batch.srem)(record, *members)
                batch.expire(record, STAKES_KEPT)
                await batch.execute()

    async def surrender(self) -> None:
        await self._redis.zrem(_NODES, str(self.node))

    async def close(self) -> None:
        await self._redis.aclose()
