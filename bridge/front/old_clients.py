"""Clients that open with `initialize`. Each gets a session of its own, whichever front it came by."""

import asyncio
import secrets
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from adapters.link import Failure
from adapters.messages import INVALID_PARAMS, Fields, Message, read
from adapters.revisions import MODERN
from bridge.calls.occupant import Key, Occupant
from bridge.calls.relay import Relay
from bridge.front.handler import Handler
from bridge.pool.sessions import OLD_CLIENT
from bridge.protocol.errors import UNSUPPORTED_VERSION, Outcome, RpcError
from bridge.protocol.requests import MAX_NAME, Caller, Channel


def new_session_id() -> str:
    return secrets.token_urlsafe(24)


def _turned_away(reason: str, requested: str) -> RpcError:
    data = {"supported": [MODERN], "requested": requested}
    return RpcError(UNSUPPORTED_VERSION, f"{reason} Use a client that speaks MCP {MODERN}.", data)


class OldClients:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._pool = handler.pool

    def check_allowed(self, requested: str = "") -> None:
        if self._handler.settings.legacy_clients == "deny":
            raise _turned_away("This server does not accept the initialize handshake.", requested)

    def find(self, caller: Caller, session_id: str) -> Relay | None:
        relay = self._pool.occupants.get(Key(caller.identity, caller.variant, OLD_CLIENT + session_id))
        if not (isinstance(relay, Relay) and relay.is_open):
            return None
        relay.present(caller)
        return relay

    def initialize(self, caller: Caller, session_id: str, message: Message) -> Coroutine[Any, Any, Outcome]:
        params = message.params or {}
        client = read(read(params, "clientInfo", Fields), "name", str) or ""
        requested = (read(params, "protocolVersion", str) or "")[:MAX_NAME]
        work = self._initialize(caller, session_id, params, requested)
        return self._handler.admission.run(
            work, caller.identity, client[:MAX_NAME], requested, "initialize", None, False, {}
        )

    async def _initialize(self, caller: Caller, session_id: str, params: Fields, requested: str) -> Outcome:
        self.check_allowed(requested)
        if not requested:
            raise RpcError(INVALID_PARAMS, "Invalid params: protocolVersion is missing")
        key = Key(caller.identity, caller.variant, OLD_CLIENT + session_id)

        def create() -> tuple[Relay, Fields]:
            relay = Relay(self._handler.server, key, caller, params)
            return relay, relay.introduction

        relay = await self._pool.admit(key, create)
        try:
            await self._pool.hold(relay)
        except asyncio.CancelledError:
            relay.background.spawn(self._close_unclaimed(relay))
            raise
        relay.release()
        if relay.connection.hello.migrated:
            self._pool.retire(relay, "the server has migrated")
            raise _turned_away("The server has migrated, and refuses the initialize handshake.", requested)
        return relay.connection.hello.result

    async def _close_unclaimed(self, relay: Occupant) -> None:
        """Nobody will learn its id. Its start may finish, so that a download is not thrown away."""
        with suppress(Failure):
            await relay.opened()
            self._pool.retire(relay, "the client left before initialize was answered")

    def request(self, relay: Relay, message: Message, channel: Channel) -> Coroutine[Any, Any, Outcome]:
        return self._handler.admission.run(
            relay.request(message, channel),
            relay.key.identity,
            relay.client[:MAX_NAME],
            relay.connection.hello.version,
            message.method or "",
            read(message.params, "name", str),
            False,
            read(message.params, "_meta", Fields) or {},
        )

    def close(self, relay: Relay) -> None:
        self._pool.retire(relay, "the client ended the session")
