"""The pool: who shares a session, how many live, and what a caller is told when one is lost."""

import asyncio
import json

import psutil
import pytest

from tests.support.clients import accept, text_result
from tests.support.processes import eventually, paused
from tests.support.programs import sdk_server

RESET = "memory was reset"


def live(puppet):
    return [index for index, session in enumerate(puppet.sessions) if not session.closed.is_set()]


async def test_fifty_first_requests_open_one_session(stage, transport):
    puppet = await stage.puppet(transport)
    puppet.echo()
    client = await stage.serve(*puppet.target)
    assert {(await call).text for call in [client.call("t") for _ in range(50)]} == {"ok"}
    assert [session.count("initialize") for session in puppet.sessions] == [1]


async def test_the_key_is_identity_client_and_session_header(stage):
    client = await stage.serve("--session-header", "X-Window", "--", *sdk_server("ts-1.32.3"))
    callers = [client, client.but("ada"), client.but(name="editor"), client.but(headers={"x-window": "2"})]
    for index, caller in enumerate(callers):
        await caller.call("remember", value=str(index))
    assert [(await caller.but(capabilities={}).call("recall")).text for caller in callers] == list("0123")


async def test_wrap_has_one_child_whoever_calls(stage, puppet):
    puppet.echo()
    client = await stage.wrap(*puppet.target)
    assert [(await client.but(name=name).call("t")).text for name in "ab"] == ["ok", "ok"]
    assert len(puppet.sessions) == 1


async def test_a_session_reopens_wider_only_until_a_call_has_run(stage, puppet):
    puppet.echo()
    client = await stage.serve("--declare", "sampling.tools", *puppet.target)
    await client.but(capabilities={"elicitation": {}}).request("tools/list")
    await client.but(capabilities={"elicitation": {"url": {}}}).call("t")
    await client.but(capabilities={"experimental": {}}).call("t")
    assert [session.seen[0]["params"]["capabilities"] for session in puppet.sessions] == [
        {"elicitation": {}, "sampling": {"tools": {}}},
        {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}},
    ]
    assert live(puppet) == [1]
    await client.process.logged(
        "the session was opened with fewer capabilities", fix="--declare experimental"
    )


async def test_lost_state_is_told_once_to_all_calls_that_came_together(stage, puppet):
    puppet.echo()
    client = await stage.wrap(*puppet.target)
    await client.call("t")
    puppet.sessions[0].crash()
    await client.process.logged("session ended")
    assert (await client.request("tools/list")).result["tools"] == []
    with paused(client.process):
        *calls, read = [client.call("t"), client.call("t"), client.request("resources/read", uri="a://b")]
    for call in calls:
        assert (await call).result["isError"]
        assert RESET in call.text
    assert RESET in (await read).error["message"]
    assert puppet.sessions[1].count("tools/call") == 0
    assert (await client.call("t")).text == "ok"


async def test_a_parked_call_brings_the_news_itself(stage, puppet):
    client = await stage.serve(*puppet.target)
    call = client.call("t")
    session, _ = await puppet.called()
    session.elicit("?")
    await call
    session.crash()
    await client.process.logged("session ended")
    assert RESET in (await call.answer(accept("Ada"))).error["message"]
    puppet.echo()
    assert (await client.call("t")).text == "ok"


@pytest.mark.parametrize(("policy", "told"), [("error", True), ("continue", False)])
async def test_idle_expiry(stage, puppet, policy, told):
    puppet.echo()
    client = await stage.serve("--idle-timeout", 1, "--on-lost-state", policy, *puppet.target)
    await client.call("t")
    await puppet.sessions[0].closed.wait()
    assert (RESET in (await client.call("t")).text) == told


async def test_a_full_pool_evicts_the_unused_then_the_longest_idle(stage, puppet):
    puppet.echo()
    client = await stage.serve("--max-sessions", 3, *puppet.target)
    await client.but("a").call("t")
    await client.but("b").call("t")
    await client.but("lister").request("tools/list")
    await client.but("a").call("t")
    await client.but("c").call("t")
    assert live(puppet) == [0, 1, 3]
    await client.but("d").call("t")
    assert live(puppet) == [0, 3, 4]
    assert RESET in (await client.but("b").call("t")).text


async def test_a_session_in_use_is_never_evicted(stage, puppet):
    client = await stage.serve("--max-sessions", 1, *puppet.target)
    call = client.but("a").call("t")
    session, request = await puppet.called()
    assert (await client.but("b").call("t")).status == 503
    session.elicit("?")
    await call
    refused = await client.but("b").call("t")
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    assert "--max-sessions" in refused.error["message"]
    retry = call.answer(accept("Ada"))
    await session.receive(None)
    session.reply(request, "done")
    assert (await retry).text == "done"
    puppet.echo()
    assert (await client.but("b").call("t")).text == "ok"


async def test_one_identity_cannot_fill_the_pool(stage, puppet):
    puppet.echo()
    client = await stage.serve("--max-sessions", 4, *puppet.target)
    await client.but("quiet").call("t")
    for number in range(6):
        await client.but("greedy", name=f"client {number}").call("t")
    assert live(puppet) == [0, 5, 6]


