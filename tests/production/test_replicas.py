"""`--cluster`: any replica takes any request. The replica that sees a caller first becomes its owner."""

import time
from unittest.mock import Mock

import mcp
import pytest
from aiohttp import web
from mcp.client.sse import sse_client
from mcp.types import ElicitResult

from bridge.calls.occupant import Key
from bridge.pool import ownership
from bridge.pool.leases import Leases, Node, Tenant
from tests.production.cluster import SECRET, RedisServer, joined, nginx, replicas
from tests.production.operating import (
    SAMPLES,
    at,
    fetch,
    origin_of,
    refusal_to_start,
    tokens_file,
    web_server,
)
from tests.support.clients import TASKS, accept
from tests.support.processes import eventually, paused
from tests.support.programs import sdk_server

LOST = "memory was reset"


@pytest.fixture
async def redis(stage):
    return await RedisServer(stage).start()


@pytest.fixture
async def target(stage):
    return [(await stage.http_server(sdk_server("py-1.30.0", "streamable-http"))).base + "/mcp"]


async def recalled(client):
    return (await client.call("recall")).text


async def test_calls_retries_listeners_and_cancellations_cross_the_hop(stage, redis, puppet, tmp_path):
    options = ["--auth-tokens", tokens_file(tmp_path, "ada"), "--env-from-header", "X-Key=KEY"]
    bridges = await replicas(stage, redis, 2, *options, "--cancel", "always", *puppet.target)
    assert (await bridges[1].call("ask")).status == 401
    owner, other = (
        each.but(headers={"authorization": "Bearer token-of-ada", "x-key": "k"}) for each in bridges
    )
    await owner.request("tools/list")
    listener = other.request("subscriptions/listen", notifications={"toolsListChanged": True})
    await listener.note()

    asking = other.call("ask", meta={"progressToken": "mine"}, text="é" * 1_000_000)
    session, call = await puppet.called()
    assert call["params"]["arguments"] == {"text": "é" * 1_000_000}
    session.notify("progress", progressToken=call["params"]["_meta"]["progressToken"], progress=1)
    assert (await asking.note())["params"] == {"progressToken": "mine", "progress": 1}
    session.elicit("Who?")
    retry = (await asking).answer(accept("Ada"))
    assert (await session.receive(None))["result"] == accept("Ada")
    session.reply(call, "é" * 1_000_000)
    assert (await retry).text == "é" * 1_000_000

    session.notify("tools/list_changed")
    assert (await listener.note())["method"] == "notifications/tools/list_changed"
    abandoned = other.call("slow")
    call = await session.receive("tools/call")
    abandoned.cancel()
    assert (await session.receive("notifications/cancelled"))["params"]["requestId"] == call["id"]
    mismatched = await other.call("ask", headers={"mcp-name": "another"})
    assert (mismatched.status, mismatched.error["code"]) == (400, -32020)
    assert puppet.sessions == [session]
    assert not other.process.children()


async def test_handles_and_tasks_cross_the_hop(stage, redis, puppet):
    puppet.hello["capabilities"]["tasks"] = {"requests": {"tools": {"call": {}}}}
    puppet.tools = [
        {"name": "job", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}}
    ]
    task = {"taskId": "theirs", "status": "working", "ttl": 60_000}
    puppet.routine |= {"tools/call": {"task": task}, "tasks/get": task}
    bridges = await replicas(stage, redis, 2, "--sessions", "handle", *puppet.target)
    owner, other = (each.but(capabilities=TASKS) for each in bridges)
    handle = (await owner.call("open_session")).result["structuredContent"]["session"]
    task_id = (await other.call("job", session=handle)).result["taskId"]
    for replica in (other, owner):
        assert (await replica.request("tasks/get", taskId=task_id)).result["status"] == "working"
    assert "error" in (await other.but("a-stranger").request("tasks/get", taskId=task_id)).reply


async def test_official_clients_of_every_age_work_through_nginx(stage, redis, target):
    balanced = await nginx(stage, await replicas(stage, redis, 2, "--allow-anonymous", *target))

    async def answer(context, question):
        return ElicitResult(action="accept", content={"name": question.message})

    url, sse = balanced.wire.url, sse_client(f"{origin_of(balanced)}/sse")
    for way, mode in [(url, "2026-07-28"), (url, "legacy"), (sse, "legacy")]:
        async with mcp.Client(way, mode=mode, elicitation_callback=answer) as client:
            await client.call_tool("remember", {"value": mode})
            assert (await client.call_tool("ask", {"label": "Ada", "times": 2})).content[0].text == "Ada,Ada"
            assert (await client.call_tool("recall")).content[0].text == mode


