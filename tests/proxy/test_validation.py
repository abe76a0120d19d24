"""What a request must hold, and what bad input gets."""

import asyncio
import json

import psutil
import pytest

from adapters.messages import MAX_BYTES, MAX_DEPTH
from adapters.revisions import CAPABILITIES, CLIENT_INFO, LOG_LEVEL, VERSION
from tests.support.processes import eventually


@pytest.fixture
async def client(stage, front, puppet):
    puppet.echo()
    return await stage.bridge(front, *puppet.target)


def refused(exchange, status, code, naming):
    assert exchange.status in (None, status)
    assert exchange.error["code"] == code
    assert naming in exchange.error["message"]


def reached_server(puppet):
    return sum(session.count("tools/call") for session in puppet.sessions)


async def test_the_envelope(client, puppet):
    for key in (VERSION, CAPABILITIES):
        message = client.envelope("tools/call", name="echo", id="mine")
        del message["params"]["_meta"][key]
        exchange = await client.send(message)
        refused(exchange, 400, -32602, key)
        assert exchange.reply["id"] == "mine"
    refused(await client.send({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}), 400, -32602, "_meta")
    for key, value in [
        (CAPABILITIES, []),
        (CLIENT_INFO, {"name": 1}),
        (LOG_LEVEL, "loud"),
        ("progressToken", {}),
    ]:
        refused(await client.call("echo", meta={key: value}), 400, -32602, key)
    for params, naming in [
        ({}, "name"),
        ({"name": 1}, "name"),
        ({"name": "echo", "arguments": []}, "arguments"),
    ]:
        refused(await client.request("tools/call", **params), 400, -32602, naming)
    old = await client.call(
        "echo", meta={VERSION: "2025-11-25"}, headers={"mcp-protocol-version": "2025-11-25"}
    )
    refused(old, 400, -32022, "2026-07-28")
    assert old.error["data"] == {"supported": ["2026-07-28"], "requested": "2025-11-25"}
    assert not reached_server(puppet)

    nameless = client.envelope("tools/call", name="echo")
    del nameless["params"]["_meta"][CLIENT_INFO]
    assert (await client.send(nameless)).text == "ok"


async def test_removed_methods(client, puppet):
    for method in (
        "initialize",
        "ping",
        "logging/setLevel",
        "resources/subscribe",
        "tasks/list",
        "tasks/result",
    ):
        refused(await client.request(method), 404, -32601, method)
    assert not any(session.seen for session in puppet.sessions)


async def test_malformed_messages_harm_nothing(client, puppet):
    good = json.dumps(client.envelope("tools/call", id=7, name="echo", arguments={"text": "VALUE"})).encode()
    for body, id, code, naming in [
        (b"not json", None, -32700, "JSON"),
        (good[:-5], 7, -32700, "JSON"),
        (good.replace(b"VALUE", b"\xff"), 7, -32700, "UTF-8"),
        (good.replace(b'"VALUE"', b"NaN"), 7, -32700, "JSON"),
        (b"[" + good + b"]", None, -32600, "JSON-RPC"),
        (good.replace(b'"2.0"', b'"1.0"'), 7, -32600, "jsonrpc"),
        (good.replace(b'"id": 7', b'"id": null'), None, -32600, "id"),
        (good.replace(b'"id": 7', b'"id": {}'), None, -32600, "id"),
        (b'{"jsonrpc": "2.0", "id": 7}', 7, -32600, "method"),
        (good.replace(b'"VALUE"', b"[" * MAX_DEPTH + b"]" * MAX_DEPTH), 7, -32600, f"{MAX_DEPTH} levels"),
        (good.replace(b'"VALUE"', b"[" * 10**6 + b"]" * 10**6), 7, -32600, f"{MAX_DEPTH} levels"),
    ]:
        refused(
            await client.send({"id": id, "method": "tools/call", "params": {"name": "echo"}}, body=body),
            400,
            code,
            naming,
        )
    assert not reached_server(puppet)
    assert (await client.send(json.loads(good), body=b"\xef\xbb\xbf" + good + b"\r")).text == "VALUE"


async def test_an_oversized_request_is_refused_in_bounded_memory(client):
    await client.call("echo")
    before = client.process.peak_memory()
    message = client.envelope("tools/call", name="echo", arguments={"text": "VALUE"})
    body = json.dumps(message).encode().replace(b"VALUE", b"x" * 3 * MAX_BYTES)
    refused(await client.send(message, body=body), 413, -32600, "64 MiB")
    assert (await client.call("echo")).text == "ok"
    assert client.process.peak_memory() - before < 2.5 * MAX_BYTES


async def test_an_oversized_reply_is_refused_in_bounded_memory(stage, transport):
    puppet = await stage.puppet(transport)
    client = await stage.wrap(*puppet.target)
    call = client.call("t")
    session, request = await puppet.called()
    before = client.process.peak_memory()
    session.reply(request, "x" * 3 * MAX_BYTES)
    assert "64 MiB" in (await call).error["message"]
    assert client.process.peak_memory() - before < 2.5 * MAX_BYTES


