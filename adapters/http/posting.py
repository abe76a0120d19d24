"""What both HTTP transports do alike: each message goes out as a POST of its own."""

import asyncio

from aiohttp import ClientResponse

from adapters import messages
from adapters.background import Background
from adapters.http.bodies import CUT, EVENT_STREAM
from adapters.http.client import Client
from adapters.link import Failure, Headers, Link
from adapters.messages import Id, Message

POST_HEADERS = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}


class PostingLink(Link):
    def __init__(self, client: Client, headers: Headers) -> None:
        self._client = client
        self._headers = dict(headers)
        self._url = client.url
        self._posts = Background()
        self._streams = Background()
        self._awaited: dict[Id, asyncio.Task[None]] = {}

    def use_headers(self, headers: Headers) -> None:
        self._headers.update(headers)

    def send(self, message: Message, headers: Headers | None = None) -> None:
        id = message.id if message.method else None
        task = self._posts.spawn(self._post_and_report(id, message, headers))
        if id is not None:
            self._awaited[id] = task

    def abandon(self, id: Id) -> None:
        if task := self._awaited.pop(id, None):
            task.cancel()

    async def _post_and_report(self, id: Id | None, message: Message, headers: Headers | None) -> None:
        try:
            await self._post(id, message, headers)
        except Failure as failure:
            if id is None:
                self._receiver.undelivered(message, failure)
            else:
                self._receiver.failed(id, failure)
        finally:
            if id is not None:
                self._awaited.pop(id, None)

    async def _post(self, id: Id | None, message: Message, headers: Headers | None = None) -> None:
        """`id` is None unless the message awaits a reply."""
        all_headers = {**self._headers, **POST_HEADERS, **(headers or {})}
        response = await self._client.request("POST", self._url, all_headers, messages.encode(message))
        try:
            await self._read_response(id, message, response)
        except CUT as error:
            raise self._client.failure(error) from None
        finally:
            response.release()

    async def _read_response(self, id: Id | None, message: Message, response: ClientResponse) -> None:
        raise NotImplementedError

    async def _get(self, headers: Headers | None = None) -> ClientResponse:
        return await self._client.request(
            "GET", self._url, {**self._headers, "accept": EVENT_STREAM, **(headers or {})}
        )

    async def close(self) -> None:
        await self._posts.cancel()
        await self._streams.cancel()
