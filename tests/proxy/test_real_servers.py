"""One suite of round trips, over every front and transport, on three generations of both SDKs."""

import asyncio

import pytest

from tests.support.clients import EVERYTHING, accept, sampled
from tests.support.programs import sdk_server

SDKS = ["py-1.2.1", "py-1.9.4", "py-1.30.0", "ts-1.0.4", "ts-1.12.3", "ts-1.32.3"]
FIRST_GENERATION = ("py-1.2.1", "ts-1.0.4")
SERVERS = [
    (sdk, transport)
    for sdk in SDKS
    for transport in ("stdio", "sse", "streamable-http")
    if transport != "streamable-http" or sdk not in FIRST_GENERATION
]


async def target_of(stage, sdk, transport, port=None):
    if transport == "stdio":
        return None, ["--", *sdk_server(sdk)]
    server = await stage.http_server(sdk_server(sdk, transport), port)
    return server, [server.base + ("/sse" if transport == "sse" else "/mcp")]


async def keeps_state(client):
    await client.call("remember", value="kept")
    assert (await client.call("recall")).text == "kept"


async def samples(client):
    asked = await client.call("sample", label="haiku")
    assert asked.question["messages"][0]["content"]["text"] == "haiku"
    assert (await asked.answer(sampled("five seven five"))).text == "five seven five"
    assert (await client.call("runs", label="haiku")).text == "1"


async def lists_roots(client):
    asked = await client.call("roots")
    assert (await asked.answer({"roots": [{"uri": "file:///work"}]})).text == "file:///work"


async def elicits_twice(client):
    first = await client.call("ask", label="twice", times=2)
    second = await first.answer(accept("Ada"))
    assert second.result["requestState"] != first.result["requestState"]
    assert (await second.answer({"action": "decline"})).text == "Ada,decline"
    assert (await client.call("runs", label="twice")).text == "1"


async def asks_in_prompts_and_reads(client):
    prompt = await client.request("prompts/get", name="greeting", arguments={"topic": "tea"})
    assert (await prompt.answer(accept("Ada"))).result["messages"][0]["content"]["text"] == "tea for Ada"
    read = await client.request("resources/read", uri="test://asking")
    assert (await read.answer(accept("Ada"))).result["contents"][0]["text"] == "Ada"


async def twelve_at_once(client, tool, answer, shown):
    """A server that stalls for longer than a turn causes doubt, so a busy machine gets more attempts."""

    async def converse(label):
        call, sure = await client.call(tool, label=label), True
        while call.result["resultType"] == "input_required":
            answers = {}
            for key, question in call.questions.items():
                marked = "mcp-bridge/askedByOneOf" in question["params"].get("_meta", {})
                asker = shown(question["params"]).rpartition("] ")[2]
                assert marked or asker == label
                answers[key], sure = answer(f"to {asker}"), sure and not marked
            call = await call.retry(answers)
        assert call.text == f"to {label}"
        assert (await client.call("runs", label=label)).text == "1"
        return sure

    for attempt in range(3):
        if all(await asyncio.gather(*[converse(f"{tool} {attempt}.{number}") for number in range(12)])):
            return
    pytest.fail("some questions were marked in every attempt")


async def overlaps(client):
    calls = [client.call("meet", group="first time", size=8) for _ in range(8)]
    assert [(await call).text for call in calls] == ["met"] * 8


async def reports_progress(client):
    call = client.call("work", label="job", meta={"progressToken": "mine"})
    assert (await call.note())["params"] == {"progressToken": "mine", "progress": 1, "total": 2}
    await client.call("meet", group="job", size=1)
    assert (await call).text == "done"


async def is_not_blocked_by_an_abandoned_question(client):
    await client.call("sample", label="abandoned")
    assert (await client.call("echo", text="still here")).text == "still here"
    assert (await (await client.call("sample", label="next")).answer(sampled("fine"))).text == "fine"


@pytest.mark.parametrize(("sdk", "transport"), SERVERS)
async def test_round_trips(stage, front, sdk, transport):
    _, target = await target_of(stage, sdk, transport)
    client = await stage.bridge(front, *(["--client-roots"] if front == "serve" else []), *target)
    client = client.but(capabilities={**EVERYTHING, "roots": {}})
    discovered = (await client.request("server/discover")).result
    assert discovered["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "sdk-server"
    await keeps_state(client)
    await samples(client)
    await lists_roots(client)
    if sdk not in ("py-1.2.1", "py-1.9.4"):  # these have no elicitation
        await elicits_twice(client)
        await asks_in_prompts_and_reads(client)
        await twelve_at_once(client, "ask", accept, lambda question: question["message"])
    if sdk != "py-1.2.1":  # it serves one request at a time
        await twelve_at_once(client, "sample", sampled, lambda asked: asked["messages"][0]["content"]["text"])
        await overlaps(client)
        await reports_progress(client)
        await is_not_blocked_by_an_abandoned_question(client)


@pytest.mark.parametrize("sdk", SDKS)
async def test_what_kills_old_servers_never_reaches_them(stage, sdk):
    client = await stage.serve("--", *sdk_server(sdk))
    await client.call("remember", value="alive")
    unknown = await client.request("made/up")
    assert (unknown.status, unknown.error["code"]) == (404, -32601)
    await client.send({"jsonrpc": "2.0", "method": "notifications/made-up"})
    await client.request("resources/read", uri="no scheme", inputResponses={"elicitation-1": accept("x")})
    assert (await client.request("tools/call", name="echo", arguments="text")).error["code"] == -32602
    nested = "x"
    for _ in range(125):
        nested = [nested]
    assert (await client.call("echo", text="deep", unused=nested)).text == "deep"
    assert (await client.call("recall")).text == "alive"


@pytest.mark.parametrize("sdk", ["py-1.9.4", "py-1.30.0", "ts-1.32.3"])
async def test_a_cancelled_call_leaves_the_session_usable(stage, sdk):
    client = await stage.serve("--", *sdk_server(sdk))
    await client.call("remember", value="alive")
    call = client.call("work", label="never", meta={"progressToken": 1})
    await call.note()
    call.cancel()
    await client.process.logged("request", outcome="cancelled")
    if sdk == "py-1.9.4":
        await client.process.logged("cancellation withheld")
    assert (await (await client.call("sample", label="after")).answer(sampled("yes"))).text == "yes"
    assert (await client.call("recall")).text == "alive"


@pytest.mark.parametrize(("sdk", "transport"), [each for each in SERVERS if each[1] != "stdio"])
async def test_a_restart_is_told_once_and_runs_nothing(stage, sdk, transport):
    server, target = await target_of(stage, sdk, transport)
    client = await stage.serve(*target)
    await client.call("remember", value="before")
    await server.kill()
    server, _ = await target_of(stage, sdk, transport, server.port)
    told = await client.call("remember", value="unaware")
    assert told.result["isError"]
    assert "memory was reset" in told.text
    assert (await client.call("recall")).text == "nothing"

    running = client.call("work", label="cut", meta={"progressToken": 1})
    await running.note()
    await server.kill()
    assert "outcome is unknown" in (await running).error["message"]
    await target_of(stage, sdk, transport, server.port)
    if "memory was reset" not in running.error["message"]:
        assert "memory was reset" in (await client.call("recall")).text
    assert (await client.call("recall")).text == "nothing"


async def test_closing_a_session_does_not_break_a_server_that_dies_of_delete(stage):
    _, target = await target_of(stage, "py-1.9.4", "streamable-http")
    client = await stage.serve("--max-sessions", 1, *target)
    for name in ("one", "two", "three"):
        assert (await client.but(name=name).call("echo", text=name)).text == name
