"""The Streamable HTTP transport: 2025-03-26 to 2025-11-25, and 2026-07-28 for a migrated server."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import ClientResponse
from anyio import move_on_after

from adapters import messages
from adapters.http import bodies
from adapters.http.client import Client
from adapters.http.posting import PostingLink
from adapters.link import Cause, Failure, Headers
from adapters.messages import METHOD_NOT_FOUND, BadMessage, Id, Message, read
from adapters.revisions import routing_headers

SESSION = "mcp-session-id"
RESUME_ATTEMPTS = 3
MAX_RECONNECT_DELAY = 10.0
# How long the bridge waits for what a sound server does at once: send the headers of its GET
# stream, end a stream after the reply, answer a DELETE.
COURTESY = 1.0

_SESSION_GONE = re.compile(
    rb"(?i)session\W+(?:[\w-]+\W+){0,3}(?:not found|expired|invalid|unknown|terminated|does not exist)"
    rb"|(?:invalid|unknown|expired|no valid|no such|missing|find) (?:\w+ ){0,2}(?:mcp-)?session\b"
    rb"|server not initialized"
)
_PROBE = "is-this-session-alive"


@dataclass
class Position:
    """Where a stream stopped, and how long the server wants the bridge to wait before it resumes."""

    event_id: str = ""
    delay: float = 0.5

    @property
    def headers(self) -> Headers:
        return {"last-event-id": self.event_id} if self.event_id else {}


class StreamableLink(PostingLink):
    transport = "streamable-http"

    def __init__(self, client: Client, headers: Headers) -> None:
        super().__init__(client, headers)
        self.has_session = False
        self._version: str | None = None
        self._expired = False
        self._has_stream = self._wants_handshake_first = False

    def send(self, message: Message, headers: Headers | None = None) -> None:
        if self._version is None and message.method not in (None, "initialize"):
            headers = {**(headers or {}), **routing_headers(message)}  # no handshake: the server has migrated
        super().send(message, headers)

    async def begin(self, version: str, initialized: Message) -> None:
        self._version = self._headers["mcp-protocol-version"] = version
        # A question sent while no GET stream is open is lost, and some follow `initialized` at once.
        tried, confirmed = asyncio.Event(), asyncio.Event()
        self._streams.spawn(self._listen(tried, confirmed))
        with move_on_after(COURTESY):
            await tried.wait()
        tried.clear()
        await self._post(None, initialized)
        confirmed.set()
        if self._wants_handshake_first:
            with move_on_after(COURTESY):
                await tried.wait()

    async def _listen(self, tried: asyncio.Event, confirmed: asyncio.Event) -> None:
        """Hold the GET stream for as long as the server offers one."""
        position, failures = Position(), 0
        while True:
            failures += 1
            with suppress(Failure, *bodies.CUT):
                async with await self._get(position.headers) as response:
                    tried.set()
                    if bodies.streams(response):
                        failures = 0 if self.has_session else failures
                        self._has_stream = True
                        await self._read_events(response, None, position)
                    elif response.status != 405 and not confirmed.is_set():
                        self._wants_handshake_first = True
                        await confirmed.wait()
                        continue
                    elif response.status < 500 and response.status not in (401, 409, 429):
                        # A 404 from a server that never streamed means only that it has no such route.
                        if self._has_stream:
                            self._check_expiry(response.status, await bodies.whole(response))
                        return
            tried.set()
            if self._expired:
                return
            await asyncio.sleep(min(position.delay * 2 ** min(failures, 8), MAX_RECONNECT_DELAY))

    async def _read_response(self, id: Id | None, message: Message, response: ClientResponse) -> None:
        if message.method == "initialize" and response.status == 200:
            self._url = response.url
            if session := response.headers.get(SESSION):
                self._headers[SESSION] = session
                self.has_session = True
        if response.status >= 300:
            body = await bodies.whole(response)
            self._check_expiry(response.status, body)
            self._read_refusal(id, message, response, body)
        elif id is None or (response.status == 202 and self._has_stream):  # which will bring any reply
            return
        elif bodies.streams(response):
            await self._follow_stream(id, response)
        elif not (response.content_type.endswith("json") and self._pass_on(await bodies.whole(response), id)):
            raise self._client.refusal(response, hint=", which holds no reply")

    def _read_refusal(self, id: Id | None, message: Message, response: ClientResponse, body: bytes) -> None:
        status, error = response.status, None
        with suppress(BadMessage, IndexError):
            error = messages.decode_leniently(body)[0].error
        from_mcp = error and (status == 400 or read(error, "code", int) == METHOD_NOT_FOUND)
        if message.method == "initialize" and status in (400, 404, 405) and not from_mcp:
            raise self._client.refusal(response, Cause.WRONG_TRANSPORT)
        if id is None or status in (401, 403) or read(error, "code", int) is None:
            raise self._client.refusal(response)
        self._receiver.received(Message("2.0", id, error=error), id)

    async def _follow_stream(self, id: Id, response: ClientResponse) -> None:
        position = Position()
        if await self._read_events(response, id, position):
            return
        attempts = 0
        while position.event_id and attempts < RESUME_ATTEMPTS and not self._expired:
            await asyncio.sleep(position.delay)
            before = position.event_id
            with suppress(Failure):
                async with await self._get(position.headers) as resumed:
                    if bodies.streams(resumed) and await self._read_events(resumed, id, position):
                        return
            attempts = attempts + 1 if position.event_id == before else 0
        raise Failure(Cause.BROKEN, f"the stream from {self._client.origin} ended before the reply")

    async def _read_events(self, response: ClientResponse, id: Id | None, position: Position) -> bool:
        """Pass on a stream's messages. True when the reply to `id` was among them."""
        replied = False
        with suppress(*bodies.CUT):
            async for event in bodies.Events(response):
                position.event_id = event.id or position.event_id
                if event.retry is not None:
                    position.delay = event.retry / 1000
                if event.data and event.event == "message" and self._pass_on(event.data.encode(), id):
                    replied = True
                    # Read on to the end, so that the connection can be used again.
                    if not response.content.is_eof():
                        asyncio.get_running_loop().call_later(COURTESY, response.release)
        return replied

    def _pass_on(self, data: bytes, id: Id | None) -> bool:
        """True when this was the reply to `id`."""
        try:
            batch = messages.decode_leniently(data)
        except BadMessage as bad:
            self._undeliverable(bad, data)
            return False
        replied = False
        for message in batch:
            if message.method is None and id is not None and (message.id == id or message.error):
                message.id, replied = id, True
                self._awaited.pop(id, None)
                if message.error and self.has_session and _SESSION_GONE.search(data[:1000]):
                    self._suspect_expiry(id)
            self._receiver.received(message, id)
        return replied

    def _suspect_expiry(self, id: Id) -> None:
        """An error inside a 200 may be about a tool's own sessions. A ping's cannot be."""
        if id == _PROBE:
            raise self._expire()
        self.send(messages.request(_PROBE, "ping"))

    def _check_expiry(self, status: int, body: bytes) -> None:
        named = status in (400, 401, 410, 503) and _SESSION_GONE.search(body[:1000])
        if self.has_session and (status == 404 or named):
            raise self._expire()

    def _expire(self) -> Failure:
        self._expired = True
        expiry = Failure(Cause.EXPIRED, "the server no longer knows the session")
        self._receiver.ended(expiry)
        return expiry

    async def close(self) -> None:
        if self._expired:
            await self._posts.finish(COURTESY)
        await super().close()
        if self.has_session and not self._expired and not self._dies_of_delete():
            with move_on_after(COURTESY), suppress(Failure):
                (await self._client.request("DELETE", self._url, self._headers)).release()

    def _dies_of_delete(self) -> bool:
        """After one DELETE, Python SDK 1.8 and 1.9 answer every client with 500. This is how they look."""
        return self._version == "2025-03-26" and bool(re.fullmatch("[0-9a-f]{32}", self._headers[SESSION]))
