"""`--cluster`: any replica takes any request, and passes it to the owner of its caller's sessions."""

import asyncio
import base64
import hashlib
import hmac
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from adapters import messages
from adapters.messages import INTERNAL_ERROR, INVALID_REQUEST, BadMessage
from bridge.front.handler import Handler
from bridge.front.http.exchange import Exchange, encoded
from bridge.front.http.site import Site
from bridge.pool.leases import LEASE, Leases, Node, Tenant
from bridge.pool.ownership import BEAT, Ownership
from bridge.protocol.errors import RpcError, overloaded
from bridge.protocol.requests import Caller
from bridge.settings import HttpSettings, SettingsError

HOP = "x-mcp-bridge-hop"
NOT_HERE = 421
HOP_LIFE = 60
MIN_SECRET = 16
ANSWER_WITHIN = 1.0
# Long enough for a dead owner's lease to lapse.
PLACE_WITHIN = 2 * LEASE
_NOT_PASSED_ON = frozenset(
    {
        "host",
        "origin",
        "connection",
        "keep-alive",
        "content-length",
        "transfer-encoding",
        "expect",
        "upgrade",
        "te",
        HOP,
    }
)
_NOT_PASSED_BACK = frozenset({"connection", "content-length"})


class Hop(NamedTuple):
    """One replica's word to another that it has checked the caller of exactly this request."""

    identity: str
    node: str
    request: str
    body: str
    expires: float


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


class Replicas:
    def __init__(self, node: Node, redis_url: str, secret: bytes, handlers: Mapping[str, Handler]) -> None:
        self._secret, self._handlers = secret, handlers
        pools = {name: handler.pool for name, handler in handlers.items()}
        self.ownership = Ownership(node, Leases(redis_url, node), pools, self._holds, self._in_use)
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=ANSWER_WITHIN),
            skip_auto_headers=["content-type", "accept-encoding"],
        )
        self._hops: dict[asyncio.Timeout, tuple[Node, Tenant, Exchange]] = {}

    def _in_use(self) -> set[Tenant]:
        return {
            Tenant(name, identity)
            for name, handler in self._handlers.items()
            for identity in handler.identities()
        }

    @property
    def busy(self) -> bool:
        """Whether a call is being passed on. Streams that last for ever do not count."""
        return any(
            exchange.method == "POST" and exchange.headers.get("mcp-method") != "subscriptions/listen"
            for _, _, exchange in self._hops.values()
        )

    def _signature(self, payload: str) -> str:
        return hmac.new(self._secret, payload.encode(), hashlib.sha256).hexdigest()

    def _seal(self, identity: str, node: Node, request: str, body: bytes) -> str:
        hop = Hop(identity, node.id, request, _digest(body), time.time() + HOP_LIFE)
        payload = base64.b64encode(msgspec.json.encode(hop)).decode()
        return f"{payload}.{self._signature(payload)}"

    def vouched_for(self, exchange: Exchange, body: bytes | None = None) -> str | None:
        if HOP not in exchange.headers:
            return None
        payload, _, signature = exchange.headers[HOP].partition(".")
        if hmac.compare_digest(signature.encode(), self._signature(payload).encode()):
            hop = msgspec.json.decode(base64.b64decode(payload), type=Hop)
            if hop.node != self.ownership.node.id:
                raise RpcError(INVALID_REQUEST, "That replica has been replaced", status=NOT_HERE)
            same = hop.request == f"{exchange.method} {exchange.scope['path']}"
            if same and time.time() < hop.expires and (body is None or hop.body == _digest(body)):
                return hop.identity
        text = "The hop is not valid: replicas need the same MCP_BRIDGE_SECRET, and clocks that agree"
        raise RpcError(INVALID_REQUEST, text, status=403)

    async def serve(
        self,
        exchange: Exchange,
        site: Site,
        caller: Caller,
        body: bytes,
        locally: Callable[[], Awaitable[None]],
    ) -> None:
        tenant = Tenant(site.handler.server.name, caller.identity)
        if not self.vouched_for(exchange, body):
            try:
                here = await self.ownership.owns(tenant) or await exchange.attend(
                    self._place(exchange, tenant, caller, body), keep_alive=False
                )
            except RpcError as refusal:
                await exchange.reply(_id_of(body), refusal)
                return
        elif not (here := await self.ownership.owner(tenant, afresh=True) == self.ownership.node):
            await exchange.respond(NOT_HERE)
        if here:
            await locally()

    async def _place(self, exchange: Exchange, tenant: Tenant, caller: Caller, body: bytes) -> bool:
        """True when the request is to be served here. Otherwise the owner has served it."""
        deadline, afresh = time.monotonic() + PLACE_WITHIN, False
        while (owner := await self.ownership.owner(tenant, afresh=afresh)) != self.ownership.node:
            if await self._forward(exchange, owner, tenant, caller, body):
                return False
            if time.monotonic() > deadline:
                raise overloaded(
                    f"The replica that owns this session cannot be reached at {owner.url} (--advertise)"
                )
            await asyncio.sleep(BEAT / 4 if afresh else 0)
            afresh = True
        return True

    async def _forward(
        self, exchange: Exchange, owner: Node, tenant: Tenant, caller: Caller, body: bytes
    ) -> bool:
        """False when the request certainly did not run there."""
        scope = exchange.scope
        headers = {k: v for k, v in exchange.headers.items() if k not in _NOT_PASSED_ON and v.isascii()}
        if "authorization" not in caller.headers:
            headers.pop("authorization", None)
        headers[HOP] = self._seal(tenant.identity, owner, f"{exchange.method} {scope['path']}", body)
        url = URL(
            f"{owner.url}{scope['raw_path'].decode()}?{scope['query_string'].decode('latin-1')}", encoded=True
        )
        try:
            async with asyncio.timeout(None) as lifeline:
                self._hops[lifeline] = owner, tenant, exchange
                async with self.http.request(exchange.method, url, headers=headers, data=body) as response:
                    if response.status == NOT_HERE:
                        return False
                    await _pass_back(response, exchange)
                    return True
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return False
        except (aiohttp.ClientError, OSError):  # a timeout is the lifeline's
            text = (
                "The session's replica failed. The request's outcome is unknown, and it was not sent again."
            )
            raise RpcError(INTERNAL_ERROR, text) from None
        finally:
            del self._hops[lifeline]

    async def say_if_owned(self, exchange: Exchange, server: str, identity: str) -> None:
        await exchange.respond(204 if await self.ownership.owns(Tenant(server, identity)) else NOT_HERE)

    async def _holds(self, node: Node, tenant: Tenant) -> bool:
        path = "/mcp" if len(self._handlers) == 1 else f"/{tenant.server}/mcp"
        headers = {HOP: self._seal(tenant.identity, node, f"HEAD {path}", b"")}
        with suppress(aiohttp.ClientError, OSError):
            async with (
                asyncio.timeout(ANSWER_WITHIN),
                self.http.head(node.url + path, headers=headers) as response,
            ):
                return response.status == 204
        return False

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(BEAT)
            await self.ownership.beat()

    async def cut_dead_hops(self) -> None:
        """A paused replica keeps its connections open, and would hold their callers for ever."""
        while True:
            await asyncio.sleep(BEAT)
            doubted = list({hop[:2] for hop in self._hops.values() if hop[0] not in self.ownership.live})
            answers = await asyncio.gather(*[self._holds(node, tenant) for node, tenant in doubted])
            dead = {route for route, holds in zip(doubted, answers, strict=True) if not holds}
            for lifeline, hop in self._hops.items():
                if hop[:2] in dead and not lifeline.expired():
                    lifeline.reschedule(0)


