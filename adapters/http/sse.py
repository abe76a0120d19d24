"""The HTTP+SSE transport of 2024-11-05. The session lasts exactly as long as its one stream."""

from contextlib import suppress

from aiohttp import ClientResponse

from adapters.http import bodies
from adapters.http.client import Client
from adapters.http.posting import PostingLink
from adapters.link import Cause, Failure, Headers, Receiver
from adapters.messages import Id, Message


class SseLink(PostingLink):
    transport = "sse"

    def __init__(self, client: Client, headers: Headers, post_path: str | None) -> None:
        super().__init__(client, headers)
        self._post_path = post_path
        self._stream: ClientResponse | None = None
        self._begun = False

    async def open(self, receiver: Receiver) -> None:
        await super().open(receiver)
        stream = self._stream = await self._get()
        if not bodies.streams(stream):
            raise self._client.refusal(stream, Cause.WRONG_TRANSPORT)
        events = bodies.Events(stream)
        with suppress(*bodies.CUT):
            async for event in events:
                if event.event == "endpoint":
                    self._aim(stream, event.data.strip())
                    self._streams.spawn(self._listen(events))
                    return
        raise Failure(
            Cause.UNREACHED, f"the stream of {self._client.origin} ended before it named an endpoint"
        )

    def _aim(self, stream: ClientResponse, endpoint: str) -> None:
        if self._post_path:
            _, mark, query = endpoint.partition("?")
            endpoint = self._post_path + mark + query
        self._url = self._client.resolve(stream.url, endpoint, "wants messages sent to")

    async def _listen(self, events: bodies.Events) -> None:
        end = Failure(Cause.BROKEN, f"the event stream of {self._client.origin} ended")
        try:
            async for event in events:
                if event.event == "message" and event.data:
                    self._deliver(event.data.encode())
        except Failure as failure:
            end = failure
        except bodies.CUT:
            pass
        self._receiver.ended(end)

    async def begin(self, version: str, initialized: Message) -> None:
        await self._post(None, initialized)
        self._begun = True

    async def _read_response(self, id: Id | None, message: Message, response: ClientResponse) -> None:
        await bodies.whole(response)
        if response.status == 404 and self._begun:
            expiry = Failure(Cause.EXPIRED, "the server no longer knows the session")
            self._receiver.ended(expiry)
            raise expiry
        if response.status == 404:
            raise self._client.refusal(response, hint="; if a path prefix was lost, set --post-path")
        if response.status >= 300:
            raise self._client.refusal(response)

    async def close(self) -> None:
        await super().close()
        if self._stream:
            self._stream.close()
