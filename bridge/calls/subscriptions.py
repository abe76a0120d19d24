"""The resources that a session is subscribed to."""

import asyncio

from anyio import move_on_after

from adapters.connection import Connection
from adapters.link import Failure
from adapters.messages import fields

WAIT = 5.0


class Subscriptions:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.accepted: set[str] = set()
        self._in_order = asyncio.Lock()

    async def set_to(self, uris: set[str]) -> None:
        # The Python SDK declares `subscribe: false` even for a server that handles it, so just try.
        if self._connection.hello.offers("resources"):
            async with self._in_order:
                with move_on_after(WAIT):
                    await asyncio.gather(*[self._change(uri, uri in uris) for uri in uris ^ self.accepted])

    async def _change(self, uri: str, wanted: bool) -> None:
        self.accepted.discard(uri)
        method = "resources/subscribe" if wanted else "resources/unsubscribe"
        try:
            reply = await self._connection.call(method, fields(uri=uri))
        except Failure:
            return
        if wanted and reply.result is not None:
            self.accepted.add(uri)
