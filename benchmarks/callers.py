"""Clients of both eras. Every reply is checked against its own request before it counts."""

import itertools

from msgspec import Raw
from msgspec.json import encode

from adapters.revisions import CAPABILITIES, CLIENT_INFO, LEGACY, MODERN, VERSION
from benchmarks.wires import HttpWire, WrongReply
from tests.support.clients import accept

# Real clients declare elicitation, and a proxy that relays questions does more for those that do.
DECLARED = {"elicitation": {"form": {}}}
INFO = {"name": "benchmark", "version": "1"}
META = {VERSION: MODERN, CAPABILITIES: DECLARED, CLIENT_INFO: INFO}
_ENCODED_META = Raw(encode(META))
_serials = itertools.count(1)


def expect(found, wanted):
    if found != wanted:
        raise WrongReply(f"expected {wanted!r:.100}, and got {found!r:.200}")


def text_of(result):
    if result.get("isError") or not result.get("content"):
        raise WrongReply(f"expected a tool's result, and got {result!r:.200}")
    return result["content"][0]["text"]


class Caller:
    """A 2026-07-28 client. `arguments` are added to those of every call."""

    def __init__(self, wire, token=None, **arguments):
        self.wire, self._arguments = wire, arguments
        self._headers = f"authorization: Bearer {token}\r\n".encode() if token else b""

    def envelope(self, method, params):
        """A request, and its HTTP headers."""
        routing = f"mcp-protocol-version: {MODERN}\r\nmcp-method: {method}\r\n"
        if "name" in params:
            routing += f"mcp-name: {params['name']}\r\n"
        params = {"_meta": _ENCODED_META, **params}
        message = {"jsonrpc": "2.0", "id": next(_serials), "method": method, "params": params}
        return message, self._headers + routing.encode()

    async def request(self, method, **params):
        message, headers = self.envelope(method, params)
        reply = await self.wire.exchange(message, headers)
        if not reply or reply.get("id") != message["id"] or "result" not in reply:
            raise WrongReply(f"expected the result of request {message['id']}, and got {reply!r:.200}")
        return reply["result"]

    async def call(self, name, **arguments):
        return text_of(await self.request("tools/call", name=name, arguments=arguments | self._arguments))

    async def echo(self):
        text = f"call {next(_serials)}"
        expect(await self.call("echo", text=text), text)

    async def park(self):
        """Start a call that asks. Returns the parameters of the retry that answers it."""
        label = f"question {next(_serials)}"
        params = {"name": "ask", "arguments": {"label": label}}
        result = await self.request("tools/call", **params)
        questions = result.get("inputRequests", {})
        # A stall that outlasts the call's turn puts the bridge's mark of doubt in front of the text.
        expect([each["params"]["message"].rpartition("] ")[2] for each in questions.values()], [label])
        answers = dict.fromkeys(questions, accept(label))
        return {**params, "inputResponses": answers, "requestState": result["requestState"]}

    async def resume(self, retry):
        expect(text_of(await self.request("tools/call", **retry)), retry["arguments"]["label"])

    async def round_trip(self):
        await self.resume(await self.park())


class OldCaller(Caller):
    """A client that opens with `initialize`."""

    def envelope(self, method, params):
        return {"jsonrpc": "2.0", "id": next(_serials), "method": method, "params": params}, self._headers

    async def initialize(self):
        await self.request("initialize", protocolVersion=LEGACY[-1], capabilities=DECLARED, clientInfo=INFO)
        if isinstance(self.wire, HttpWire):
            session = self.wire.response.headers[b"mcp-session-id"]
            self._headers = b"mcp-session-id: %b\r\nmcp-protocol-version: %b\r\n" % (
                session,
                LEGACY[-1].encode(),
            )
        await self.wire.exchange({"jsonrpc": "2.0", "method": "notifications/initialized"}, self._headers)
        return self

    def on(self, wire):
        """The same session over another connection."""
        twin = OldCaller(wire)
        twin._headers = self._headers
        return twin

    async def round_trip(self):
        label = f"question {next(_serials)}"
        expect(await self.call("ask", label=label), label)
