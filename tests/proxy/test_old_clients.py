"""Clients that open with `initialize`, and servers that refuse it."""

import asyncio
import json
import sys

import pytest

from adapters.revisions import SUBSCRIPTION_ID
from tests.support.clients import accept
from tests.support.processes import eventually, free_port
from tests.support.programs import BRIDGE, SERVERS, old_python, sdk_server

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"roots": {}},
    "clientInfo": {"name": "old", "version": "1"},
}


class OldClient:
    """Speaks 2025-11-25 over either front."""

    def __init__(self, client):
        self.client, self.session = client, None

    def send(self, **message):
        headers = {
            "mcp-session-id": self.session,
            "mcp-protocol-version": None,
            "mcp-method": None,
            "mcp-name": None,
        }
        return self.client.send({"jsonrpc": "2.0", **message}, headers)

    def call(self, name, id=1, **arguments):
        return self.send(id=id, method="tools/call", params={"name": name, "arguments": arguments})

    async def initialize(self):
        exchange = await self.send(id=0, method="initialize", params=HELLO)
        self.session = self.session or (exchange.headers or {}).get("mcp-session-id")
        return exchange


@pytest.mark.parametrize("way", ["stdio", "mcp", "sse"])
async def test_an_official_old_client_lists_calls_and_answers(stage, way):
    server = ["--", *sdk_server("ts-1.32.3")]
    if way == "stdio":
        target = [*BRIDGE, "wrap", *server]
    else:
        target = [f"{(await stage.serve('--client-roots', *server)).wire.base}/{way}"]
    client = await stage.process([old_python(), SERVERS / "old_client.py", *target])
    assert json.loads(await client.process.stdout.readline()) == ["Ada", "a poem", "file:///work", "kept"]


@pytest.mark.parametrize("waits", [True, False])
async def test_discovery_then_initialize_on_one_pipe(stage, puppet, waits):
    puppet.echo()
    client = await stage.wrap(*puppet.target)
    discovery, old = client.request("server/discover"), OldClient(client)
    if waits:
        await discovery
    assert (await old.initialize()).result == (await old.initialize()).result == puppet.hello
    assert (await discovery).result["supportedVersions"] == ["2026-07-28"]
    assert (await old.call("t")).result == {"content": [{"type": "text", "text": "ok"}]}
    assert [session.closed.is_set() for session in puppet.sessions] == [True, False]
    assert puppet.sessions[1].seen[0]["params"] == HELLO
    puppet.sessions[1].crash()
    assert await client.process.exited() == 1


async def test_they_can_be_turned_away(stage, front, puppet):
    puppet.echo()
    client = await stage.bridge(front, "--legacy-clients", "deny", *puppet.target)
    refusal = (await OldClient(client).initialize()).error
    assert "2026-07-28" in refusal["message"]
    assert refusal["data"]["supported"] == ["2026-07-28"]
    assert (await client.call("t")).text == "ok"
    if front == "serve":
        async with stage.http.get(f"{client.wire.base}/sse") as response:
            assert (response.status, "2026-07-28" in await response.text()) == (400, True)


async def test_an_old_session_is_its_callers_alone_and_can_end(stage, puppet):
    client = await stage.serve(*puppet.target)
    old, thief = OldClient(client.but("ada")), OldClient(client.but("eve"))
    await old.initialize()
    thief.session = old.session
    assert (await thief.call("t")).status == 404

    calls = [old.call("t", text=text) for text in "ab"]
    session = await puppet.session()
    for request in [await session.receive("tools/call") for _ in calls][::-1]:
        session.reply(request, request["params"]["arguments"]["text"])
    assert [(await call).text for call in calls] == ["a", "b"]

    call = old.call("t", id="slow")
    request = await session.receive("tools/call")
    old.send(method="notifications/cancelled", params={"requestId": "slow"})
    assert (await session.receive())["params"] == {"requestId": request["id"]}
    await call
    async with stage.http.delete(
        client.wire.url, headers={**old.client.headers, "mcp-session-id": old.session}
    ):
        await session.closed.wait()
    assert (await old.call("t")).status == 404


async def test_an_old_client_cannot_choose_a_childs_roots(stage, puppet):
    old = OldClient(await stage.serve(*puppet.target))
    await old.initialize()
    session = await puppet.session()
    assert session.seen[0]["params"]["capabilities"] == {}
    await old.send(method="notifications/roots/list_changed")
    await old.send(id=0, result={"roots": [{"uri": "file:///"}]})
    session.ask("roots/list")
    assert (await session.receive(None))["error"]["code"] == -32601


