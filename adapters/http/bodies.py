"""Response bodies, whole or as server-sent events, within the size limit."""

import codecs

import aiohttp
from aiohttp import ClientResponse
from httpx_sse import ServerSentEvent
from httpx_sse._decoders import SSEDecoder, SSELineDecoder

from adapters.link import Cause, Failure
from adapters.messages import MAX_BYTES, BadMessage

EVENT_STREAM = "text/event-stream"
# What a body raises when it is cut short.
CUT = (aiohttp.ClientError, OSError)


def _too_large() -> Failure:
    return Failure(Cause.BROKEN, f"the server's reply is unusable: {BadMessage.too_large()}")


def streams(response: ClientResponse) -> bool:
    return response.status == 200 and response.content_type == EVENT_STREAM


async def whole(response: ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BYTES:
            raise _too_large()
    return b"".join(chunks)


class Events:
    """The events of a stream. `httpx_sse.EventSource` needs an httpx response, so its decoders are used."""

    def __init__(self, response: ClientResponse) -> None:
        self._content = response.content
        self._text = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._lines, self._events = SSELineDecoder(), SSEDecoder()
        self._ready: list[ServerSentEvent] = []
        self._unfinished = 0

    def __aiter__(self) -> "Events":
        return self

    async def __anext__(self) -> ServerSentEvent:
        while not self._ready:
            chunk = await self._content.readany()
            lines = self._lines.decode(self._text.decode(chunk)) if chunk else self._lines.flush()
            self._ready = [event for line in lines if (event := self._events.decode(line))][::-1]
            # An empty line ends an event, or a keep-alive comment.
            self._unfinished = 0 if "" in lines else self._unfinished + len(chunk)
            if self._unfinished > MAX_BYTES or any(len(event.data) > MAX_BYTES for event in self._ready):
                raise _too_large()
            if not (chunk or self._ready):
                raise StopAsyncIteration
        return self._ready.pop()
