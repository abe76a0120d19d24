"""subscriptions/listen."""

import asyncio
import json

import psutil
import pytest

from adapters.revisions import SUBSCRIPTION_ID
from tests.support.processes import eventually


@pytest.fixture
def puppet(puppet):
    puppet.routine |= {"resources/subscribe": {}, "resources/unsubscribe": {}}
    puppet.echo()
    return puppet


async def listen(client, **wanted):
    listener = client.request("subscriptions/listen", notifications=wanted)
    first = await listener.note()
    assert first["method"] == "notifications/subscriptions/acknowledged"
    assert first["params"]["_meta"] == {SUBSCRIPTION_ID: listener.message["id"]}
    listener.honoured = first["params"]["notifications"]
    return listener


async def heard(listener):
    note = await listener.note()
    assert note["params"]["_meta"][SUBSCRIPTION_ID] == listener.message["id"]
    return note["params"].get("uri", note["method"].split("/")[1])


async def test_only_what_was_asked_for_is_heard(stage, front, puppet):
    del puppet.hello["capabilities"]["prompts"]
    client = await stage.bridge(front, *puppet.target)
    wanted = {"toolsListChanged": True, "resourceSubscriptions": ["file:///a"]}
    listener = await listen(client, promptsListChanged=True, **wanted)
    assert listener.honoured == wanted
    session = await puppet.session()
    session.notify("resources/list_changed")
    for uri in ("file:///ab", "file:///a", "file:///a/part"):
        session.notify("resources/updated", uri=uri)
    session.notify("tools/list_changed")
    assert [await heard(listener) for _ in range(3)] == ["file:///a", "file:///a/part", "tools"]

    client.process.process.terminate() if front == "serve" else client.process.process.stdin.close()
    assert (await listener).result["_meta"][SUBSCRIPTION_ID] == listener.message["id"]
    assert listener.result["resultType"] == "complete"


async def test_listeners_share_a_subscription_that_outlives_the_session(stage, front, puppet):
    client = await stage.bridge(front, *puppet.target)
    leaving, staying = [await listen(client, resourceSubscriptions=["a://b"]) for _ in range(2)]
    session = await puppet.session()
    leaving.cancel()
    await client.process.logged("request", outcome="cancelled")
    session.notify("resources/updated", uri="a://b")
    assert await heard(staying) == "a://b"
    assert (session.count("resources/subscribe"), session.count("resources/unsubscribe")) == (1, 0)

    session.crash()
    successor = await puppet.session()
    await eventually(lambda: successor.count("resources/subscribe"))
    successor.notify("resources/updated", uri="a://b")
    assert await heard(staying) == "a://b"
    staying.cancel()
    await eventually(lambda: successor.count("resources/unsubscribe"))


async def test_a_subscription_that_the_server_refuses_is_not_acknowledged(stage, puppet):
    del puppet.routine["resources/subscribe"]
    listening = asyncio.create_task(listen(await stage.wrap(*puppet.target), resourceSubscriptions=["a://b"]))
    session, request = await puppet.called("resources/subscribe")
    session.refuse(request, -32601)
    assert (await listening).honoured == {}


async def test_a_listener_hears_all_of_its_own_handles_and_nobody_elses(stage, puppet):
    client = await stage.serve("--sessions", "handle", *puppet.target)
    listener = await listen(client.but("ada"), toolsListChanged=True, resourceSubscriptions=["a://b"])
    await client.but("ada").call("open_session")
    own = puppet.sessions[-1]
    await client.but("eve").call("open_session")
    other = puppet.sessions[-1]
    assert (own.count("resources/subscribe"), other.count("resources/subscribe")) == (1, 0)
    other.notify("tools/list_changed")
    await other.sync()
    own.notify("resources/updated", uri="a://b")
    assert await heard(listener) == "a://b"


async def test_a_listener_that_does_not_read_costs_bounded_memory(stage, puppet):
    client = await stage.serve(*puppet.target)
    message = client.envelope("subscriptions/listen", notifications={"resourceSubscriptions": ["a://b"]})
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "subscriptions/listen"}
    async with stage.http.post(client.wire.url, json=message, headers=headers, read_bufsize=1024):
        session, bridge = await puppet.session(), psutil.Process(client.process.pid)
        before = bridge.memory_info().rss
        for batch in range(100):
            for number in range(1000):
                session.notify("resources/updated", uri=f"a://b/{batch}/{number}/{'x' * 1000}")
            await session.sync()
        assert bridge.memory_info().rss - before < 30e6
        assert json.loads((await client.call("t")).raw)["result"]["content"]
