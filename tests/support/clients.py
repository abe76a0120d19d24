"""A 2026-07-28 client that shows the wire, the same for both fronts."""

import asyncio
import itertools
import json
from dataclasses import dataclass, replace

from adapters.revisions import CAPABILITIES, CLIENT_INFO, MODERN, NAMED_BY, VERSION, to_header
from tests.support.processes import PATIENCE

EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}}
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
_ids = itertools.count(1)


def loads(raw):
    """Python refuses to read an integer of thousands of digits."""
    return json.loads(raw, parse_int=lambda digits: int(digits[:100]))


def accept(name):
    return {"action": "accept", "content": {"name": name}}


def sampled(text):
    return {"role": "assistant", "model": "test", "content": {"type": "text", "text": text}}


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


class Exchange:
    """A request in flight. Await it for itself, once it has its reply."""

    def __init__(self, client, message):
        self.client, self.message = client, message
        self.notes = asyncio.Queue()
        self.status = self.headers = self.reply = self.raw = self.cancel = None
        self.done = asyncio.get_running_loop().create_future()

    def __await__(self):
        return self._replied().__await__()

    async def _replied(self):
        await asyncio.wait_for(asyncio.shield(self.done), PATIENCE)
        return self

    def receive(self, raw):
        message = loads(raw)
        if "method" in message:
            self.notes.put_nowait(message)
        else:
            self.reply, self.raw = message, raw
            self.done.set_result(None)

    async def note(self):
        return await asyncio.wait_for(self.notes.get(), PATIENCE)

    @property
    def result(self):
        assert "result" in self.reply, self.reply
        return self.reply["result"]

    @property
    def error(self):
        assert "error" in self.reply, self.reply
        return self.reply["error"]

    @property
    def text(self):
        assert "content" in self.result, self.result
        return self.result["content"][0]["text"]

    @property
    def questions(self):
        assert self.result["resultType"] == "input_required", self.result
        return self.result["inputRequests"]

    @property
    def question(self):
        (only,) = self.questions.values()
        return only["params"]

    def retry(self, answers, client=None, **changes):
        params = {key: value for key, value in self.message["params"].items() if key != "_meta"}
        params |= {"inputResponses": answers, "requestState": self.result["requestState"], **changes}
        return (client or self.client).request(self.message["method"], **params)

    def answer(self, answer, **changes):
        return self.retry(dict.fromkeys(self.questions, answer), **changes)


@dataclass
class Client:
    wire: object
    capabilities: dict
    name: str = "tests"
    headers: dict | None = None

    def but(self, token=None, **changes):
        """The same bridge, as another caller."""
        return replace(
            self, **({"headers": {"authorization": f"Bearer {token}"}} if token else {}), **changes
        )

    def envelope(self, method, *, id=None, meta=None, **params):
        own = {
            VERSION: MODERN,
            CAPABILITIES: self.capabilities,
            CLIENT_INFO: {"name": self.name, "version": "1"},
        }
        params["_meta"] = {**own, **(meta or {})}
        return {"jsonrpc": "2.0", "id": next(_ids) if id is None else id, "method": method, "params": params}

    def request(self, method, *, headers=None, **params):
        return self.send(self.envelope(method, **params), headers)

    def call(self, name, *, id=None, meta=None, headers=None, **arguments):
        return self.request("tools/call", id=id, meta=meta, headers=headers, name=name, arguments=arguments)

    def send(self, message, headers=None, body=None):
        """`body` replaces the message's bytes. A header that is None is left out."""
        routing = {"mcp-protocol-version": MODERN, "mcp-method": message.get("method")}
        name = (message.get("params") or {}).get(NAMED_BY.get(message.get("method")))
        if isinstance(name, str):
            routing["mcp-name"] = to_header(name)
        headers = {
            k: v for k, v in {**routing, **(self.headers or {}), **(headers or {})}.items() if v is not None
        }
        exchange = Exchange(self, message)
        self.wire.send(exchange, json.dumps(message).encode() if body is None else body, headers)
        return exchange

    @property
    def process(self):
        return self.wire.process


class StdioWire:
    """A notification that names no request goes to every one in flight."""

    def __init__(self, process):
        self.process = process
        self._in_flight = {}
        self.unclaimed = asyncio.Queue()
        self._reader = asyncio.create_task(self._read())

    def write(self, message):
        self.process.process.stdin.write(
            (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"
        )

    def send(self, exchange, body, headers):
        id = exchange.message.get("id")
        self._in_flight[id] = exchange
        exchange.cancel = lambda: self.write(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
        )
        self.write(body)

    async def _read(self):
        while line := await self.process.process.stdout.readline():
            message = loads(line)
            assert message["jsonrpc"] == "2.0"
            if "method" not in message:
                takers = [self._in_flight.pop(message.get("id"), None)]
            elif "id" in message:
                takers = []
            else:
                tag = message.get("params", {}).get("_meta", {}).get("io.modelcontextprotocol/subscriptionId")
                takers = [self._in_flight.get(tag)] if tag else list(self._in_flight.values())
            for exchange in filter(None, takers):
                exchange.receive(line)
            if not any(takers):
                self.unclaimed.put_nowait(message)


class HttpWire:
    def __init__(self, process, url, http):
        self.process, self.url, self.http = process, url, http
        self.base = url.removesuffix("/mcp")
        self._tasks = set()

    def send(self, exchange, body, headers):
        task = asyncio.create_task(self._post(exchange, body, headers))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        exchange.cancel = task.cancel

    async def _post(self, exchange, body, headers):
        headers = {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            **headers,
        }
        try:
            async with self.http.post(self.url, data=body, headers=headers) as response:
                exchange.status, exchange.headers = response.status, response.headers
                if response.content_type == "text/event-stream":
                    async for line in response.content:
                        if line.startswith(b"data:"):
                            exchange.receive(line[5:])
                        elif line.startswith(b":"):
                            exchange.notes.put_nowait(line)
                elif whole := await response.read():
                    exchange.receive(whole)
        except Exception as error:
            exchange.reply = {"broken": error}
        if not exchange.done.done():
            exchange.done.set_result(None)
