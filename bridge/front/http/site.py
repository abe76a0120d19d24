"""One server's endpoints: /mcp for clients of both eras, and /sse with /messages for the oldest."""

import asyncio
from urllib.parse import parse_qs

from adapters import messages
from adapters.messages import INVALID_REQUEST, BadMessage, Message
from adapters.revisions import LEGACY
from bridge.calls.relay import Relay
from bridge.front.conversation import Conversation
from bridge.front.handler import Handler
from bridge.front.http.exchange import Exchange
from bridge.front.old_clients import OldClients, new_session_id
from bridge.protocol import requests
from bridge.protocol.errors import Outcome, RpcError
from bridge.protocol.requests import Caller

SESSION = "mcp-session-id"


def not_allowed(allowed: str) -> RpcError:
    return RpcError(INVALID_REQUEST, f"Use {allowed} here", status=405, headers={"allow": allowed})


def _no_session() -> RpcError:
    return RpcError(INVALID_REQUEST, "Session not found: send initialize again", status=404)


def _decode(exchange: Exchange, body: bytes) -> Message:
    # A page can send other types without asking first.
    if body and "json" not in exchange.headers.get("content-type", "").partition(";")[0].lower():
        raise RpcError(
            INVALID_REQUEST, "Invalid request: the Content-Type must be application/json", status=415
        )
    return messages.decode(body)


class Site:
    def __init__(self, handler: Handler, public_path: str) -> None:
        self.handler = handler
        self._public_path = public_path
        self._old = OldClients(handler)
        self._conversations: dict[str, Conversation] = {}

    async def serve(self, endpoint: str, exchange: Exchange, caller: Caller, body: bytes) -> None:
        try:
            if exchange.method == "POST" and endpoint == "mcp":
                await self._post(exchange, caller, _decode(exchange, body))
            elif endpoint == "mcp":
                await self._session_method(exchange, caller)
            elif exchange.method == "GET" and endpoint == "sse":
                await self._sse(exchange, caller)
            elif exchange.method == "POST" and endpoint == "messages":
                await self._sse_message(exchange, caller, _decode(exchange, body))
            else:
                raise not_allowed("GET" if endpoint == "sse" else "POST")
        except BadMessage as bad:
            await exchange.reply(bad.id, RpcError(bad.code, f"Invalid request: {bad}"))

    async def _post(self, exchange: Exchange, caller: Caller, message: Message) -> None:
        outcome: Outcome
        try:
            if (SESSION in exchange.headers or message.method == "initialize") and not requests.is_modern(
                message
            ):
                await self._old_post(exchange, caller, message)
                return
            if not requests.awaits_reply(message):
                await exchange.respond(202)
                return
            request = requests.parse(message, caller, exchange, exchange.headers)
        except RpcError as refusal:
            outcome = refusal
        else:
            outcome = await exchange.attend(self.handler.handle(request))
        await exchange.reply(message.id, outcome)

    def _relay_of(self, exchange: Exchange, caller: Caller) -> Relay:
        self._old.check_allowed()
        if not (relay := self._old.find(caller, exchange.headers[SESSION])):
            raise _no_session()
        if exchange.headers.get("mcp-protocol-version", LEGACY[0]) not in LEGACY:
            raise RpcError(
                INVALID_REQUEST, "Invalid request: a session does not speak this MCP-Protocol-Version"
            )
        return relay

    async def _old_post(self, exchange: Exchange, caller: Caller, message: Message) -> None:
        if message.method == "initialize":
            id = new_session_id()
            # No keep-alive, because the session's id goes in the headers.
            outcome = await exchange.attend(self._old.initialize(caller, id, message), keep_alive=False)
            if not isinstance(outcome, RpcError):
                exchange.extra_headers.append((SESSION.encode(), id.encode()))
            await exchange.reply(message.id, outcome)
            return
        relay = self._relay_of(exchange, caller)
        if message.method is None or message.id is None:
            relay.tell(message)
            await exchange.respond(202)
        else:
            await exchange.reply(
                message.id, await exchange.attend(self._old.request(relay, message, exchange))
            )

    async def _session_method(self, exchange: Exchange, caller: Caller) -> None:
        if SESSION not in exchange.headers or exchange.method not in ("GET", "DELETE"):
            raise not_allowed("POST")
        relay = self._relay_of(exchange, caller)
        if exchange.method == "DELETE":
            self._old.close(relay)
            await exchange.respond(200)
            return
        relay.on_gone()  # an earlier stream gives way: the client may have lost it without our noticing
        over = asyncio.Event()
        relay.standing, relay.on_gone = exchange, over.set
        exchange.write(b": open\n\n")
        relay.flush()
        try:
            await exchange.attend(over.wait())
        finally:
            if relay.standing is exchange:
                relay.standing = None
        await exchange.end()

    async def _sse(self, exchange: Exchange, caller: Caller) -> None:
        self._old.check_allowed()
        over = asyncio.Event()
        conversation = Conversation(self._old, caller, exchange, over.set)
        self._conversations[conversation.id] = conversation
        exchange.write(
            f"event: endpoint\ndata: {self._public_path}/messages?session_id={conversation.id}\n\n".encode()
        )
        try:
            await exchange.attend(over.wait())
            await conversation.work.finish(1)  # requests in flight still get their errors
        finally:
            del self._conversations[conversation.id]
            await conversation.close()
        await exchange.end()

    async def _sse_message(self, exchange: Exchange, caller: Caller, message: Message) -> None:
        id = parse_qs(exchange.scope["query_string"].decode("latin-1")).get("session_id", [""])[0]
        conversation = self._conversations.get(id)
        if not conversation or conversation.caller.owner != caller.owner:
            raise _no_session()
        conversation.caller = caller
        conversation.received(message)
        await exchange.respond(202)
