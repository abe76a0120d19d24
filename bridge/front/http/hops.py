"""Requests between replicas. Each is signed, and carries the caller that the first replica admitted."""

import asyncio
import base64
import hashlib
import hmac
import time
from contextlib import suppress

import aiohttp
import msgspec
from yarl import URL

from adapters.messages import INVALID_REQUEST
from bridge.front.http.exchange import Exchange, encoded
from bridge.pool.leases import Node, Tenant
from bridge.protocol.errors import RpcError
from bridge.protocol.requests import Caller

HOP = "x-mcp-bridge-hop"
HOLDS = "/.replica/holds"
NOT_HERE = 421
HOP_LIFE = 60
ANSWER_WITHIN = 2.0
_PASSED_ON = ("mcp-", "content-type", "accept", "last-event-id")
_NOT_PASSED_BACK = ("connection", "content-length")


class Hop(msgspec.Struct, array_like=True):
    """One replica's word to another that this caller sent exactly this request."""

    caller: Caller
    to: str
    target: str
    body_digest: bytes
    expires: float


def _target(method: str, path: bytes, query: bytes = b"") -> str:
    return f"{method} {path.decode('latin-1')}?{query.decode('latin-1')}"


def _target_of(exchange: Exchange) -> str:
    return _target(exchange.method, exchange.scope["raw_path"], exchange.scope["query_string"])


def _forged() -> RpcError:
    text = "The hop is not valid: replicas need the same MCP_BRIDGE_SECRET, and clocks that agree"
    return RpcError(INVALID_REQUEST, text, status=403)


class Hops:
    def __init__(self, node: Node, secret: bytes) -> None:
        self._node, self._secret = node, secret
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=ANSWER_WITHIN),
            skip_auto_headers=["content-type", "accept-encoding"],
        )

    def _signature(self, payload: str) -> str:
        return hmac.digest(self._secret, payload.encode(), hashlib.sha256).hex()

    def _signed(self, caller: Caller, to: Node, target: str, body: bytes) -> dict[str, str]:
        hop = Hop(caller, to.id, target, hashlib.sha256(body).digest(), time.time() + HOP_LIFE)
        payload = base64.b64encode(msgspec.json.encode(hop)).decode()
        return {HOP: f"{payload}.{self._signature(payload)}"}

    async def receive(self, exchange: Exchange) -> tuple[Caller, bytes]:
        """The caller and body of another replica's request. Raises RpcError for anyone else's."""
        payload, _, signature = exchange.headers.get(HOP, "").partition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(payload).encode()):
            raise _forged()
        hop = msgspec.json.decode(base64.b64decode(payload), type=Hop)
        if hop.to != self._node.id:
            raise RpcError(INVALID_REQUEST, "That replica has been replaced", status=NOT_HERE)
        if hop.target != _target_of(exchange) or hop.expires < time.time():
            raise _forged()
        body = await exchange.body()
        if hop.body_digest != hashlib.sha256(body).digest():
            raise _forged()
        return hop.caller, body

    async def forward(self, exchange: Exchange, owner: Node, caller: Caller, body: bytes) -> bool:
        """False when it certainly did not run there. Raises ClientError or OSError if it may have."""
        target = _target_of(exchange)
        headers = {k: v for k, v in exchange.headers.items() if k.startswith(_PASSED_ON) and v.isascii()}
        headers |= self._signed(caller, owner, target, body)
        url = URL(owner.url + target.partition(" ")[2], encoded=True)
        try:
            response = await self._http.request(exchange.method, url, headers=headers, data=body)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return False
        async with response:
            if response.status != NOT_HERE:
                await _pass_back(response, exchange)
        return response.status != NOT_HERE

    async def holds(self, node: Node, tenant: Tenant) -> bool:
        """Whether that replica says, promptly, that it owns the tenant."""
        body = tenant.server.encode()
        headers = self._signed(Caller(tenant.identity), node, _target("POST", HOLDS.encode()), body)
        with suppress(aiohttp.ClientError, OSError):
            async with (
                asyncio.timeout(ANSWER_WITHIN),
                self._http.post(node.url + HOLDS, headers=headers, data=body) as response,
            ):
                return response.status == 204
        return False

    async def close(self) -> None:
        await self._http.close()


async def _pass_back(response: aiohttp.ClientResponse, exchange: Exchange) -> None:
    if response.content_type != "text/event-stream":
        kept = {k: v for k, v in response.headers.items() if k.lower() not in _NOT_PASSED_BACK}
        await exchange.respond(response.status, await response.read(), encoded(kept))
        return
    unsent = bytearray()
    async for chunk in response.content.iter_any():
        unsent += chunk
        # Whole events only, so that an error can follow if the owner dies.
        if (end := unsent.rfind(b"\n\n", -len(chunk) - 1)) >= 0:
            exchange.write(bytes(unsent[: end + 2]))
            del unsent[: end + 2]
            await exchange.written()
    await exchange.end()
