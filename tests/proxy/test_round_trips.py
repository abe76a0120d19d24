"""Questions become round trips: state, answers, retries, expiry and doubt."""

import asyncio
import json

import pytest

from tests.support.clients import accept, sampled
from tests.support.puppets import FORM

SAMPLING = {"messages": [], "maxTokens": 5}
URL_STEP = {"mode": "url", "elicitationId": "e1", "url": "https://example.com/login", "message": "Log in"}


async def parked(client, puppet, tool="t", **arguments):
    call = client.call(tool, **arguments)
    session = puppet.sessions[0] if puppet.sessions else await puppet.session()
    request = await session.receive("tools/call")
    session.elicit(f"from {tool}")
    return await call, session, request


@pytest.fixture
async def client(stage, puppet):
    return await stage.serve(*puppet.target)


async def test_questions_that_come_together_go_out_together(client, puppet):
    call = client.call("t")
    session, request = await puppet.called()
    tools = {**SAMPLING, "tools": [{"name": "f", "inputSchema": {"type": "object"}}]}
    together = [
        ("elicitation/create", {"message": "m", "requestedSchema": FORM}),
        ("elicitation/create", URL_STEP),
    ]
    together.append(("sampling/createMessage", tools))
    frames = [
        {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        for id, (method, params) in enumerate(together)
    ]
    session.write(b"\n".join(json.dumps(frame).encode() for frame in frames))
    url = {key: value for key, value in URL_STEP.items() if key != "elicitationId"}
    assert (await call).questions == {
        "elicitation-1": {"method": "elicitation/create", "params": together[0][1]},
        "elicitation-2": {"method": "elicitation/create", "params": url},
        "sampling-1": {"method": "sampling/createMessage", "params": tools},
    }

    partly = await call.retry({"sampling-1": {**sampled("x"), "new": 1}, "unknown": {}})
    assert await session.receive() == {"jsonrpc": "2.0", "id": 2, "result": {**sampled("x"), "new": 1}}
    assert partly.questions.keys() == {"elicitation-1", "elicitation-2"}
    last = partly.answer({"action": "cancel"})
    assert [(await session.receive())["id"] for _ in range(2)] == [0, 1]
    session.reply(request, "done")
    assert (await last).text == "done"
    assert session.count("tools/call") == 1


async def test_a_bad_retry_leaves_the_call_unharmed(stage, client, puppet):
    call, session, request = await parked(client, puppet, a=1, b=[2.5, "x"])
    state, good = call.result["requestState"], dict.fromkeys(call.questions, accept("Ada"))
    altered = state[:-1] + ("0" if state[-1] != "0" else "1")
    for retry, naming in [
        (call.retry(good, requestState=altered), "altered"),
        (call.retry(good, requestState="junk"), "not issued here"),
        (call.retry(good, arguments={"a": "1", "b": [2.5, "x"]}), "other arguments"),
        (call.retry(good, name="other"), "other arguments"),
        (call.retry(good, client=client.but("another user")), "another caller"),
        (call.retry(good, client=await stage.serve(*puppet.target)), "restart"),
        (call.answer({"action": "maybe"}), "inputResponses[elicitation-1]"),
        (call.answer("yes"), "inputResponses"),
    ]:
        assert (await retry).error["code"] == -32602
        assert naming in retry.error["message"]
    await session.sync()
    retry = call.retry(good, arguments={"b": [2.5, "x"], "a": 1}, meta={"progressToken": "new"})
    assert (await session.receive())["result"] == accept("Ada")
    session.reply(request, "done")
    assert (await retry).text == "done"


async def test_a_resent_retry_gets_the_same_outcome(client, puppet):
    first, session, request = await parked(client, puppet)
    copies = [first.answer(accept("Ada")) for _ in range(3)]
    await session.receive(None)
    session.elicit("again")
    second = await copies[0]
    assert [(await copy).result for copy in [*copies, first.answer(accept("Eve"))]] == [second.result] * 4
    last = second.answer(accept("Bo"))
    assert (await session.receive(None))["result"] == accept("Bo")
    session.reply(request, "done")
    assert (await last).result == (await second.answer(accept("Eve"))).result
    await session.sync()


async def test_a_retry_whose_connection_broke_can_be_sent_again(stage, puppet):
    client = await stage.serve("--cancel", "never", *puppet.target)
    call, session, request = await parked(client, puppet)
    broken = call.answer(accept("Ada"))
    await session.receive(None)
    broken.cancel()
    await client.process.logged("request", outcome="cancelled")
    again = call.answer(accept("Ada"))
    session.reply(request, "done")
    assert (await again).text == "done"


async def test_a_result_that_comes_while_parked_is_kept(client, puppet):
    call, session, request = await parked(client, puppet)
    session.reply(request, "did not wait")
    await session.sync()
    assert (await call.answer(accept("Ada"))).text == "did not wait"
    assert (await session.receive())["result"] == accept("Ada")


async def test_a_withdrawn_question_is_not_answered(client, puppet):
    call, session, request = await parked(client, puppet)
    session.notify("cancelled", requestId=0)
    session.reply(request, "timed out")
    await session.sync()
    assert (await call.answer(accept("late"))).text == "timed out"
    await session.sync()


async def test_answers_without_state_serve_a_fresh_call(stage, puppet, tmp_path):
    (config := tmp_path / "bridge.toml").write_text('[tools.t]\nkeys = ["who"]\n')
    client = await stage.wrap("--config", config, *puppet.target)
    call = client.request(
        "tools/call", name="t", inputResponses={"who": accept("Ada"), "sampling-1": sampled("x")}
    )
    session, request = await puppet.called()
    session.elicit("who?")
    assert (await session.receive())["result"] == accept("Ada")
    session.ask("sampling/createMessage", **SAMPLING)
    assert (await session.receive())["result"] == sampled("x")
    session.reply(request, "no round trip")
    assert (await call).text == "no round trip"


async def test_expiry_answers_the_server_and_frees_the_call(stage, puppet):
    client = await stage.serve("--input-timeout", 0.2, "--max-parked", 1, *puppet.target)
    call, session, request = await parked(client, puppet)
    assert "--input-timeout" in (await session.receive())["error"]["message"]
    session.refuse(request, 1)
    assert "expired" in (await call.answer(accept("late"))).error["message"]
    assert (await parked(client, puppet))[0].questions


async def test_one_identity_parks_no_more_than_its_limit(stage, puppet):
    client = await stage.serve("--max-parked", 1, *puppet.target)
    first, session, _ = await parked(client, puppet)
    second, _, _ = await parked(client, puppet)
    assert (second.status, "--max-parked" in second.error["message"]) == (429, True)
    assert (await session.receive())["id"] == 1
    first.answer(accept("Ada"))
    assert (await session.receive())["result"] == accept("Ada")


@pytest.mark.parametrize(
    ("declared", "method", "params", "required"),
    [
        ({}, "sampling/createMessage", SAMPLING, {"sampling": {}}),
        ({"sampling": {}}, "sampling/createMessage", {"tools": [{}]}, {"sampling": {"tools": {}}}),
        ({"elicitation": {}}, "elicitation/create", URL_STEP, {"elicitation": {"url": {}}}),
        ({"elicitation": {"url": {}}}, "elicitation/create", {}, {"elicitation": {"form": {}}}),
    ],
)
async def test_undeclared_kinds_are_never_sent(client, puppet, declared, method, params, required):
    client = client.but(capabilities=declared)
    failing = client.call("t")
    session, request = await puppet.called()
    session.ask(method, **params)
    assert "error" in await session.receive()
    session.reply(request, {"content": [], "isError": True})
    assert ((await failing).status, failing.error["code"]) == (400, -32021)
    assert failing.error["data"] == {"requiredCapabilities": required}

    coping = client.call("t")
    request = await session.receive()
    session.ask(method, **params)
    await session.receive()
    session.reply(request, "fell back")
    assert (await coping).text == "fell back"


async def test_a_question_with_no_call_is_refused_and_not_kept(client, puppet):
    listing = client.request("prompts/list")
    session, request = await puppet.called("prompts/list")
    session.elicit("during a list")
    assert "error" in await session.receive()
    session.ask("made/up")
    assert (await session.receive())["error"]["code"] == -32601
    session.reply(request, {"prompts": []})
    assert (await listing).result["resultType"] == "complete"
    puppet.echo()
    assert (await client.call("t")).text == "ok"


async def two_running(client, puppet):
    calls = {name: client.call(name) for name in "ab"}
    session = await puppet.session()
    requests = [await session.receive("tools/call") for _ in calls]
    return calls, session, {request["params"]["name"]: request for request in requests}


async def test_elimination_finds_the_asker(client, puppet):
    calls, session, requests = await two_running(client, puppet)
    session.elicit("from b")
    session.reply(requests["a"], "a done")
    assert (await calls["a"]).text == "a done"
    assert (await calls["b"]).question["message"] == "from b"


async def test_doubt_is_said_and_the_answer_still_reaches_the_question(client, puppet):
    calls, session, requests = await two_running(client, puppet)
    id = session.elicit("Sure?")
    (carrier,) = (await asyncio.wait([call.done for call in calls.values()], return_when="FIRST_COMPLETED"))[
        0
    ]
    name, other = "ab" if carrier is calls["a"].done else "ba"
    assert calls[name].question["message"] in (
        "[Asked by one of: a, b] Sure?",
        "[Asked by one of: b, a] Sure?",
    )
    assert sorted(calls[name].question["_meta"]["mcp-bridge/askedByOneOf"]) == ["a", "b"]
    session.reply(requests[name], "not me")
    await session.sync()
    assert (await calls[name].answer(accept("Ada"))).text == "not me"
    assert await session.receive() == {"jsonrpc": "2.0", "id": id, "result": accept("Ada")}
    session.reply(requests[other], "me")
    assert (await calls[other]).text == "me"


async def test_a_calls_own_stream_is_proof(stage):
    puppet = await stage.puppet("streamable-http")
    calls, session, requests = await two_running(await stage.serve(*puppet.target), puppet)
    for name in "ba":
        session.elicit(f"from {name}", via=requests[name])
    assert [(await calls[name]).question["message"] for name in "ab"] == ["from a", "from b"]


async def test_a_tool_declared_not_to_ask_causes_no_doubt(stage, puppet, tmp_path):
    (config := tmp_path / "bridge.toml").write_text("[tools.a]\nasks = false\n")
    calls, session, _ = await two_running(await stage.serve("--config", config, *puppet.target), puppet)
    session.elicit("from b")
    assert (await calls["b"]).question["message"] == "from b"


async def test_url_required_is_asked_then_resent_once(stage, puppet):
    client = await stage.serve("--url-timeout", 600, *puppet.target)
    call = client.call("t", text="same")
    session, request = await puppet.called()
    session.refuse(request, -32042, data={"elicitations": [URL_STEP]})
    assert (await call).question == {"mode": "url", "url": URL_STEP["url"], "message": "Log in"}
    retry = call.answer({"action": "accept"})
    await session.sync()
    session.notify("elicitation/complete", elicitationId="e1")
    resent = await session.receive("tools/call")
    assert resent["params"] == request["params"]
    session.refuse(resent, -32042, data={"elicitations": [URL_STEP]})
    assert (await (await retry).answer({"action": "decline"})).result["isError"]
    assert retry.notes.empty()

    unable = client.but(capabilities={"elicitation": {}}).call("t")
    session.refuse(await session.receive("tools/call"), -32042, data={"elicitations": [URL_STEP]})
    assert (await unable).error["code"] == -32021
    assert session.count("tools/call") == 3