async def test_headers_must_agree_with_the_body(stage, puppet):
    puppet.echo()
    client = await stage.serve(*puppet.target)
    for name, wrong in [
        ("MCP-Protocol-Version", "2025-11-25"),
        ("Mcp-Method", "Tools/Call"),
        ("Mcp-Name", "other"),
    ]:
        for value in (None, wrong):
            refused(await client.call("echo", headers={name.lower(): value}), 400, -32020, name)
    refused(await client.call("echo", meta={VERSION: "1999"}), 400, -32020, "MCP-Protocol-Version")
    refused(await client.call("echo", headers={"mcp-name": "=?base64?ZWNobw?="}), 400, -32020, "base64")
    refused(await client.call("é", headers={"mcp-name": "é"}), 400, -32020, "ASCII")
    assert not reached_server(puppet)
    for name in ("世界", " padded ", "=?base64?x?="):
        assert (await client.call(name)).text == "ok"


async def test_mirrored_parameters(stage, puppet):
    kinds = {"region": "Region", "count": "Count", "dry": "Dry"}
    properties = {key: {"x-mcp-header": name} for key, name in kinds.items()}
    nested = {"properties": {"zone": {"x-mcp-header": "Zone"}}}
    puppet.tools = [{"name": "sql", "inputSchema": {"properties": {**properties, "where": nested}}}]
    puppet.echo()
    client = await stage.serve(*puppet.target)
    for arguments, headers, agree in [
        ({"region": "eu"}, {"mcp-param-region": "eu"}, True),
        ({"region": "世界"}, {"mcp-param-region": "=?base64?5LiW55WM?="}, True),
        ({"count": 42.0, "dry": True}, {"mcp-param-count": "42", "mcp-param-dry": "true"}, True),
        ({"region": None}, {"mcp-param-unknown": "x"}, True),
        ({"where": {"zone": "a"}}, {"mcp-param-zone": "a"}, True),
        ({"region": "eu"}, {}, False),
        ({"region": "eu"}, {"mcp-param-region": "us"}, False),
        ({"count": 1}, {"mcp-param-count": "2"}, False),
        ({"dry": True}, {"mcp-param-dry": "True"}, False),
        ({}, {"mcp-param-region": "eu"}, False),
        ({"where": {"zone": "a"}}, {"mcp-param-zone": "b"}, False),
    ]:
        exchange = await client.call("sql", headers=headers, **arguments)
        assert exchange.text == "ok" if agree else (exchange.status, exchange.error["code"]) == (400, -32020)
    assert reached_server(puppet) == 5


async def test_the_http_surface(stage, puppet):
    puppet.echo()
    client = await stage.serve("--keep-alive", 0.05, *puppet.target)
    assert client.wire.url.startswith("http://127.0.0.1:")
    refused(
        await client.call("echo", headers={"origin": "https://evil.example"}), 403, -32600, "--allow-origin"
    )
    refused(await client.call("echo", headers={"host": "evil.example"}), 403, -32600, "--allow-host")
    refused(
        await client.call("echo", headers={"content-type": "text/plain"}), 415, -32600, "application/json"
    )
    refused(await client.send({}, body=b""), 400, -32700, "JSON")
    assert (await client.send({"jsonrpc": "2.0", "method": "notifications/cancelled"})).status == 202
    for method in ("GET", "DELETE", "PUT"):
        async with stage.http.request(method, client.wire.url) as response:
            assert (response.status, response.headers["allow"]) == (405, "POST")
    client.wire.url += "/"
    answered = await client.call("echo", headers={"mcp-session-id": "ignored"})
    assert answered.text == "ok"
    assert "mcp-session-id" not in answered.headers

    del puppet.routine["tools/call"]
    quiet = client.call("slow")
    request = await puppet.sessions[0].receive("tools/call")
    assert (await quiet.note()).startswith(b":")
    assert quiet.headers["x-accel-buffering"] == "no"
    puppet.sessions[0].reply(request, "at last")
    assert (await quiet).text == "at last"

    listener = client.request("subscriptions/listen", notifications={})
    while isinstance(await listener.note(), bytes):  # comments may come before the acknowledgement
        pass
    assert (await listener.note()).startswith(b":")
    assert listener.headers["x-accel-buffering"] == "no"


async def test_an_endless_header_is_refused(stage, puppet):
    client = await stage.serve(*puppet.target)
    reader, writer = await asyncio.open_connection("127.0.0.1", client.wire.base.rpartition(":")[2])
    writer.write(b"POST /mcp HTTP/1.1\r\nx: " + b"x" * 70_000)
    assert b"64 KiB" in await reader.read(1000)
    writer.close()


async def test_callers_who_leave_at_any_point_harm_nobody(stage, puppet):
    puppet.echo()
    client = await stage.serve(*puppet.target)
    port = int(client.wire.base.rpartition(":")[2])

    def post(text):
        body = json.dumps(client.envelope("tools/call", name="echo", arguments={"text": text})).encode()
        return (
            b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nmcp-name: echo\r\n"
            b"mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\ncontent-length: %d\r\n\r\n%b"
        ) % (len(body), body)

    whole = post("")
    for cut in [*range(0, len(whole), 5), *[len(whole)] * 200]:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(whole[:cut])
        writer.close()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(post("x" * 10_000_000))
    await reader.read(1)  # it leaves in mid-reply
    writer.transport.abort()
    assert (await client.call("echo", text="still up")).text == "still up"
    assert len(puppet.sessions) == 1
    bridge = psutil.Process(client.process.pid)
    await eventually(lambda: asyncio.to_thread(lambda: bridge.cpu_percent(0.5) < 3))
