"""`--cluster`: any replica takes any request, and passes it to the owner of its caller's sessions."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from time import monotonic
from typing import NamedTuple

import aiohttp
from yarl import URL

from adapters import messages
from adapters.background import Background
from adapters.messages import INTERNAL_ERROR, BadMessage
from bridge.front.auth import Gate
from bridge.front.handler import Handler
from bridge.front.http.exchange import Exchange
from bridge.front.http.hops import HOLDS, HOP, NOT_HERE, Hops
from bridge.front.http.site import Site
from bridge.pool.leases import LEASE, Leases, Node, Tenant
from bridge.pool.ownership import BEAT, Ownership
from bridge.protocol.errors import RpcError, overloaded
from bridge.protocol.requests import Caller
from bridge.settings import HttpSettings, SettingsError

MIN_SECRET = 16
# Long enough for a dead owner's lease to lapse.
PLACE_WITHIN = 2 * LEASE
PLACE_AGAIN = 0.25


class Passing(NamedTuple):
    owner: Node
    tenant: Tenant
    is_call: bool  # rather than a stream that lasts for ever


class Replicas:
    def __init__(self, settings: HttpSettings, handlers: Mapping[str, Handler], secret: str) -> None:
        if len(secret) < MIN_SECRET:
            text = f"--cluster needs one MCP_BRIDGE_SECRET of {MIN_SECRET} or more characters on all replicas"
            raise SettingsError(text)
        self._node = Node(secrets.token_hex(8), (settings.advertise or _own_url(settings)).rstrip("/"))
        try:
            self._leases = Leases(settings.cluster or "", self._node)
        except (ValueError, TypeError):
            raise SettingsError(
                "--cluster takes a redis://, rediss:// or unix:// URL, with redis-py's options"
            ) from None
        self._handlers, self._hops = handlers, Hops(self._node, secret.encode())
        pools = {name: handler.pool for name, handler in handlers.items()}
        self._ownership = Ownership(self._leases, pools, self._hops.holds)
        self._passing: dict[asyncio.Timeout, Passing] = {}
        self._chores = Background()
        self.routes = {HOLDS: self._say_if_owned}

    # Serving

    async def serve(self, gate: Gate, site: Site, endpoint: str, exchange: Exchange) -> None:
        if passed := HOP in exchange.headers:
            caller, body = await self._hops.receive(exchange)
        else:
            caller, body = await gate.admit(exchange.headers), await exchange.body()
        tenant = Tenant(site.handler.server.name, caller.identity)
        try:
            here = await self._ownership.owns(tenant) or await exchange.attend(
                self._take(exchange, tenant) if passed else self._place(exchange, tenant, caller, body),
                keep_alive=False,
            )
        except RpcError as refusal:
            await exchange.reply(_id_of(body), refusal)
            return
        if here:
            await site.serve(endpoint, exchange, caller, body)

    async def _take(self, exchange: Exchange, tenant: Tenant) -> bool:
        """A request makes one hop at a time: if it is not for this replica, its sender looks again."""
        if not (here := await self._ownership.owner(tenant, afresh=True) == self._node):
            await exchange.respond(NOT_HERE)
        return here

    async def _place(self, exchange: Exchange, tenant: Tenant, caller: Caller, body: bytes) -> bool:
        """True when the request is to be served here. Otherwise the owner has served it."""
        deadline, afresh = monotonic() + PLACE_WITHIN, False
        while (owner := await self._ownership.owner(tenant, afresh=afresh)) != self._node:
            if await self._pass_on(exchange, owner, tenant, caller, body):
                return False
            if monotonic() > deadline:
                raise overloaded("The replica that owns this session cannot be reached (--advertise)")
            await asyncio.sleep(PLACE_AGAIN if afresh else 0)
            afresh = True
        return True

    async def _pass_on(
        self, exchange: Exchange, owner: Node, tenant: Tenant, caller: Caller, body: bytes
    ) -> bool:
        is_call = exchange.method == "POST" and exchange.headers.get("mcp-method") != "subscriptions/listen"
        lifeline = asyncio.timeout(None)
        self._passing[lifeline] = Passing(owner, tenant, is_call)
        try:
            async with lifeline:
                return await self._hops.forward(exchange, owner, caller, body)
        except (aiohttp.ClientError, OSError):  # the lifeline's TimeoutError is one
            text = "The session's replica failed. The outcome is unknown, and the request was not sent again."
            raise RpcError(INTERNAL_ERROR, text) from None
        finally:
            del self._passing[lifeline]

    async def _say_if_owned(self, exchange: Exchange) -> None:
        caller, server = await self._hops.receive(exchange)
        owns = await self._ownership.owns(Tenant(server.decode(), caller.identity))
        await exchange.respond(204 if owns else NOT_HERE)

    # Joining and leaving

    async def join(self) -> None:
        await self._ownership.beat()
        for chore in (self._ownership.beat, self._review, self._cut_dead_hops):
            self._chores.spawn(_each_beat(chore))

    async def _review(self) -> None:
        identities = cache(lambda server: self._handlers[server].identities())
        await self._ownership.review(lambda tenant: tenant.identity in identities(tenant.server))

    async def _cut_dead_hops(self) -> None:
        """A paused replica keeps its connections open, and would hold their callers for ever."""
        lapsed = self._ownership.has_lapsed
        doubted = list({(each.owner, each.tenant) for each in self._passing.values() if lapsed(each.owner)})
        answers = await asyncio.gather(*[self._hops.holds(*route) for route in doubted])
        dead = {route for route, holds in zip(doubted, answers, strict=True) if not holds}
        for lifeline, each in self._passing.items():
            if (each.owner, each.tenant) in dead and not lifeline.expired():
                lifeline.reschedule(0)

    def drain(self) -> None:
        self._ownership.draining = True

    @property
    def busy(self) -> bool:
        return any(each.is_call for each in self._passing.values())

    async def leave(self) -> None:
        """Requests that still arrive are passed on."""
        await self._chores.cancel()
        await self._ownership.leave()

    async def close(self) -> None:
        await self._hops.close()
        await self._leases.close()


async def _each_beat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.gather(chore(), asyncio.sleep(BEAT))


def _id_of(body: bytes) -> messages.Id | None:
    try:
        return messages.decode(body).id
    except BadMessage as bad:
        return bad.id


def _own_url(settings: HttpSettings) -> str:
    host = settings.host
    if host in ("0.0.0.0", "::"):
        try:
            host = socket.gethostbyname(socket.gethostname())
        except OSError:
            raise SettingsError("--cluster needs --advertise: this host's name has no address") from None
    return str(URL.build(scheme="http", host=host, port=settings.port))