@pytest.mark.timeout(400)
async def test_a_thousand_sessions_leave_nothing_behind(stage):
    puppet, child = await stage.puppet("streamable-http"), await stage.puppet()
    for server, count in [(puppet, 1000), (child, 40)]:
        server.echo()
        client = await stage.serve("--max-sessions", 20, "--idle-timeout", 0.5, *server.target)
        bridge = psutil.Process(client.process.pid)

        async def churn(first, last, client=client, server=server):
            for start in range(first, last, 10):
                calls = [client.but(f"user {number}").call("t") for number in range(start, start + 10)]
                assert {(await call).text for call in calls} == {"ok"}
                assert len(client.process.children()) <= 30
            await eventually(lambda: not live(server) and not client.process.children())

        await churn(-10, 0)
        descriptors = bridge.num_fds()
        await churn(0, count)
        await eventually(lambda bridge=bridge, before=descriptors: bridge.num_fds() <= before)
        async with stage.http.get(f"{client.wire.base}/metrics") as metrics:
            assert 'mcp_bridge_sessions{server="default"} 0.0' in await metrics.text()


async def test_pooled_workers_are_shared_and_ask_nobody(stage, puppet):
    client = await stage.serve("--sessions", "pooled", "--workers", 2, *puppet.target)
    calls, held = [], []
    for user in "abc":
        calls.append(client.but(user).call("t", meta={"io.modelcontextprotocol/logLevel": "debug"}))
        session = await puppet.session() if user != "c" else puppet.sessions[0]
        held.append((session, await session.receive("tools/call")))
    lone = puppet.sessions[1]
    assert lone.seen[0]["params"]["capabilities"] == {}
    assert lone.seen[0]["params"]["clientInfo"]["name"] == "mcp-bridge"
    lone.notify("message", level="error", data="whose?")
    lone.elicit("whose?")
    assert "error" in await lone.receive()
    for session, request in held:
        session.reply(request, "ok")
    assert all(call.text == "ok" and call.notes.empty() for call in await asyncio.gather(*calls))
    for session in puppet.sessions:
        session.crash()
    await eventually(lambda: sum(entry["event"] == "session ended" for entry in client.process.log) == 2)
    puppet.echo()
    assert (await client.but("a").call("t")).text == "ok"


async def test_pooled_passes_on_a_question_with_proof(stage):
    puppet = await stage.puppet("streamable-http")
    call = (await stage.serve("--sessions", "pooled", *puppet.target)).call("t")
    session, request = await puppet.called()
    session.elicit("mine", via=request)
    assert (await call).question["message"] == "mine"


async def open_session(client, tool="open_session"):
    return (await client.call(tool)).result["structuredContent"]["session"]


async def test_handles_name_sessions(stage, front):
    client = await stage.bridge(front, "--sessions", "handle", "--", *sdk_server("py-1.30.0"))
    tools = {
        tool["name"]: tool["inputSchema"] for tool in (await client.request("tools/list")).result["tools"]
    }
    assert tools["remember"]["required"] == ["value", "session"]
    assert tools["close_session"]["required"] == ["session"]
    one, two = await asyncio.gather(open_session(client), open_session(client))
    await client.call("remember", value="in one", session=one)
    assert [(await client.call("recall", session=each)).text for each in (one, two)] == ["in one", "nothing"]

    asked = await client.call("ask", label="who", session=two)
    assert (await asked.answer(accept("Ada"), arguments={"label": "who", "session": one})).error[
        "code"
    ] == -32602
    assert (await asked.answer(accept("Ada"))).text == "Ada"

    if front == "serve":
        for tool in ("recall", "close_session"):
            assert (await client.but("thief").call(tool, session=one)).result["isError"]
    assert (await client.but(name="another client").call("recall", session=one)).text == "in one"
    await client.call("close_session", session=one)
    for arguments in ({"session": one}, {"session": "made up"}, {}):
        dead = await client.call("recall", **arguments)
        assert dead.result["isError"]
        assert "open_session" in dead.text


async def test_handles_give_way_to_the_servers_own_names(stage, puppet):
    own = {"name": "login", "inputSchema": {"type": "object", "properties": {"session": {}}}}
    pages = {None: {"tools": [own], "nextCursor": "2"}, "2": {"tools": [{"name": "open_session"}]}}
    puppet.routine["tools/list"] = lambda params: pages[params.get("cursor")]
    puppet.routine["tools/call"] = lambda params: text_result(json.dumps(params))
    client = await stage.serve("--sessions", "handle", "--allow-tool", "[lo]*", *puppet.target)
    handle = await open_session(client, "bridge_open_session")
    first, second = [
        (await client.request("tools/list", **cursor)).result for cursor in ({}, {"cursor": "2"})
    ]
    listed = {tool["name"]: tool["inputSchema"].get("required") for tool in first["tools"] + second["tools"]}
    assert listed == {
        "bridge_open_session": None,
        "close_session": ["session"],
        "login": ["bridge_session"],
        "open_session": ["session"],
    }
    assert json.loads((await client.call("login", session=1, bridge_session=handle)).text)["arguments"] == {
        "session": 1
    }
    assert json.loads((await client.call("open_session", session=handle)).text)["arguments"] == {}
    puppet.sessions[1].crash()
    await client.process.logged("session ended")
    assert "bridge_open_session" in (await client.call("open_session", session=handle)).text
