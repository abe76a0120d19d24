"""The load generator's connections. They share the cores with what they time, so they do very little."""

import asyncio
from urllib.parse import urlsplit

import httptools
from msgspec.json import decode, encode

from adapters.lines import Lines
from tests.support.clients import accept


class WrongReply(Exception):
    """What came back is not what the request should get."""


class Response(asyncio.Protocol):
    """One HTTP connection, and its latest response. `on_message` is told of each message of a stream."""

    def __init__(self):
        self._parser = httptools.HttpResponseParser(self)
        self.complete = self.on_message = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        if self.complete and not self.complete.done():
            self.complete.set_exception(WrongReply("the connection closed before the response was complete"))

    def start(self, request):
        self.status, self.headers, self.body, self.messages = None, {}, [], []
        self.complete = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self.complete

    def on_header(self, name, value):
        self.headers[name.lower()] = value

    def on_headers_complete(self):
        self.status = self._parser.get_status_code()
        self._events = Lines() if b"event-stream" in self.headers.get(b"content-type", b"") else None

    def on_body(self, piece):
        if not self._events:
            self.body.append(piece)
            return
        for line in self._events.feed(piece):
            if line.startswith(b"data:") and line[7:]:  # an event with no data only marks a position
                self.messages.append(decode(line[5:]))
                if self.on_message:
                    self.on_message(self.messages[-1])

    def on_message_complete(self):
        if self.body and b"json" in self.headers.get(b"content-type", b""):
            self.messages.append(decode(b"".join(self.body)))
        if not self._parser.should_keep_alive():
            self.transport.close()
        if not self.complete.done():
            self.complete.set_result(None)


class HttpWire:
    """A keep-alive connection that carries one request at a time."""

    def __init__(self, url):
        self._url = urlsplit(url)
        self._head = (
            f"POST {self._url.path} HTTP/1.1\r\nhost: {self._url.netloc}\r\n"
            "content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
        ).encode()
        self.response = None

    async def connect(self):
        if not self.response or self.response.transport.is_closing():
            loop = asyncio.get_running_loop()
            _, self.response = await loop.create_connection(Response, self._url.hostname, self._url.port)

    def request(self, message, headers):
        body = encode(message)
        return b"%b%bcontent-length: %d\r\n\r\n%b" % (self._head, headers, len(body), body)

    def post(self, message, headers):
        """The future of the response's end. The wire must be connected."""
        return self.response.start(self.request(message, headers))

    async def exchange(self, message, headers):
        """The reply, or None for a notification."""
        await self.connect()
        await self.post(message, headers)
        if self.response.status not in (200, 202):
            raise WrongReply(f"HTTP {self.response.status}: {b''.join(self.response.body)[:200]}")
        return next(reversed(self.response.messages), None)

    def close(self):
        if self.response:
            if self.response.complete:
                self.response.complete.cancel()
            self.response.transport.abort()


class StdioWire(asyncio.Protocol):
    """A process's pipes, shared by any number of callers. It answers a legacy question with its own text."""

    @classmethod
    async def to(cls, process):
        self, loop = cls(), asyncio.get_running_loop()
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        self._output, _ = await loop.connect_read_pipe(lambda: self, process.stdout)
        return self

    def __init__(self):
        self._lines, self._waiting = Lines(), {}

    def data_received(self, data):
        for message in map(decode, self._lines.feed(data)):
            if "method" not in message:
                if not (reply := self._waiting.pop(message["id"])).done():
                    reply.set_result(message)
            elif "id" in message:
                answer = accept(message["params"]["message"])
                self._write({"jsonrpc": "2.0", "id": message["id"], "result": answer})

    def connection_lost(self, error):
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_exception(WrongReply("the process closed its output"))

    def _write(self, message):
        self._input.write(encode(message) + b"\n")

    async def exchange(self, message, headers):
        self._write(message)
        if "id" not in message:
            return None
        reply = self._waiting[message["id"]] = asyncio.get_running_loop().create_future()
        return await reply

    def close(self):
        self._input.abort()
        self._output.close()
