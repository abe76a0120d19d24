"""The stdio front: one client, on our standard input and output."""

import asyncio
import os
import sys
from contextlib import suppress

from anyio import move_on_after

from adapters import messages, pipes
from adapters.background import Background
from adapters.lines import Lines
from adapters.link import Failure
from adapters.messages import INVALID_REQUEST, BadMessage, Id, Message, read
from bridge.front.conversation import Conversation
from bridge.front.handler import Handler
from bridge.front.old_clients import OldClients
from bridge.protocol import requests
from bridge.protocol.errors import RpcError, reply_to
from bridge.protocol.requests import BACKLOG_BYTES, Caller, Request

FLUSH_WAIT = 2.0
_CALLER = Caller()


class StdioFront:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._lines = Lines()
        self._work = Background()
        self._in_flight: dict[Id, asyncio.Task[None]] = {}
        self._old: Conversation | None = None
        self._held: list[Message] | None = None
        self._input_ended, self._output_ended = asyncio.Event(), asyncio.Event()
        self.server_gone = False

    async def run(self, drain_timeout: float) -> None:
        """Until input ends and its requests are answered, or nobody reads the output."""
        # From here on, a stray print cannot reach the client.
        stdout = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._output = await pipes.write_to(stdout, self.stop)
        stdin = os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False)
        stop_reading = await pipes.read_from(stdin, self._read, self._end_of_input)
        finishing = asyncio.create_task(self._finish(drain_timeout))
        try:
            await self._output_ended.wait()
        finally:
            finishing.cancel()
            stop_reading()
            await self._work.cancel()
            if self._old:
                await self._old.close()

    async def _finish(self, drain_timeout: float) -> None:
        await self._input_ended.wait()
        await asyncio.sleep(0)  # let the last requests begin
        self._handler.pool.listeners.close()
        with move_on_after(drain_timeout):
            await self._work.finish()
            if self._old:
                await self._old.work.finish()
        self._output.close()
        await asyncio.sleep(FLUSH_WAIT)
        self.stop()

    def stop(self) -> None:
        self._output_ended.set()

    def _end_of_input(self) -> None:
        self._read(b"\n")
        self._input_ended.set()

    def send(self, message: Message) -> None:
        if not self._output.is_closing():
            self._output.write(messages.encode(message) + b"\n")

    @property
    def backlogged(self) -> bool:
        return self._output.get_write_buffer_size() > BACKLOG_BYTES

    def _read(self, chunk: bytes) -> None:
        for line in self._lines.feed(chunk):
            try:
                if isinstance(line, BadMessage):
                    raise line
                self._received(messages.decode(line))
            except BadMessage as bad:
                self.send(
                    messages.error(None if bad.is_reply else bad.id, bad.code, f"Invalid request: {bad}")
                )

    def _received(self, message: Message) -> None:
        if message.method == "notifications/cancelled" and self._cancel(message):
            return
        if (self._old or message.method == "initialize") and not requests.is_modern(message):
            self._from_old_client(message)
        elif requests.awaits_reply(message):
            try:
                request = requests.parse(message, _CALLER, self, None)
                if request.id in self._in_flight:
                    raise RpcError(INVALID_REQUEST, "Invalid request: a request with this id is in flight")
            except RpcError as refusal:
                self.send(reply_to(message.id, refusal))
            else:
                self._in_flight[request.id] = self._work.spawn(self._serve(request))

    async def _serve(self, request: Request) -> None:
        outcome = await self._handler.handle(request)
        del self._in_flight[request.id]
        self.send(reply_to(request.id, outcome))

    def _cancel(self, message: Message) -> bool:
        id = read(message.params, "requestId", Id)
        task = None if id is None else self._in_flight.pop(id, None)
        return bool(task and task.cancel())

    def _from_old_client(self, message: Message) -> None:
        if not self._old:
            self._old = Conversation(OldClients(self._handler), _CALLER, self, self._old_session_gone)
            if self._handler.settings.legacy_clients == "allow":
                self._held = []
                self._work.spawn(self._make_way(self._old, list(self._in_flight.values())))
        if self._held is None:
            self._old.received(message)
        else:
            self._held.append(message)

    async def _make_way(self, old: Conversation, probes: list[asyncio.Task[None]]) -> None:
        """A client that probed with discovery first has a child that it will never use. Two may clash."""
        pool = self._handler.pool
        if probes:
            await asyncio.wait(probes, timeout=self._handler.settings.start_timeout)
        for probed in list(pool.occupants.values()):
            with suppress(Failure):
                await probed.opened()  # ending a slow first start would throw its download away
            if not (probed.has_state or probed.holds):
                pool.retire(probed, "the client went on with initialize")
        await pool.closed_so_far()
        held, self._held = self._held or [], None
        for message in held:
            old.received(message)

    def _old_session_gone(self) -> None:
        """An old client learns of a server's end as it would directly: its pipe closes."""
        self.server_gone = not self._input_ended.is_set() and not self._output_ended.is_set()
        self._input_ended.set()
