"""Response bodies, whole or as server-sent events, within the size limit."""

from collections.abc import AsyncGenerator, AsyncIterator

import aiohttp
import httpx
from aiohttp import ClientResponse
from httpx_sse import EventSource, ServerSentEvent

from adapters.link import Cause, Failure
from adapters.messages import MAX_BYTES, BadMessage

EVENT_STREAM = "text/event-stream"
_EVENT_HEADERS = httpx.Headers({"content-type": EVENT_STREAM})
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


async def events(response: ClientResponse) -> AsyncGenerator[ServerSentEvent, None]:
    unfinished = 0

    async def chunks() -> AsyncIterator[bytes]:
        nonlocal unfinished
        while chunk := await response.content.readany():
            # Keep-alive comments add up to no event, however long they go on.
            if unfinished or not (chunk.startswith(b":") and chunk.endswith(b"\n")):
                unfinished += len(chunk)
            if unfinished > MAX_BYTES:
                raise _too_large()
            yield chunk

    source = httpx.Response(200, headers=_EVENT_HEADERS, content=chunks())
    async for event in EventSource(source).aiter_sse():
        unfinished = 0
        yield event
