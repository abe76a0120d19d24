"""The manual's commands, run in a folder that has the files which they name."""

import asyncio
import gzip
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.docs.manual import PAGES, blocks, bridge_arguments, shell_lines
from tests.support.clients import EVERYTHING, Client, StdioWire
from tests.support.programs import ROOT, old_python, program, sdk_server

BIN = Path(sys.executable).parent
SERVER_URL = re.compile(r"http://127\.0\.0\.1:3001/mcp|https://example\.com/mcp")
# These need an open port, other hosts or containers. tests/production runs their like on loopback.
ELSEWHERE = re.compile(r"0\.0\.0\.0|collector:|:8080|node server\.js")
LINES = {
    " ".join(line.partition(" #")[0].split())
    for page in PAGES
    for line in shell_lines(page)
    if page.name != "migration.md" and bridge_arguments(line) and not ELSEWHERE.search(line)
}
PORTABLE = '''\
from mcp.server.fastmcp import FastMCP

server = FastMCP("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


server.run()
'''


class Desk:
    """A user's folder and shell. `python` has SDK 1.x unless told otherwise."""

    def __init__(self, stage, folder):
        self.stage, self.folder = stage, folder
        (folder / "old").symlink_to(Path(old_python()).parents[1])
        shutil.copy(ROOT / "examples/old_server.py", folder)
        self.use(folder / "old/bin")

    def use(self, python_folder):
        path = os.pathsep.join([str(python_folder), str(BIN), os.environ["PATH"]])
        self.how = {"cwd": self.folder, "env": {"PATH": path, "HOME": str(self.folder), "TOKEN": "secret"}}

    async def run(self, line):
        """The exit status and output."""
        process = await self.stage.process(["sh", "-c", line], **self.how)
        output = await process.process.stdout.read()
        return await process.exited(), (output + process.stderr).decode()

    def start(self, line):
        return self.stage.bridge(*bridge_arguments(line.replace("--port 9000", "")), **self.how)


@pytest.fixture
def desk(stage, tmp_path):
    return Desk(stage, tmp_path)


def furnish(folder):
    usage = (ROOT / "tests/evidence/usage-v1.jsonl").read_bytes()
    (calls,) = blocks("docs/evidence.md", "json")
    (servers,) = blocks("README.md", "json")
    (folder / ".cursor").mkdir()
    (folder / "servers").mkdir()
    for name, content in {
        "usage.jsonl": usage,
        "replica-2.jsonl": usage,
        "last-week.jsonl.gz": gzip.compress(usage),
        "calls.json": calls.encode(),
        ".cursor/mcp.json": servers.encode(),
        "audit-baseline.json": (ROOT / "tests/audit/baseline-v1.json").read_bytes(),
        "servers/sums.py": PORTABLE.encode(),
        "server.py": (folder / "old_server.py").read_bytes(),
    }.items():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("line", sorted(LINES))
async def test_a_command_works(desk, stage, line):
    furnish(desk.folder)
    if SERVER_URL.search(line):
        server = await stage.http_server(sdk_server("py-1.30.0", "streamable-http"))
        line = SERVER_URL.sub(f"{server.base}/mcp", line)
    command = bridge_arguments(line)[0]
    if command in ("wrap", "serve"):
        client = await desk.start(line)
        assert (await client.request("tools/list")).result["tools"]
    else:
        status, output = await desk.run(line)
        assert status in ((0, 1) if command == "audit" else (0,)), output  # the server has findings
        assert "Traceback" not in output


async def test_the_entry_for_a_client_works(desk, stage):
    (entry,) = json.loads(*blocks("README.md", "json"))["mcpServers"].values()
    client = Client(
        StdioWire(await stage.process([entry["command"], *entry["args"]], **desk.how)), EVERYTHING
    )
    assert (await client.call("add_note", text="figs")).text == "Saved note 1."


async def test_a_request_by_curl_needs_no_handshake(desk):
    program("curl")
    client = await desk.start("mcp-bridge serve -- python old_server.py")
    curl = blocks("docs/sidecar.md", "sh")[1].replace("http://127.0.0.1:8000/mcp", f"-s {client.wire.url}")
    _, output = await desk.run(curl)
    assert json.loads(output)["result"]["tools"][0]["name"] == "add_note"


@pytest.mark.timeout(300)
async def test_the_migration_from_probe_to_cut_over(desk):
    (desk.folder / "old_server.py").unlink()
    (desk.folder / "server.py").write_text(PORTABLE)
    (desk.folder / "calls.json").write_text('[{"tool": "add", "arguments": {"a": 1, "b": 2}}]')
    probe, audit, serve, report, copy, diff, fix, *comparisons = shell_lines("docs/migration.md")

    async def shows(line, text):
        status, output = await desk.run(line)
        assert status != 2 and text in output, output

    await shows(probe, "legacy")
    await shows(audit, "--sessions pooled")
    client = await desk.start(serve)
    assert (await client.call("add", a=1, b=2)).text == "3"
    await client.process.stop()
    await shows(report, "add")
    await shows(copy, "")
    await shows(diff, "+from mcp.server")
    await shows(fix, "server.py")
    desk.use(BIN)
    outcomes = await asyncio.gather(*map(desk.run, comparisons))
    assert [status for status, _ in outcomes] == [0, 0], outcomes
    await shows(probe.replace("old/bin/", ""), "dual")
