"""The official Python and TypeScript clients, pinned to 2026-07-28, through both fronts."""

import json

import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.programs import BRIDGE, NODE_MODULES, SERVERS, node, published, sdk_server

EVERYTHING = [
    ("get-sum", {"a": 2, "b": 3}, "is 5"),
    ("trigger-elicitation-request", {}, "Ada"),
    ("trigger-sampling-request", {"prompt": "write"}, "a poem"),
]
PYTHON = [("echo", {"text": "hello"}, "hello"), ("sample", {"label": "write"}, "a poem")]


async def elicit(*_):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def sample(*_):
    return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(text="a poem"))


async def in_python(stage, target, calls):
    server = StdioServerParameters(command=target[0], args=target[1:]) if target[1:] else target[0]
    async with Client(
        server, mode="2026-07-28", elicitation_callback=elicit, sampling_callback=sample
    ) as client:
        assert {name for name, _ in calls} <= {tool.name for tool in (await client.list_tools()).tools}
        return [str((await client.call_tool(*call)).content) for call in calls]


async def in_typescript(stage, target, calls):
    client = await stage.process(
        node(SERVERS / "modern_client.mjs", NODE_MODULES, json.dumps(calls), *target)
    )
    line = await client.process.stdout.readline()
    assert line, client.stderr.decode()
    return json.loads(line)


@pytest.mark.parametrize("converse", [in_python, in_typescript])
@pytest.mark.parametrize("server", ["stdio", "streamableHttp", "sse", "py-1.2.1", "py-1.9.4", "py-1.30.0"])
async def test_they_elicit_and_sample(stage, front, converse, server):
    script = PYTHON if server.startswith("py") else EVERYTHING
    if server in ("streamableHttp", "sse"):
        running = await stage.http_server(published("everything", server))
        behind = [running.base + ("/sse" if server == "sse" else "/mcp")]
    else:
        behind = ["--", *(sdk_server(server) if script is PYTHON else published("everything", server))]
    target = [*BRIDGE, "wrap", *behind] if front == "wrap" else [(await stage.serve(*behind)).wire.url]
    results = await converse(stage, target, [(name, arguments) for name, arguments, _ in script])
    for result, (_, _, expected) in zip(results, script, strict=True):
        assert expected in result


async def test_server_everythings_url_steps(stage):
    client = await stage.wrap("--url-timeout", 0, "--", *published("everything", "stdio"))
    for error_path in (False, True):
        call = await client.call("trigger-url-elicitation", url="https://example.com/", errorPath=error_path)
        for _ in range(1 + error_path):
            assert (call.question["mode"], "elicitationId" in call.question) == ("url", False)
            call = await call.answer({"action": "accept"})
        assert not call.result.get("isError")
        assert call.text