async def test_a_race_for_a_new_caller_opens_one_session(stage, redis, puppet):
    puppet.echo()
    calls = [each.call("echo") for each in await replicas(stage, redis, 3, *puppet.target) for _ in range(10)]
    assert [(await call).text for call in calls] == ["ok"] * 30
    assert len(puppet.sessions) == 1


async def test_a_hop_needs_the_secret(stage, redis, puppet):
    for mistake, cluster, secret in [
        ("SECRET", redis.url, "short"),
        ("redis://", "host:1", "long" * 4),
        ("options", f"{redis.url}?pasword=x", "long" * 4),
    ]:
        env = {"MCP_BRIDGE_SECRET": secret}
        assert mistake in await refusal_to_start(stage, "--cluster", cluster, *puppet.target, env=env)
    (owner,) = await replicas(stage, redis, 1, *puppet.target)
    outsider = await stage.serve("--cluster", redis.url, *puppet.target, env={"MCP_BRIDGE_SECRET": "x" * 16})
    await owner.request("tools/list")
    for refused in (
        await outsider.call("echo"),
        await owner.call("echo", headers={"x-mcp-bridge-hop": "a.b"}),
    ):
        assert refused.status == 403
        assert "MCP_BRIDGE_SECRET" in refused.error["message"]
    assert (await fetch(owner, "/.replica/holds", "POST")).status == 403
    assert puppet.sessions[0].count("tools/call") == 0


async def test_a_hop_is_good_for_one_request_only(stage, redis, puppet):
    hops = []

    async def record(request):
        hops.append((dict(request.headers), await request.read()))
        return web.Response(status=202)

    advertised = await web_server(stage, record)
    owner = await stage.serve("--cluster", redis.url, "--advertise", advertised, *puppet.target, env=SECRET)
    await owner.request("tools/list")
    other = await stage.serve("--cluster", redis.url, *puppet.target, env=SECRET)
    await other.request("tools/list", cursor="one", headers={"cookie": "a=b"})
    ((headers, body),) = hops
    assert "cookie" not in map(str.lower, headers)
    for replica, path, data, status in [
        (owner, "/mcp", body.replace(b"one", b"two"), 403),
        (owner, "/messages", body, 403),
        (other, "/mcp", body, 421),
        (owner, "/mcp", body, 200),
    ]:
        assert (await fetch(replica, path, "POST", headers, data=data)).status == status


async def test_the_callers_of_a_dead_owner_are_told_and_served_again(stage, redis, target):
    owner, other = await replicas(stage, redis, 2, *target)
    await owner.call("remember", value="before")
    await owner.but("only-lists").request("tools/list")
    parked = await other.call("ask", label="parked")
    running = other.call("work", label="cut", meta={"progressToken": 1})
    await running.note()
    await owner.process.kill()
    died = time.monotonic()

    assert "outcome is unknown" in (await running).error["message"]
    told = await parked.answer(accept("Ada"))
    assert told.result["isError"]
    assert LOST in told.text
    assert await recalled(other) == "nothing"
    assert time.monotonic() - died < 15
    assert await recalled(other.but("only-lists")) == "nothing"
    assert (await other.call("runs", label="parked")).text == "1"


async def test_the_records_that_an_earlier_run_left_are_read(stage, redis, remote):
    for line in (SAMPLES / "redis-records.txt").read_text().splitlines():
        await redis.command(line.replace("http://127.0.0.1:1", remote.base), "\t")
    (replica,) = await replicas(stage, redis, 1, *remote.target)
    assert LOST in (await replica.call("t")).text
    assert (await replica.call("t")).text == "ok"


async def test_a_paused_owner_never_serves_a_session_that_has_moved(stage, redis, target):
    owner, other = await replicas(stage, redis, 2, *target)
    await owner.call("remember", value="stale")
    await owner.but("away").call("remember", value="unmoved")
    with paused(owner.process):
        assert "outcome is unknown" in (await other.call("recall")).error["message"]
        assert LOST in await recalled(other)
        waiting = [owner.call("recall") for _ in range(5)]  # the first thing that it sees on waking
        await other.call("remember", value="fresh")
    assert [(await call).text for call in waiting] == ["fresh"] * 5
    assert await recalled(other.but("away")) == "unmoved"
    await owner.process.logged("session ended", reason="the session has moved to another replica")


