"""An old client whose requests and replies all travel on one stream: stdio, or HTTP+SSE."""

import asyncio
from collections.abc import Callable

from adapters.background import Background
from adapters.messages import INVALID_REQUEST, Message
from bridge.calls.relay import Cancelled, Relay
from bridge.front.old_clients import OldClients, new_session_id
from bridge.protocol.errors import Outcome, RpcError, reply_to
from bridge.protocol.requests import Caller, Channel


class Conversation:
    def __init__(
        self, old: OldClients, caller: Caller, channel: Channel, on_gone: Callable[[], object]
    ) -> None:
        self.id = new_session_id()
        self.caller = caller
        self.work = Background()
        self._old, self._channel, self._on_gone = old, channel, on_gone
        self._relay: Relay | None = None
        self._in_order = asyncio.Lock()  # what a client sends before `initialize` is answered waits for it

    def received(self, message: Message) -> None:
        self.work.spawn(self._serve(message))

    async def _serve(self, message: Message) -> None:
        async with self._in_order:
            if message.method == "initialize" and not self._relay:
                self._channel.send(reply_to(message.id, await self._initialize(message)))
                return
        if self._relay:
            self._relay.present(self.caller)
        if message.method is None or message.id is None:
            if self._relay:
                self._relay.tell(message)
            return
        outcome: Outcome = RpcError(INVALID_REQUEST, "Invalid request: send initialize first")
        if self._relay:
            outcome = await self._old.request(self._relay, message, self._channel)
        if not isinstance(outcome, Cancelled):
            self._channel.send(reply_to(message.id, outcome))

    async def _initialize(self, message: Message) -> Outcome:
        outcome = await self._old.initialize(self.caller, self.id, message)
        if relay := self._old.find(self.caller, self.id):
            self._relay, relay.standing, relay.on_gone = relay, self._channel, self._on_gone
        return outcome

    async def close(self) -> None:
        await self.work.cancel()
        if self._relay:
            self._old.close(self._relay)
