"""Two things that uvicorn's HTTP connection lacks."""

import asyncio
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from adapters.pipes import Gathering

MAX_HEAD = 64 * 1024


class HttpConnection(HttpToolsProtocol):
    """It writes a response's head and body in one system call, and limits the size of a request's head."""

    _head_size = 0
    _head_of: object = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, Gathering(transport))

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        # A request has a scope from its first byte, and a cycle once its head is complete.
        if self.cycle is None or self.cycle.scope is not self.scope:
            self._head_size = len(data) + (self._head_size if self._head_of is self.scope else 0)
            self._head_of = self.scope
            if self._head_size > MAX_HEAD and not self.transport.is_closing():
                self.send_400_response(f"The request's headers are over the limit of {MAX_HEAD >> 10} KiB.")
