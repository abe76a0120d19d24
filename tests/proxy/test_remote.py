"""Servers at a URL: the variants that real ones come in, and the ways in which they fail."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from tests.support.clients import accept
from tests.support.intercepts import on, reply
from tests.support.processes import eventually

STREAM = {"content-type": "text/event-stream"}


@pytest.fixture
def puppet(remote):
    return remote


def error_body(code, text, id=None):
    return json.dumps({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})


async def test_the_handshake_then_the_stream_then_one_delete(stage, puppet):
    puppet.hello["protocolVersion"] = "2025-06-18"
    client = await stage.wrap(*puppet.target)
    await client.call("t")
    await client.process.stop()
    steps = [message.get("method", request.method) for request, message in puppet.requests]
    assert steps == ["initialize", "GET", "notifications/initialized", "tools/call", "DELETE"]
    assert {request.headers["accept-encoding"] for request, _ in puppet.requests} == {"identity"}
    for request, _ in puppet.requests[1:]:
        assert (request.headers["mcp-session-id"], request.headers["mcp-protocol-version"]) == (
            "session-0",
            "2025-06-18",
        )


@pytest.mark.parametrize("status", [405, 404, 400])
async def test_a_server_with_no_get_stream(stage, puppet, status):
    on(puppet, "GET", lambda *_: web.Response(status=status))
    client = await stage.wrap(*puppet.target)
    assert [(await client.call("t")).text for _ in range(2)] == ["ok", "ok"]
    assert len(puppet.sessions) == 1


async def test_a_server_that_streams_only_after_the_handshake(stage, puppet):
    on(
        puppet,
        "GET",
        lambda *_: (
            None if puppet.sessions[0].count("notifications/initialized") else web.Response(status=400)
        ),
    )
    await (await stage.wrap(*puppet.target)).call("t")
    await puppet.sessions[0].sync()


async def test_a_server_with_no_session_id_loses_nothing(stage, puppet):
    puppet.mints_ids = False
    client = await stage.serve("--max-sessions", 1, *puppet.target)
    assert [(await client.but(name=name).call("t")).text for name in "aba"] == ["ok"] * 3
    assert "DELETE" not in [request.method for request, _ in puppet.requests]


async def test_replies_as_json_batches_and_gzip(stage, puppet):
    client = await stage.wrap(*puppet.target)
    zipped = {"content-type": "application/json", "content-encoding": "gzip"}
    for respond in [
        lambda _, message: web.json_response(text=json.dumps(reply(message), indent=2)),
        lambda _, message: web.json_response([reply(message)]),
        lambda _, message: web.Response(
            body=gzip.compress(json.dumps(reply(message)).encode()), headers=zipped
        ),
    ]:
        seen = on(puppet, "tools/call", respond)
        assert ((await client.call("t")).text, len(seen)) == ("ok", 1)


async def test_events_parse_the_same_however_they_are_cut(stage, puppet):
    async def dribble(request, message):
        head, tail = json.dumps(reply(message, "世界\u2028"), ensure_ascii=False).split(",", 1)
        response = web.StreamResponse(headers=STREAM)
        await response.prepare(request)
        for byte in (
            f": hi\r\n\r\nid: 1\rdata:\r\revent: other\ndata: x\n\ndata: {head},\r\ndata:{tail}\n\n".encode()
        ):
            await response.write(bytes([byte]))
            await asyncio.sleep(0.001)
        return response

    on(puppet, "tools/call", dribble)
    assert (await (await stage.wrap(*puppet.target)).call("t")).text == "世界\u2028"


async def test_a_cut_stream_is_resumed_from_its_last_event(stage, puppet):
    calls = []

    async def intercept(request, message):
        if message.get("method") == "tools/call":
            calls.append(message)
            return web.Response(text="id: 1\nretry: 10\ndata:\n\n", headers=STREAM)
        following = {
            "1": "id: 2\ndata:\n\n",
            "2": f"data: {json.dumps(reply(calls[0])) if calls else ''}\n\n",
        }
        last = request.headers.get("last-event-id")
        return last and web.Response(text=following[last] if len(calls) == 1 else "", headers=STREAM)

    puppet.intercept = intercept
    client = await stage.wrap(*puppet.target)
    assert (await client.call("t")).text == "ok"
    assert "ended before the reply" in (await client.call("t")).error["message"]
    assert len(calls) == 2


async def test_the_get_stream_is_opened_again(stage, puppet):
    await (await stage.wrap(*puppet.target)).call("t")
    session = puppet.sessions[0]
    session.streams[None].put_nowait(b"id: 9\nretry: 10\ndata:\n\n")
    session.streams[None].put_nowait(None)
    await eventually(lambda: puppet.requests[-1][0].headers.get("last-event-id") == "9")
    await session.sync()


def hang_up(request, _):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize(
    ("respond", "naming"),
    [
        (
            lambda *_: web.Response(status=502, text="<h1>secret</h1>", content_type="text/html"),
            "502 (text/html)",
        ),
        (lambda *_: web.Response(text="<h1>secret</h1>", content_type="text/html"), "200 (text/html)"),
        (lambda *_: web.json_response({"ok": True}), "no reply"),
        (lambda *_: web.Response(text='data: {"jsonrpc":', headers=STREAM), "ended before the reply"),
        (hang_up, "broke"),
    ],
)
async def test_a_failure_is_one_error_and_the_call_is_not_resent(stage, puppet, respond, naming):
    client = await stage.wrap(*puppet.target)
    seen = on(puppet, "tools/call", respond, times=1)
    message = (await client.call("t")).error["message"]
    assert naming in message
    assert "outcome is unknown" in message
    assert "secret" not in message
    assert (len(seen), puppet.sessions[0].count("tools/call")) == (1, 0)
    assert (await client.call("t")).text == "ok"
    on(puppet, "tools/list", respond, times=1)
    assert (await client.request("tools/list")).result["tools"] == []
    assert client.wire.unclaimed.empty()


async def test_an_answer_that_is_refused_fails_its_call(stage, puppet):
    del puppet.routine["tools/call"]
    call = (await stage.wrap(*puppet.target)).call("t")
    session, _ = await puppet.called()
    session.elicit("?")
    await call
    on(puppet, "POST", lambda *_: web.Response(status=413), times=1)
    assert "the answer did not reach the server" in (await call.answer(accept("Ada"))).error["message"]


async def test_a_server_that_is_down_is_used_once_it_is_up(stage, puppet):
    await puppet.stop()
    client = await stage.serve(*puppet.target)
    for call in [client.call("t") for _ in range(5)]:
        assert f"cannot connect to {puppet.base}" in (await call).error["message"]
    await puppet.start(puppet.port)
    assert (await client.call("t")).text == "ok"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, ""),
        (400, "Bad Request: No valid session ID provided"),
        (400, error_body(-32000, "Bad Request: Server not initialized")),
        (401, "Unauthorized: Session not found"),
        (503, error_body(-32001, "Session has expired")),
    ],
)
async def test_expiry_in_its_many_forms(stage, puppet, status, body):
    async def forgotten(request, _):
        return (
            web.Response(status=status, text=body)
            if request.headers.get("mcp-session-id") == "session-0"
            else None
        )

    client = await stage.serve(*puppet.target)
    await client.call("t")
    puppet.intercept = forgotten
    for listing in [client.request("tools/list") for _ in range(10)]:
        assert (await listing).result["tools"] == []
    assert "memory was reset" in (await client.call("t")).text
    assert (await client.call("t")).text == "ok"
    assert [session.count("tools/call") for session in puppet.sessions] == [1, 1]


async def test_expiry_inside_a_200_is_told_from_a_tools_own_error(stage, puppet):
    def not_found(_, message):
        return web.json_response(text=error_body(-32001, "Session not found", message.get("id")))

    client = await stage.wrap(*puppet.target)
    on(puppet, "tools/call", not_found)
    assert (await client.call("t")).error["code"] == -32001
    await eventually(lambda: puppet.sessions[0].count("ping"))
    on(
        puppet,
        "tools/call",
        lambda *_: web.Response(status=400, text=error_body(-32602, "bad session_name")),
        1,
    )
    assert (await client.call("t")).error["code"] == -32602
    assert (await client.call("t")).text == "ok"
    assert len(puppet.sessions) == 1

    on(puppet, "POST", not_found, times=2)
    await client.call("t")
    await client.process.logged("session ended")
    assert "memory was reset" in (await client.call("t")).text


async def test_a_first_call_that_did_not_run_goes_to_the_new_session(stage, puppet):
    client = await stage.wrap(*puppet.target)
    await client.request("server/discover")
    del puppet.by_id["session-0"]
    assert (await client.call("t")).text == "ok"


@pytest.mark.parametrize(
    ("path", "endpoint", "options", "outcome"),
    [
        ("/sse", "{base}/messages?id={{}}", [], "ok"),
        ("/a/b/sse", "messages?id={{}}", ["--transport", "sse"], "ok"),
        ("/a/sse", "/lost?id={{}}", [], "--post-path"),
        ("/a/sse", "http://internal.invalid/lost?id={{}}", ["--post-path", "/a/messages"], "ok"),
        ("/sse", "http://127.0.0.1:1/messages?id={{}}", [], "another origin"),
        ("/sse", "/messages?id={{}}", ["--transport", "streamable-http"], "HTTP 405"),
    ],
)
async def test_sse_endpoints(stage, puppet, path, endpoint, options, outcome):
    puppet.endpoint = endpoint.format(base=puppet.base)
    call = await (await stage.wrap(*options, puppet.base + path)).call("t")
    assert outcome in (call.text if outcome == "ok" else call.error["message"])
    if outcome == "ok":
        assert puppet.requests[-1][0].path == path.replace("sse", "messages")


async def test_a_dropped_sse_stream_ends_the_session(stage, puppet):
    client = await stage.wrap(f"{puppet.base}/sse")
    await client.call("t")
    puppet.sessions[0].crash()
    await client.process.logged("session ended")
    assert "memory was reset" in (await client.call("t")).text
    assert (await client.call("t")).text == "ok"
    assert [each["method"] for each in puppet.sessions[1].seen] == [
        "initialize",
        "notifications/initialized",
        "tools/call",
    ]


async def test_held_streams_do_not_starve_new_requests(stage, puppet):
    client = await stage.serve(*puppet.target)
    calls = [client.but(f"user {number}").call("t") for number in range(150)]
    assert {(await call).text for call in calls} == {"ok"}
    assert len(puppet.sessions) == 150


async def test_a_server_that_ignores_delete_does_not_hold_up_the_end(stage, puppet):
    seen = on(puppet, "DELETE", lambda *_: asyncio.Event().wait())
    client = await stage.wrap(*puppet.target)
    await client.call("t")
    client.process.process.stdin.close()
    assert (await client.process.exited(), len(seen)) == (0, 1)


@pytest.mark.parametrize("status", [200, 404, 405, None])
async def test_eviction_sends_one_delete_and_any_answer_will_do(stage, puppet, status):
    seen = on(puppet, "DELETE", lambda *_: web.Response(status=status) if status else asyncio.Event().wait())
    client = await stage.serve("--max-sessions", 1, *puppet.target)
    assert [(await client.but(user).call("t")).text for user in "ab"] == ["ok", "ok"]
    assert len(seen) == 1


async def test_an_sse_server_may_answer_a_post_with_200(stage, puppet):
    async def accepted(request, message):
        if request.path != "/messages":
            return None
        puppet.sessions[0].deliver(json.dumps(message).encode())
        return web.Response(text="Accepted")

    puppet.intercept = accepted
    assert (await (await stage.wrap(f"{puppet.base}/sse")).call("t")).text == "ok"


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_no_call_overtakes_the_end_of_the_handshake(stage, puppet, path):
    delivered = asyncio.Event()

    async def hold(*_):
        await delivered.wait()

    held = on(puppet, "notifications/initialized", hold)
    client = await stage.wrap(puppet.base + path)
    call = client.call("t")
    await eventually(lambda: held)
    await puppet.sessions[0].sync()
    assert not puppet.sessions[0].count("tools/call")
    delivered.set()
    assert (await call).text == "ok"


async def test_a_server_that_ignores_the_bridges_ping_keeps_its_session(stage, puppet):
    del puppet.routine["ping"], puppet.routine["tools/call"]
    client = await stage.wrap(*puppet.target)
    call = client.call("t")
    session, request = await puppet.called()
    session.refuse(request, 1, "Browser session not found")
    ping = await session.receive("ping")
    await call
    puppet.echo()
    assert (await client.call("t")).text == "ok"
    session.reply(ping, {})
    await session.sync()
    assert (await client.call("t")).text == "ok"
    assert (puppet.sessions, client.wire.unclaimed.empty()) == ([session], True)
