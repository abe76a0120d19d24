"""A legacy server's three transports, at the least cost in CPU. A subclass of `Session` brings the tools."""

import asyncio
import itertools
import os
import secrets
import sys

import httptools
import uvloop
from msgspec.json import decode, encode

FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n%b\r\n"
EMPTY = b"HTTP/1.1 %b\r\ncontent-length: 0\r\n\r\n"


class Request:
    """A client's request, and the way back to it."""

    __slots__ = ("id", "params", "write")

    def __init__(self, message, write):
        self.id, self.params, self.write = message["id"], message.get("params") or {}, write

    def reply(self, result):
        self.write({"jsonrpc": "2.0", "id": self.id, "result": result}, last=True)

    def refuse(self, code, text):
        self.write({"jsonrpc": "2.0", "id": self.id, "error": {"code": code, "message": text}}, last=True)

    def say(self, text):
        self.reply({"content": [{"type": "text", "text": text}]})

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})


class Session:
    """Each method `tool_NAME(request, **arguments)` is a tool. `write` is the session's standing stream."""

    def __init__(self, write):
        self.id = secrets.token_hex(8)
        self.write = write
        self._question_ids = itertools.count()
        self._questions = {}

    def tools(self):
        names = [name.removeprefix("tool_") for name in dir(self) if name.startswith("tool_")]
        return [{"name": name, "inputSchema": {"type": "object"}} for name in names]

    def ask(self, request, message, answered):
        """`answered` gets the name that was given, or None."""
        id = next(self._question_ids)
        self._questions[id] = answered
        params = {"message": message, "requestedSchema": FORM}
        request.write({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params})

    def answered(self, message):
        self._questions.pop(message["id"])(message.get("result", {}).get("content", {}).get("name"))

    def cancelled(self, id):
        pass

    def receive(self, message, write):
        method = message.get("method")
        if method is None:
            self.answered(message)
        elif "id" in message:
            self._serve(method, Request(message, write))
        elif method == "notifications/cancelled":
            self.cancelled(message["params"]["requestId"])

    def _serve(self, method, request):
        params = request.params
        if method == "tools/call":
            getattr(self, f"tool_{params['name']}")(request, **params.get("arguments") or {})
        elif method == "tools/list":
            request.reply({"tools": self.tools()})
        elif method == "initialize":
            hello = {
                "protocolVersion": min(params["protocolVersion"], "2025-11-25"),
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": type(self).__name__, "version": "1"},
            }
            request.reply(hello)
        elif method == "ping":
            request.reply({})
        else:
            request.refuse(-32601, "Method not found")


async def _serve_stdio(new_session):
    loop, ended, unread, unsent = asyncio.get_running_loop(), asyncio.Event(), bytearray(), []

    def flush():
        sys.stdout.buffer.write(b"".join(unsent))
        sys.stdout.buffer.flush()
        unsent.clear()

    def write(message, last=False):
        if not unsent:
            loop.call_soon(flush)
        unsent.extend((encode(message), b"\n"))

    def read():
        if not (chunk := os.read(0, 65536)):
            ended.set()
        unread.extend(chunk)
        *lines, unread[:] = unread.split(b"\n")
        for line in lines:
            session.receive(decode(line), write)

    session = new_session(write)
    loop.add_reader(0, read)
    await ended.wait()


class _Connection(asyncio.Protocol):
    """Streamable HTTP at /mcp, which replies on a stream as the SDKs do, and HTTP+SSE at /sse."""

    def __init__(self, new_session, sessions):
        self._new_session, self._sessions = new_session, sessions
        self._parser = httptools.HttpRequestParser(self)
        self._head = b""
        self._owned = None  # the HTTP+SSE session that ends with this connection

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._sessions.pop(self._owned, None)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._url = self._body = self._session_id = b""

    def on_url(self, url):
        self._url += url

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self._session_id = value

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        path, _, query = self._url.partition(b"?")
        route = self._parser.get_method(), path
        message = decode(self._body) if self._body else {}
        if route == (b"GET", b"/sse"):
            self._owned = self._open(self._write)
            self._send(STREAM % b"" + _chunk(b"event: endpoint\ndata: /messages?%b\n\n" % self._owned))
        elif path == b"/sse":
            self._send(EMPTY % b"405 Method Not Allowed")
        elif route == (b"POST", b"/mcp") and message.get("method") == "initialize":
            id = self._open(lambda message: None)
            self._head = STREAM % b"mcp-session-id: %b\r\n" % id
            self._sessions[id].receive(message, self._write_own)
        elif session := self._sessions.get(query or self._session_id):
            self._serve(session, route, message)
        else:
            self._send(EMPTY % b"404 Not Found")

    def _serve(self, session, route, message):
        if route == (b"GET", b"/mcp"):
            session.write = self._write
            self._send(STREAM % b"")
        elif route == (b"DELETE", b"/mcp"):
            del self._sessions[self._session_id]
            self._send(EMPTY % b"200 OK")
        elif route == (b"POST", b"/mcp") and "method" in message and "id" in message:
            self._head = STREAM % b""
            session.receive(message, self._write_own)
        else:
            self._send(EMPTY % b"202 Accepted")
            session.receive(message, session.write)

    def _open(self, write):
        session = self._new_session(write)
        self._sessions[session.id.encode()] = session
        return session.id.encode()

    def _write(self, message, last=False):
        self._send(_event(message))

    def _write_own(self, message, last=False):
        head, self._head = self._head, b""
        self._send(head + _event(message) + (_chunk(b"") if last else b""))

    def _send(self, data):
        if not self._transport.is_closing():
            self._transport.write(data)


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(message):
    return _chunk(b"event: message\ndata: %b\n\n" % encode(message))


async def _serve_http(new_session, port):
    sessions, loop = {}, asyncio.get_running_loop()
    server = await loop.create_server(
        lambda: _Connection(new_session, sessions), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


def serve(new_session, port=None):
    """On stdio, unless there is a port."""
    uvloop.run(_serve_http(new_session, port) if port else _serve_stdio(new_session))
