"""The original on SDK 1.x and its port on 2.x, as real processes."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import httpx
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server.subscriptions import ToolsListChanged

from bridge.audit.port import run

SERVERS = Path(__file__).with_name("servers")
PYTHON_1X = Path(__file__).parents[3] / ".envs/py-1.30.0/bin/python"
LEGACY, MODERN = "legacy", "2026-07-28"

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")


async def answer_form(context, params):
    if "jam" in params.message:
        return types.ElicitResult(action="decline")
    return types.ElicitResult(action="accept", content={"sure": "as it is old" in params.message})


async def answer_sample(context, params):
    content = types.TextContent(text=params.messages[0].content.text.upper())
    return types.CreateMessageResult(role="assistant", content=content, model="echo", stop_reason="endTurn")


async def answer_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///cellar")])


async def observe(python, script, mode, calls):
    """What a client of one era sees of a server."""
    heard = anyio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            heard.set()

    async with Client(
        StdioServerParameters(command=str(python), args=[str(script)]),
        mode=mode,
        elicitation_callback=answer_form,
        sampling_callback=answer_sample,
        list_roots_callback=answer_roots,
        message_handler=on_message,
    ) as client:
        seen = {
            tool.name: (tool.description, list(tool.input_schema.get("properties", ())), tool.annotations)
            for tool in (await client.list_tools()).tools
        }
        for name, arguments in calls:
            result = await client.call_tool(name, arguments)
            seen[f"{name}({arguments})"] = result.is_error, [block.text for block in result.content]
            if isinstance(structured := result.structured_content, dict):
                structured = structured.get("result", structured)  # Only the old protocol needs the wrapper.
            seen[f"{name}({arguments}) structured"] = structured
        seen["resources"] = (await client.list_resources()).resources
        seen["notes"] = (await client.read_resource("notes://monday")).contents
        with pytest.raises(MCPError, match="nothing that day"):
            await client.read_resource("notes://sunday")
        seen["prompt"] = (await client.get_prompt("greet", {"name": "Ada"})).messages
        with anyio.fail_after(60):
            if mode == LEGACY:
                await client.call_tool("restock", {})
                await heard.wait()
            else:
                async with client.listen(tools_list_changed=True) as events:
                    await client.call_tool("restock", {})
                    assert await anext(aiter(events)) == ToolsListChanged()
        return seen


async def assert_port_behaves_the_same(original, folder, calls):
    """Ports a copy of `original`, and compares the two for clients of both eras."""
    ported = Path(shutil.copy(original, folder))
    assert run([ported], write=True) == 0
    before = await observe(PYTHON_1X, original, LEGACY, calls)
    for mode in LEGACY, MODERN:
        assert await observe(sys.executable, ported, mode, calls) == before
    return before


async def test_fastmcp_server(tmp_path):
    calls = [
        ("store", {"label": "figs"}),
        ("store", {"label": ""}),
        ("inventory", {"above": 0}),
        ("inventory", {"above": 1}),
        ("refuse", {}),
        ("describe", {}),
        ("discard", {"label": "figs"}),
        ("discard", {"label": "jam"}),
        ("suggest", {"dish": "soup"}),
        ("cupboards", {}),
    ]
    seen = await assert_port_behaves_the_same(SERVERS / "pantry.py", tmp_path, calls)
    assert seen["store({'label': ''})"] == (True, ["Error executing tool store: a jar needs a label"])
    assert seen["describe({})"] == (False, ["['label'] ['label'] False 9"])
    assert seen["discard({'label': 'figs'})"] == (False, ["figs: accept True"])
    assert seen["suggest({'dish': 'soup'})"] == (False, ["SOUP endTurn"])


async def test_low_level_server(tmp_path):
    calls = [("book", {"amount": amount}) for amount in (5, 0, -1, "five")]
    calls += [(name, None) for name in ("text", "pair", "missing")]
    seen = await assert_port_behaves_the_same(SERVERS / "ledger.py", tmp_path, calls)
    assert seen["book({'amount': 5}) structured"] == {"amount": 5}
    assert seen["book({'amount': -1})"] == (True, ["overdrawn"])
    assert seen["book({'amount': 'five'})"][1] == ["Input validation error: 'five' is not of type 'integer'"]


@contextmanager
def serving(script):
    with subprocess.Popen([sys.executable, script], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Uvicorn running" in line for line in server.stderr)
            yield
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("arguments", "later"),
    [
        ("port={number}, streamable_http_path='/at'", ""),
        ("streamable_http_path='/at'", "app.settings.port = {number}"),
    ],
    ids=["constants", "set later"],
)
async def test_http_settings_take_effect(port, arguments, later):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    source = f"""
        from mcp.server.fastmcp import FastMCP
        app = FastMCP("web", {arguments})
        app.add_tool(lambda: "pong", name="ping")
        {later}
        app.run("streamable-http")
    """
    assert port(source.format(number=number)).status == 0
    url = f"http://127.0.0.1:{number}/at"
    with serving("server.py"):
        async with Client(url, mode=MODERN) as client:
            assert (await client.call_tool("ping", {})).content[0].text == "pong"
        assert httpx.post(url, json={}, headers={"Host": "other.example"}, trust_env=False).status_code == 421
