"""Legacy servers that a test plays itself, message by message, on any transport."""

import asyncio
import itertools
import json
import sys

from aiohttp import web

from tests.support.clients import loads, text_result
from tests.support.processes import LINE_LIMIT, PATIENCE
from tests.support.programs import SERVERS

FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


class Session:
    """The routine requests in `puppet.routine` are answered. All else waits for `receive`."""

    def __init__(self, puppet, write, about=None):
        self.puppet, self.write, self.about = puppet, write, about
        self.seen, self.raw = [], []
        self.closed = asyncio.Event()
        self._inbox = asyncio.Queue()
        self._ids = itertools.count()
        puppet.sessions.append(self)
        puppet.arrivals.put_nowait(self)

    def deliver(self, raw):
        message = loads(raw)
        self.seen.append(message)
        self.raw.append(raw)
        routine = self.puppet.routine.get(message.get("method"))
        if routine is None:
            self._inbox.put_nowait(message)
        elif "id" in message:
            self.reply(message, routine(message.get("params", {})) if callable(routine) else routine)

    async def receive(self, method=...):
        """The next message, which must have this method. An answer has None."""
        message = await asyncio.wait_for(self._inbox.get(), PATIENCE)
        assert method in (..., message.get("method")), message
        return message

    def count(self, method):
        return sum(message.get("method") == method for message in self.seen)

    def send(self, via=None, **message):
        """Over Streamable HTTP, `via` is the request on whose stream the message goes."""
        self.write(
            json.dumps({"jsonrpc": "2.0", **message}).encode(), via and via["id"], "method" not in message
        )

    def reply(self, request, result):
        self.send(
            request, id=request["id"], result=text_result(result) if isinstance(result, str) else result
        )

    def refuse(self, request, code, message="no", **more):
        self.send(request, id=request["id"], error={"code": code, "message": message, **more})

    def notify(self, method, via=None, **params):
        self.send(via, method=f"notifications/{method}", params=params)

    def ask(self, method, via=None, **params):
        id = next(self._ids)
        self.send(via, id=id, method=method, params=params)
        return id

    def elicit(self, message, via=None, **more):
        return self.ask("elicitation/create", via, message=message, requestedSchema=FORM, **more)

    async def sync(self):
        """Returns when the bridge has read all that was sent before, and checks that it said nothing else."""
        id = self.ask("ping")
        assert await self.receive(None) == {"jsonrpc": "2.0", "id": id, "result": {}}


class Puppet:
    def __init__(self):
        self.sessions, self.arrivals = [], asyncio.Queue()
        self.hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
            "serverInfo": {"name": "puppet", "version": "1"},
        }
        self.tools = []
        self.routine = {
            "initialize": lambda _: self.hello,
            "notifications/initialized": {},
            "ping": {},
            "tools/list": lambda _: {"tools": self.tools},
        }

    async def session(self):
        return await asyncio.wait_for(self.arrivals.get(), PATIENCE)

    async def called(self, method="tools/call"):
        """The next new session, and its first request that is not routine."""
        session = await self.session()
        return session, await session.receive(method)

    def echo(self):
        self.routine["tools/call"] = lambda params: text_result(params.get("arguments", {}).get("text", "ok"))


class StdioPuppet(Puppet):
    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=LINE_LIMIT)
        port = self._server.sockets[0].getsockname()[1]
        self.command = [sys.executable, "-S", str(SERVERS / "strings.py"), str(port)]
        self.target = ["--", *self.command]

    async def _serve(self, reader, writer):
        if not (about := await reader.readline()):
            return
        session = Session(self, lambda data, *_: writer.write(data + b"\n"), json.loads(about))
        session.crash, session.print = writer.close, writer.write
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                session.deliver(line)
        except ConnectionError:
            pass
        session.closed.set()
        writer.close()

    async def stop(self):
        self._server.close()


class HttpPuppet(Puppet):
    """Streamable HTTP at /mcp and HTTP+SSE at /sse. `intercept` may answer any request in their place."""

    def __init__(self):
        super().__init__()
        self.requests, self.by_id = [], {}
        self.intercept = None
        self.mints_ids = True
        self.endpoint = "/messages?id={}"

    async def start(self, port=0, ssl=None):
        self._runner = web.ServerRunner(
            web.Server(self._serve, handler_cancellation=True), shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=ssl).start()
        self.port = self._runner.addresses[0][1]
        self.base = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}"
        self.target = [f"{self.base}/mcp"]

    async def stop(self):
        await self._runner.cleanup()

    def _open(self, request):
        streams = {None: asyncio.Queue()}

        def write(data, via=None, last=False):
            stream = streams.get(via, streams[None])
            stream.put_nowait(b"data: %b\n\n" % data)
            if last and stream is not streams[None]:
                streams.pop(via).put_nowait(None)

        session = Session(self, write, dict(request.headers))
        session.streams, session.id = streams, f"session-{len(self.sessions) - 1}"
        session.crash = lambda: [
            self.by_id.pop(session.id),
            *(each.put_nowait(None) for each in streams.values()),
        ]
        self.by_id[session.id] = session
        return session

    async def _serve(self, request):
        body = await request.content.read()
        message = loads(body) if request.content_type == "application/json" else {}
        self.requests.append((request, message))
        if self.intercept and (response := await self.intercept(request, message)) is not None:
            return response
        if request.path.endswith("/sse"):
            if request.method != "GET":
                return web.Response(status=405)
            session = self._open(request)
            session.streams[None].put_nowait(
                f"event: endpoint\ndata: {self.endpoint.format(session.id)}\n\n".encode()
            )
            return await self._stream(request, session, None)
        if request.path == "/mcp" and message.get("method") == "initialize":
            session = self._open(request)
        else:
            id = request.query.get("id") or request.headers.get("mcp-session-id")
            session = self.by_id.get(id) if self.mints_ids else self.sessions[-1]
        if not session or not request.path.endswith(("/mcp", "/messages")):
            return web.Response(status=404)
        if request.method == "DELETE":
            session.crash()
            session.closed.set()
            return web.Response()
        if request.method == "GET":
            return await self._stream(request, session, None)
        own_stream = request.path == "/mcp" and "method" in message and "id" in message
        if own_stream:
            session.streams[message["id"]] = queue = asyncio.Queue()
        session.deliver(body)
        return await self._stream(request, session, queue) if own_stream else web.Response(status=202)

    async def _stream(self, request, session, queue):
        minted = {"mcp-session-id": session.id} if self.mints_ids else {}
        response = web.StreamResponse(headers={"content-type": "text/event-stream", **minted})
        await response.prepare(request)
        while (frame := await (queue or session.streams[None]).get()) is not None:
            await response.write(frame)
        return response
