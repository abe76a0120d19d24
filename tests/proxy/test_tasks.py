"""Legacy tasks through the tasks extension."""

import pytest

from tests.support.clients import EVERYTHING, TASKS, accept, text_result
from tests.support.processes import eventually
from tests.support.programs import published

RELATED = {"io.modelcontextprotocol/related-task": {"taskId": "legacy"}}
WORKING = {"taskId": "legacy", "status": "working", "ttl": 60000, "pollInterval": 100}


@pytest.fixture
async def client(stage, puppet):
    puppet.hello["capabilities"]["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
    puppet.tools = [{"name": name, "execution": {"taskSupport": name}} for name in ("optional", "required")]
    puppet.routine["tasks/get"] = WORKING
    return (await stage.serve(*puppet.target)).but(capabilities={**EVERYTHING, **TASKS})


async def started(client, puppet, tool="optional"):
    call = client.call(tool)
    session, request = await puppet.called()
    assert request["params"]["task"] == {}
    session.reply(request, {"task": WORKING})
    return call, session, await session.receive("tasks/result")


async def reaches(client, id, status):
    async def polled():
        task = (await client.request("tasks/get", taskId=id)).result
        return task["status"] == status and task

    return await eventually(polled)


async def test_a_task_with_a_question(client, puppet):
    call, session, pending = await started(client, puppet)
    id = (await call).result["taskId"]
    assert id != "legacy"
    assert {
        "resultType": "task",
        "status": "working",
        "ttlMs": 60000,
        "pollIntervalMs": 100,
    }.items() <= call.result.items()
    listener = client.request("subscriptions/listen", notifications={"taskIds": [id, "made up"]})
    assert (await listener.note())["params"]["notifications"] == {"taskIds": [id]}

    session.elicit("Which?", _meta=RELATED)
    pushed = (await listener.note())["params"]
    assert pushed["inputRequests"] == (await reaches(client, id, "input_required"))["inputRequests"]
    assert "_meta" not in pushed["inputRequests"]["elicitation-1"]["params"]
    await client.request(
        "tasks/update", taskId=id, inputResponses={"elicitation-1": accept("Ada"), "other": {}}
    )
    assert (await session.receive(None))["result"] == accept("Ada")
    assert (await listener.note())["params"]["status"] == "working"
    session.notify("tasks/status", **WORKING, statusMessage="Half way")
    assert (await listener.note())["params"]["statusMessage"] == "Half way"

    session.reply(pending, {**text_result("done"), "_meta": RELATED})
    result = (await reaches(client, id, "completed"))["result"]
    assert result["content"][0]["text"] == "done"
    assert not RELATED.keys() & result["_meta"].keys()


async def test_a_task_is_its_callers_alone(client, puppet):
    call, _, _ = await started(client, puppet)
    id = (await call).result["taskId"]
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert (await client.but("thief").request(method, taskId=id)).error["code"] == -32602
        assert (await client.but(capabilities={}).request(method, taskId=id)).error["code"] == -32021
    assert (await client.request("tasks/get", taskId="legacy")).error["code"] == -32602
    assert (await client.request("tasks/get", taskId=id)).result["status"] == "working"


async def test_a_tasks_question_expires(stage, client, puppet):
    client = (await stage.serve("--input-timeout", 0.2, *puppet.target)).but(capabilities=client.capabilities)
    call, session, _ = await started(client, puppet)
    session.elicit("Which?", _meta=RELATED)
    assert "error" in await session.receive(None)
    assert (
        "--input-timeout" in (await reaches(client, (await call).result["taskId"], "failed"))["statusMessage"]
    )


async def test_cancelling_a_task(client, puppet):
    call, session, _ = await started(client, puppet)
    await client.request("tasks/cancel", taskId=(await call).result["taskId"])
    assert (await session.receive("tasks/cancel"))["params"] == {"taskId": "legacy"}
    await reaches(client, call.result["taskId"], "cancelled")


@pytest.mark.parametrize(("ending", "naming"), [("error", "broke"), ("empty", "raised"), ("crash", "exited")])
async def test_a_task_that_fails(client, puppet, ending, naming):
    call, session, pending = await started(client, puppet)
    puppet.routine["tasks/get"] = {**WORKING, "status": "failed", "statusMessage": "It raised."}
    await call
    {
        "error": lambda: session.refuse(pending, 1, "It broke."),
        "empty": lambda: session.reply(pending, {}),
    }.get(ending, session.crash)()
    assert naming in (await reaches(client, call.result["taskId"], "failed"))["error"]["message"]


async def test_without_the_extension_an_optional_task_is_a_plain_call(client, puppet):
    client.but(capabilities={}).request("tools/call", name="optional", task={"ttl": 1})
    _, request = await puppet.called()
    assert request["params"] == {"name": "optional"}


@pytest.mark.parametrize("extension", [{}, TASKS])
async def test_the_research_tool_of_server_everything(stage, front, extension):
    client = await stage.bridge(front, "--", *published("everything", "stdio"))
    client = client.but(capabilities={**EVERYTHING, **extension})
    capabilities = (await client.request("server/discover")).result["capabilities"]
    assert ("tasks" in capabilities, capabilities["extensions"]) == (False, TASKS["extensions"])
    assert not any("execution" in tool for tool in (await client.request("tools/list")).result["tools"])
    call = await client.call("simulate-research-query", topic="python", ambiguous=True)
    answer = {"action": "accept", "content": {"interpretation": "snake"}}
    if extension:
        id = call.result["taskId"]
        questions = (await reaches(client, id, "input_required"))["inputRequests"]
        await client.request("tasks/update", taskId=id, inputResponses=dict.fromkeys(questions, answer))
        result = (await reaches(client, id, "completed"))["result"]
    else:
        result = (await call.answer(answer)).result
    assert "snake" in result["content"][0]["text"]
