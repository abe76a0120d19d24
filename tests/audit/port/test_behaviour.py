"""The original on SDK 1.x and its port on 2.x, as real processes."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import httpx
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server.subscriptions import ToolsListChanged

from bridge.audit.port import run

SERVERS = Path(__file__).with_name("servers")
PYTHON_1X = Path(__file__).parents[3] / ".envs/py-1.30.0/bin/python"
LEGACY, MODERN = "legacy", "2026-07-28"

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

ALWAYS = [
    {"resource": "notes://monday"},
    {"resource": "notes://sunday"},
    {"prompt": "greet", "arguments": {"name": "Ada"}},
]


def tool(name, *answers, **arguments):
    return {"tool": name, "arguments": arguments, "answers": answers}


def ported(name, folder):
    copy = Path(shutil.copy(SERVERS / name, folder))
    assert run([copy], write=True) == 0
    return copy


def assert_port_behaves_the_same(name, folder, calls, failing, *options):
    """Compares a server with its port, for clients of both eras. Only the calls in `failing` may fail."""
    (script := folder / "calls.json").write_text(json.dumps([*calls, *ALWAYS]))
    old = shlex.join([str(PYTHON_1X), str(SERVERS / name)])
    new = shlex.join([sys.executable, str(ported(name, folder))])
    command = [sys.executable, "-m", "bridge", "compare", old, new, "--calls", script, "--root", folder]
    for era, version in ([], MODERN), (["--as-old-client"], "2025-11-25"):
        result = subprocess.run([*command, "--format", "json", *era, *options], stdout=subprocess.PIPE)
        verdict = json.loads(result.stdout)
        assert (verdict["differences"], verdict["unfinished"]) == ([], {})
        assert (result.returncode, verdict["newVersion"]) == (0, version)
        assert verdict["failedOnBoth"] == [f"calls.{call}" for call in failing]


def test_fastmcp_server(tmp_path):
    calls = [
        tool("store", label="figs"),
        tool("store", label=""),
        tool("inventory", above=0),
        tool("inventory", above=1),
        tool("refuse"),
        tool("describe"),
        tool("discard", {"action": "accept", "content": {"sure": True}}, label="figs"),
        tool("discard", {"action": "decline"}, label="jam"),
        tool("suggest", "Add leeks.", dish="soup"),
        tool("cupboards"),
    ]
    failing = ["2:store", "5:refuse", "12:resource"]
    prefix_of_1x = "^(Error creating resource from template: )*"
    assert_port_behaves_the_same("pantry.py", tmp_path, calls, failing, "--mask", prefix_of_1x)


def test_low_level_server(tmp_path):
    calls = [tool("book", amount=amount) for amount in (5, 0, -1, "five")]
    calls += map(tool, ("text", "pair", "missing"))
    failing = ["2:book", "3:book", "4:book", "7:missing", "9:resource"]
    assert_port_behaves_the_same("ledger.py", tmp_path, calls, failing)


@pytest.mark.parametrize("name", ["pantry.py", "ledger.py"])
async def test_clients_of_both_eras_hear_of_a_change(tmp_path, name):
    server = StdioServerParameters(command=sys.executable, args=[str(ported(name, tmp_path))])
    heard = anyio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            heard.set()

    async with Client(server, mode=LEGACY, message_handler=on_message) as client:
        await client.call_tool("restock", {})
        await heard.wait()
    async with Client(server, mode=MODERN) as client, client.listen(tools_list_changed=True) as events:
        await client.call_tool("restock", {})
        assert await anext(aiter(events)) == ToolsListChanged()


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
