"""A session with a server over any link: the handshake, request ids, and who waits for what."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version as installed_version
from typing import Any, Protocol

import structlog
from msgspec import Raw

from adapters import messages
from adapters.link import Cause, Failure, Headers, Link
from adapters.messages import METHOD_NOT_FOUND, Fields, Id, Message, fields, read
from adapters.revisions import CAPABILITIES, CLIENT_INFO, LEGACY, MODERN, SERVER_INFO, VERSION

log = structlog.get_logger()

BRIDGE_INFO = {"name": "mcp-bridge", "version": installed_version("mcp-legacy-bridge")}


class Waiter(Protocol):
    def replied(self, reply: Message | Failure) -> None: ...


class Peer:
    """What the server says unasked. `origin` waits on the stream that carried it, if that shows."""

    connection: "Connection"

    def asked(self, message: Message, origin: Waiter | None) -> None:
        self.connection.send(messages.error(message.id, METHOD_NOT_FOUND, "Method not found"))

    def notified(self, message: Message, origin: Waiter | None) -> None:
        pass

    def unanswered(self, id: Id, failure: Failure) -> None:
        """The answer to this request of the server's did not reach it."""

    def ended(self, failure: Failure) -> None:
        pass


class Reply(asyncio.Future[Message | Failure]):
    def replied(self, reply: Message | Failure) -> None:
        if not self.done():
            self.set_result(reply)


@dataclass(frozen=True)
class Hello:
    """What a server said of itself: its `initialize` result or, once migrated, its discovery."""

    version: str
    result: Fields
    capabilities: dict[str, Any]
    info: Raw | None

    @classmethod
    def of(cls, version: str, result: Fields) -> "Hello":
        info = result.get("serverInfo") or (read(result, "_meta", Fields) or {}).get(SERVER_INFO)
        return cls(version, result, read(result, "capabilities", dict[str, Any]) or {}, info)

    @property
    def migrated(self) -> bool:
        return self.version == MODERN

    def offers(self, *path: str) -> bool:
        """Whether a capability is declared, such as `offers("resources", "subscribe")`."""
        found: Any = self.capabilities
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found is not None and found is not False


def introduction(capabilities: object, client: object = BRIDGE_INFO) -> Fields:
    return fields(protocolVersion=LEGACY[-1], capabilities=capabilities, clientInfo=client)


class Connection:
    link: Link
    hello: Hello
    envelope: dict[str, object] | None = None  # the `_meta` that a migrated server needs on each request

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._waiters: dict[Id, Waiter] = {}
        self.next_id = 1
        self.end: Failure | None = None
        self._linked = False

    async def open(self, links: Iterable[Link], introduction: Fields) -> None:
        """Shake hands over the first link that suits the server. Raises Failure; close in any case."""
        mismatches = []
        for self.link in links:
            self._linked = True
            try:
                await self.link.open(self)
                self.hello = await self._shake_hands(introduction)
            except Failure as failure:
                if failure.cause is not Cause.WRONG_TRANSPORT:
                    raise
                mismatches.append(str(failure))
                await self._unlink()
            else:
                return
        raise Failure(Cause.UNREACHED, "; ".join(mismatches))

    async def _shake_hands(self, introduction: Fields) -> Hello:
        # Always `initialize` first: some old servers die on anything else.
        reply = await self.call("initialize", introduction)
        if reply.result is None:
            return await self._discover(introduction, refusal=read(reply.error, "message", str))
        version = read(reply.result, "protocolVersion", str)
        if version not in LEGACY:
            raise Failure(Cause.UNREACHED, f"the server chose the unknown revision {version!r}")
        await self.link.begin(version, messages.notification("notifications/initialized"))
        return Hello.of(version, reply.result)

    async def _discover(self, introduction: Fields, refusal: str | None) -> Hello:
        meta = self.envelope = {
            VERSION: MODERN,
            CAPABILITIES: {},
            CLIENT_INFO: introduction.get("clientInfo", BRIDGE_INFO),
        }
        try:
            reply = await self.call("server/discover", fields(_meta=meta))
        except Failure:
            pass
        else:
            if reply.result and MODERN in (read(reply.result, "supportedVersions", list[str]) or ()):
                return Hello.of(MODERN, reply.result)
        raise Failure(Cause.UNREACHED, f"the server refused initialize: {refusal}")

    def request(
        self, method: str, params: Fields | None, waiter: Waiter, headers: Headers | None = None
    ) -> int:
        """Send a request. The waiter hears exactly once, and never before this returns."""
        id, self.next_id = self.next_id, self.next_id + 1
        self._waiters[id] = waiter
        if self.end:
            asyncio.get_running_loop().call_soon(self.failed, id, Failure(Cause.EXPIRED, str(self.end)))
        else:
            self.link.send(messages.request(id, method, params), headers)
        return id

    async def call(self, method: str, params: Fields | None = None) -> Message:
        reply = Reply()
        id = self.request(method, params, reply)
        try:
            outcome = await reply
        finally:
            self.forget(id)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    def send(self, message: Message) -> None:
        """Send a notification, or an answer to one of the server's requests."""
        if not self.end:
            self.link.send(message)

    def forget(self, id: Id) -> None:
        if self._waiters.pop(id, None):
            self.link.abandon(id)

    def received(self, message: Message, via: Id | None) -> None:
        if message.method is None:
            if message.id is None or not (waiter := self._waiters.pop(message.id, None)):
                return
            if message.result is None and message.error is None:
                waiter.replied(Failure(Cause.BROKEN, "the server's reply has neither result nor error"))
            else:
                waiter.replied(message)
            return
        origin = None if via is None else self._waiters.get(via)
        if via is not None and origin is None:
            origin = Reply()  # whoever waited has gone, but the message is still nobody else's
        if message.id is None:
            self._peer.notified(message, origin)
        elif message.method == "ping":
            self.send(messages.success(message.id, {}))
        else:
            self._peer.asked(message, origin)

    def failed(self, id: Id, failure: Failure) -> None:
        if waiter := self._waiters.pop(id, None):
            waiter.replied(failure)

    def undelivered(self, message: Message, failure: Failure) -> None:
        log.warning("a message did not reach the server", method=message.method, reason=str(failure))
        if message.id is not None:
            self._peer.unanswered(message.id, failure)

    def ended(self, failure: Failure) -> None:
        if self.end:
            return
        self.end = failure
        # After expiry each request in flight still learns from its own response whether it ran.
        if failure.cause is not Cause.EXPIRED:
            self._fail_all(failure)
        self._peer.ended(failure)

    def _fail_all(self, failure: Failure) -> None:
        for id in list(self._waiters):
            self.failed(id, failure)

    async def close(self) -> None:
        self.ended(Failure(Cause.BROKEN, "the bridge closed the session"))
        await self._unlink()
        self._fail_all(Failure(Cause.BROKEN, str(self.end)))

    async def _unlink(self) -> None:
        if self._linked:
            self._linked = False
            await self.link.close()
