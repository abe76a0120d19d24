"""One HTTP request and its response. A quick call costs no task or stream of its own."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, TypeVar

from adapters import messages
from adapters.messages import INVALID_REQUEST, MAX_BYTES, BadMessage, Id, Message
from bridge.protocol.errors import Outcome, RpcError, reply_to
from bridge.protocol.requests import BACKLOG_BYTES

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Header = tuple[bytes, bytes]
T = TypeVar("T")

JSON = (b"content-type", b"application/json")
STREAM = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)
# Most calls end sooner, and never pay for a task that watches the connection.
WATCH_AFTER = 0.05


class Gone(Exception):
    """The caller has closed the connection."""


def encoded(headers: Mapping[str, str]) -> list[Header]:
    return [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()]


Waiting = dict["Exchange", tuple[asyncio.Task[Any], bool]]


class Vigil:
    """Has the connections of slow calls watched. Calls that begin close together share one timer."""

    def __init__(self, keep_alive: float) -> None:
        self.keep_alive = keep_alive
        self._newest: Waiting | None = None

    def join(self) -> Waiting:
        if self._newest is None:
            self._newest, loop = {}, asyncio.get_running_loop()
            loop.call_later(WATCH_AFTER / 2, setattr, self, "_newest", None)
            loop.call_later(WATCH_AFTER, self._watch, self._newest)
        return self._newest

    @staticmethod
    def _watch(waiting: Waiting) -> None:
        for exchange, how in waiting.items():
            exchange.start_watching(*how)


class Exchange:
    """It is also the caller's channel: the first message that is sent makes the response a stream."""

    def __init__(self, scope: Event, receive: Receive, send: Send, vigil: Vigil) -> None:
        self.scope = scope
        self.method: str = scope["method"]
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        if len(self.headers) != len(scope["headers"]):
            self._join_repeated_headers()
        self.extra_headers: list[Header] = []
        self._receive, self._send, self._vigil = receive, send, vigil
        self._watcher: asyncio.Task[None] | None = None
        self._writer: asyncio.Task[None] | None = None
        self._frames: deque[bytes] | None = None
        self._queued = 0
        self._gone = False

    def _join_repeated_headers(self) -> None:
        """So that a gateway that read the first and a bridge that read the last cannot disagree."""
        self.headers = {}
        for raw_name, raw_value in self.scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value

    async def body(self) -> bytes:
        chunks, size = [], int(self.headers.get("content-length", 0))
        received = 0
        while max(size, received) <= MAX_BYTES:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise Gone
            chunks.append(event["body"])
            received += len(event["body"])
            if not event["more_body"] and received <= MAX_BYTES:
                return b"".join(chunks)
        raise RpcError(INVALID_REQUEST, f"Invalid request: {BadMessage.too_large()}", status=413)

    async def attend(self, work: Coroutine[Any, Any, T], *, keep_alive: bool = True) -> T:
        """Await the work for as long as the caller stays. If it leaves, cancel the work and raise Gone."""
        task = asyncio.current_task()
        assert task
        waiting = self._vigil.join()
        waiting[self] = task, keep_alive
        try:
            return await work
        except asyncio.CancelledError:
            if self._gone and not task.uncancel():
                raise Gone from None
            raise
        finally:
            del waiting[self]
            if self._watcher:
                self._watcher.cancel()

    def start_watching(self, task: asyncio.Task[Any], keep_alive: bool) -> None:
        self._watcher = asyncio.create_task(self._watch(task, keep_alive))

    async def _watch(self, task: asyncio.Task[Any], keep_alive: bool) -> None:
        while not self._gone:
            try:
                async with asyncio.timeout(self._vigil.keep_alive if keep_alive else None):
                    self._gone = (await self._receive())["type"] == "http.disconnect"
            except TimeoutError:
                if not self._queued:
                    self.write(b": keep-alive\n\n")
        task.cancel()

    def send(self, message: Message) -> None:
        self.write(b"event: message\ndata: %b\n\n" % messages.encode(message))

    @property
    def backlogged(self) -> bool:
        return self._queued > BACKLOG_BYTES

    def write(self, frame: bytes) -> None:
        starts = self._frames is None
        frames = self._frames = self._frames or deque()
        frames.append(frame)
        self._queued += len(frame)
        if starts or not self._writer:
            self._writer = asyncio.create_task(self._write(starts))

    async def _write(self, starts: bool) -> None:
        if starts:
            await self._start(200, STREAM)
        while self._frames:
            data, self._frames = b"".join(self._frames), deque()
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
            self._queued -= len(data)
        self._writer = None

    def _start(self, status: int, headers: Iterable[Header]) -> Awaitable[None]:
        return self._send(
            {"type": "http.response.start", "status": status, "headers": [*headers, *self.extra_headers]}
        )

    async def written(self) -> None:
        while self._writer:
            await asyncio.shield(self._writer)

    async def end(self) -> None:
        await self.written()
        await self._send({"type": "http.response.body"})

    async def respond(self, status: int, body: bytes = b"", headers: Iterable[Header] = ()) -> None:
        await self._start(status, [(b"content-length", b"%d" % len(body)), *headers])
        await self._send({"type": "http.response.body", "body": body})

    async def reply(self, id: Id | None, outcome: Outcome) -> None:
        message = reply_to(id, outcome)
        if self._frames is not None:
            self.send(message)
            await self.end()
        elif isinstance(outcome, RpcError):
            await self.respond(outcome.status, messages.encode(message), [JSON, *encoded(outcome.headers)])
        else:
            await self.respond(200, messages.encode(message), [JSON])
