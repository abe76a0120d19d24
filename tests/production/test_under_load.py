"""Three replicas behind nginx in strict round-robin, so that the rounds of a call land on different ones."""

import asyncio
import itertools

import pytest

from tests.production.cluster import RedisServer, joined, nginx, replicas
from tests.production.operating import metric, tokens_file
from tests.support.clients import accept
from tests.support.processes import eventually, paused
from tests.support.programs import sdk_server

USERS = [f"user{number}" for number in range(9)]
pytestmark = pytest.mark.timeout(400)


@pytest.fixture
async def cluster(stage, tmp_path):
    """Each replica owns a third of the users. All use one server, which counts what it runs."""
    redis = await RedisServer(stage).start()
    server = await stage.http_server(sdk_server("ts-1.32.3", "streamable-http"))
    tokens = tokens_file(tmp_path, *USERS)
    bridges = await replicas(stage, redis, 3, "--auth-tokens", tokens, f"{server.base}/mcp")
    for user, owner in zip(USERS, itertools.cycle(bridges)):
        await owner.but(f"token-of-{user}").request("tools/list")
    balanced = await nginx(stage, bridges)
    return redis, bridges, [balanced.but(f"token-of-{user}") for user in USERS]


async def converse(client, label):
    """Whether a call of three rounds got through. If it did, its result is its own."""
    exchange = await client.call("ask", label=label, times=2)
    for round in ("first", "second"):
        if (exchange.reply or {}).get("result", {}).get("resultType") != "input_required":
            return False
        assert exchange.question["message"] == label
        exchange = await exchange.answer(accept(f"{round} {label}"))
    if (exchange.reply or {}).get("result", {"isError": True}).get("isError"):
        return False
    assert exchange.text == f"first {label},second {label}"
    return True


async def runs(client, labels):
    return {label: int((await client.call("runs", label=label)).text) for label in labels}


async def test_a_thousand_calls_of_three_rounds(cluster):
    _, bridges, clients = cluster

    async def work(client, labels):
        assert [label for label in labels if not await converse(client, label)] == []
        assert set((await runs(client, labels)).values()) == {1}

    shares = [[f"{worker}.{number}" for number in range(25)] for worker in range(40)]
    await asyncio.gather(*map(work, itertools.cycle(clients), shares))
    asked = [
        await metric(each.but("token-of-user0"), "calls_total", outcome="input_required") for each in bridges
    ]
    assert sum(asked) == 2000
    assert all(asked)


async def test_a_kill_a_pause_and_a_redis_restart(cluster):
    redis, (killed, sleeper, steady), clients = cluster
    outcomes, latest, serials, over = {}, {}, itertools.count(), asyncio.Event()

    async def work(user, client):
        while not over.is_set():
            serial = next(serials)
            outcomes[f"call {serial}"] = succeeded = await converse(client, f"call {serial}")
            latest[user] = serial if succeeded else -1

    async def everyone_is_served():
        since = next(serials)
        await eventually(lambda: all(latest.get(user, -1) > since for user in USERS))

    async with asyncio.TaskGroup() as load:
        for user, client in zip(USERS, clients, strict=True):
            load.create_task(work(user, client))
        await everyone_is_served()
        await killed.process.kill()
        await everyone_is_served()

        await joined(steady, 2)
        bystander = steady.but("token-of-user1", name="bystander")
        await bystander.call("remember", value="on the sleeper")
        with paused(sleeper.process):
            await joined(steady, 1)
            assert "memory was reset" in (await bystander.call("recall")).text
        await joined(steady, 2)
        await everyone_is_served()

        for user, client in zip(USERS, clients, strict=True):
            await client.call("remember", value=user)
        failures, seen = list(outcomes.values()).count(False), len(steady.process.log)
        await redis.process.kill()
        await steady.process.logged("Redis cannot be reached")
        await everyone_is_served()
        await redis.start()
        await joined(steady, 2, after=seen)
        await everyone_is_served()
        over.set()

    assert list(outcomes.values()).count(False) == failures > 0
    assert [(await client.call("recall")).text for client in clients] == USERS
    for label, count in (await runs(clients[0], outcomes)).items():
        assert outcomes[label] <= count <= 1