def _id_of(body: bytes) -> messages.Id | None:
    try:
        return messages.decode(body).id
    except BadMessage as bad:
        return bad.id


async def _pass_back(response: aiohttp.ClientResponse, exchange: Exchange) -> None:
    if response.content_type != "text/event-stream":
        kept = {k: v for k, v in response.headers.items() if k.lower() not in _NOT_PASSED_BACK}
        await exchange.respond(response.status, await response.read(), encoded(kept))
        return
    unfinished: list[bytes] = []  # whole events only, so that an error can follow if the owner dies
    while chunk := await response.content.readany():
        unfinished.append(chunk)
        if b"".join(unfinished[-2:]).endswith(b"\n\n"):
            exchange.write(b"".join(unfinished))
            unfinished.clear()
            await exchange.written()
    await exchange.end()


def _own_url(settings: HttpSettings) -> str:
    host = settings.host
    if host in ("0.0.0.0", "::"):
        host = socket.gethostbyname(socket.gethostname())
    return str(URL.build(scheme="http", host=host, port=settings.port))


@asynccontextmanager
async def join(
    settings: HttpSettings, handlers: Mapping[str, Handler], secret: str | None
) -> AsyncIterator[Replicas]:
    if not secret or len(secret) < MIN_SECRET:
        raise SettingsError(
            f"--cluster needs one MCP_BRIDGE_SECRET of {MIN_SECRET} or more characters on all replicas"
        )
    node = Node(secrets.token_hex(8), (settings.advertise or _own_url(settings)).rstrip("/"))
    try:
        replicas = Replicas(node, settings.cluster or "", secret.encode(), handlers)
    except ValueError:
        raise SettingsError("--cluster takes a redis:// or rediss:// URL") from None
    await replicas.ownership.beat()
    chores = [asyncio.create_task(chore) for chore in (replicas.keep_up(), replicas.cut_dead_hops())]
    try:
        yield replicas
    finally:
        for chore in chores:
            chore.cancel()
        await replicas.ownership.leave()
        await replicas.http.close()