async def test_sessions_outlast_redis(stage, redis, target):
    owner, other = await replicas(stage, redis, 2, *target)
    await owner.call("remember", value="kept")
    await redis.process.kill()
    for replica in (owner, other):
        await replica.process.logged("Redis cannot be reached")
        assert await recalled(replica) == "kept"
        assert (await fetch(replica, "/readyz")).status == 200
    await owner.but(name="begun in the outage").call("remember", value="too")
    refused = await other.but("new").call("recall", id="mine")
    assert (refused.status, refused.reply["id"], refused.headers["retry-after"]) == (503, "mine", "1")
    assert "Redis" in refused.error["message"]

    seen = len(other.process.log)
    await redis.start()
    await joined(other, 2, after=seen)
    assert [await recalled(each) for each in (other, other.but("new"))] == ["kept", "nothing"]

    async def recorded_again():
        return len(await redis.command("KEYS mcp-bridge:owner:*")) == 2

    await eventually(recorded_again)
    await owner.process.kill()
    assert LOST in await recalled(other)
    assert LOST in await recalled(other.but(name="begun in the outage"))


async def test_an_owner_that_is_cut_off_from_redis_keeps_its_sessions(stage, redis, target):
    await redis.command("ACL SETUSER far on >a-password ~* +@all")
    far = await stage.serve("--cluster", f"unix://far:a-password@{redis.socket}", *target, env=SECRET)
    near = await stage.serve("--cluster", redis.url, *target, env=SECRET)
    await far.call("remember", value="kept")
    await joined(near, 2)
    await redis.command("ACL DELUSER far")
    await joined(near, 1)
    assert await recalled(near) == "kept"
    assert b"a-password" not in far.process.stderr


async def test_a_draining_replica_finishes_its_calls_and_takes_no_new_callers(stage, redis, target):
    leaving, staying = await replicas(stage, redis, 2, "--drain-timeout", 60, *target)
    parked = await leaving.call("ask", label="who")
    await staying.but("listener").request("tools/list")
    listener = leaving.but("listener").request("subscriptions/listen", notifications={})
    await listener.note()
    leaving.process.process.terminate()
    await leaving.process.logged("draining")
    assert (await leaving.but("new").call("remember", value="elsewhere")).text == "ok"
    assert (await parked.answer(accept("Ada"), client=staying)).text == "Ada"
    assert await leaving.process.exited() == 0
    await listener
    assert await recalled(staying.but("new")) == "elsewhere"
    assert LOST in await recalled(staying)


async def test_servers_of_one_file_are_placed_apart(stage, redis, puppet, tmp_path):
    puppet.echo()
    config = tmp_path / "bridge.toml"
    config.write_text("".join(f"[servers.'{name}']\ncommand = {puppet.command}\n" for name in ("a", "b é")))
    first, second = await replicas(stage, redis, 2, "--config", config)
    for replica, name in [(first, "a"), (second, "b%20%C3%A9"), (second, "a"), (first, "b%20%C3%A9")]:
        assert (await at(replica, f"/{name}/mcp").call("echo")).text == "ok"
    assert [len(each.process.children()) for each in (first, second)] == [1, 1]


async def test_an_unused_tenant_is_let_go_and_its_loss_is_remembered(redis, monkeypatch):
    monkeypatch.setattr(ownership, "ROLL_CALL", 0)
    monkeypatch.setattr(ownership, "CONFIRM_EVERY", 0)
    pool, leases = Mock(), Leases(redis.url, Node("only", "http://127.0.0.1:1"))
    replica = ownership.Ownership(leases, {"server": pool}, holds=None)
    busy, idle, key = Tenant("server", "busy"), Tenant("server", "idle"), Key("idle", "", "client:editor")
    await replica.beat()
    for tenant in (busy, idle):
        await replica.owner(tenant, afresh=False)
    await pool.losses.ledger(key, True)
    await replica.review(in_use=busy.__eq__)
    assert [await replica.owns(tenant) for tenant in (busy, idle)] == [True, False]
    pool.disown.assert_called_once_with("idle")
    await replica.owner(idle, afresh=False)
    pool.losses.record.assert_called_once_with(key)
    await leases.close()