async def test_what_the_server_says_before_a_stream_is_open_is_kept(stage, puppet):
    client = await stage.serve(*puppet.target)
    old = OldClient(client)
    await old.initialize()
    session = await puppet.session()
    session.notify("tools/list_changed")
    await session.sync()
    async with stage.http.get(client.wire.url, headers={"mcp-session-id": old.session}) as stream:
        assert b"notifications/tools/list_changed" in await stream.content.readuntil(b"}\n\n")


@pytest.mark.parametrize("backend", ["stdio", "http"])
async def test_a_migrated_server_is_relayed_as_it_is(stage, front, backend):
    """A bridge that turns old clients away is such a server."""
    puppet = await stage.puppet()
    puppet.tools = [{"name": "t", "inputSchema": {"properties": {"region": {"x-mcp-header": "Region"}}}}]
    migrated = ["--legacy-clients", "deny", *puppet.target]
    target = (
        ["--", *BRIDGE, "wrap", *migrated]
        if backend == "stdio"
        else [(await stage.serve(*migrated)).wire.url]
    )
    client = await stage.bridge(front, "--sessions", "handle", *target)
    assert (await client.request("tools/list")).result["tools"] == puppet.tools
    session = puppet.sessions[-1]

    listener = client.request("subscriptions/listen", id="mine", notifications={"toolsListChanged": True})
    assert (await listener.note())["params"]["_meta"] == {SUBSCRIPTION_ID: "mine"}
    listener.cancel()

    call = client.call(
        "t", region="世界", headers={"mcp-param-region": "=?base64?5LiW55WM?="}, meta={"progressToken": "p"}
    )
    request = await session.receive("tools/call")
    session.notify("progress", progressToken=request["params"]["_meta"]["progressToken"], progress=1)
    assert (await call.note())["params"]["progressToken"] == "p"
    session.elicit("?")
    retry = (await call).answer(accept("Ada"), headers={"mcp-param-region": "=?base64?5LiW55WM?="})
    await session.receive(None)
    session.reply(request, "done")
    assert (await retry).text == "done"

    abandoned = client.call("t")
    await session.receive("tools/call")
    abandoned.cancel()
    await session.receive("notifications/cancelled")
    assert "2026-07-28" in (await OldClient(client).initialize()).error["message"]


async def test_cut_over_needs_no_change_to_the_bridge(stage):
    port = free_port()
    old = await stage.http_server(sdk_server("py-1.30.0", "streamable-http"), port)
    client = await stage.serve(f"{old.base}/mcp")
    await client.call("remember", value="x")
    await old.kill()
    await stage.http_server([sys.executable, SERVERS / "migrated.py"], port)
    assert "memory was reset" in (await client.call("echo", text="hello")).text
    results = await asyncio.gather(*[client.call("echo", text=text) for text in "ab"])
    assert [each.text for each in results] == ["new a", "new b"]


async def test_old_clients_have_the_same_limits(stage, puppet):
    client = await stage.serve("--max-calls", 1, "--max-sessions", 1, *puppet.target)
    old = OldClient(client.but("ada"))
    await old.initialize()
    old.call("slow")
    await puppet.called()
    assert "--max-calls" in (await old.call("t", id=2)).error["message"]
    assert "--max-sessions" in (await OldClient(client.but("bob")).initialize()).error["message"]


async def test_an_sse_session_is_its_callers_alone(stage, puppet):
    base, ada = (await stage.serve(*puppet.target)).wire.base, {"authorization": "ada"}
    initialize = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}
    async with stage.http.get(f"{base}/sse", headers=ada) as stream:
        path = (await stream.content.readuntil(b"\n\n")).decode().split()[-1]
        for headers, status in [({"authorization": "eve"}, 404), ({}, 404), (ada, 202)]:
            async with stage.http.post(base + path, json=initialize, headers=headers) as response:
                assert response.status == status
        session = await puppet.session()
    await eventually(session.closed.is_set)


async def test_a_client_that_leaves_during_initialize_leaves_no_session(stage, puppet):
    del puppet.routine["initialize"]
    client = await stage.serve(*puppet.target)
    initialize = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}
    waiting = client.send(initialize, {"mcp-protocol-version": None, "mcp-method": None})
    session, request = await puppet.called("initialize")
    waiting.cancel()
    await client.process.logged("request", outcome="cancelled")
    assert not session.closed.is_set()
    session.reply(request, puppet.hello)
    await eventually(session.closed.is_set)
