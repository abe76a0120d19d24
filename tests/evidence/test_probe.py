import json
import shlex
import signal
import sys
from pathlib import Path

import pytest
from aiohttp import web

from bridge.evidence.probe.command import suggest
from tests.support.processes import alive, free_port
from tests.support.programs import BRIDGE, published, sdk_server

MIGRATED = [sys.executable, Path(__file__).parent / "servers/migrated.py"]


def facts(profile, *keys):
    return tuple(profile[key] for key in keys)


def refuse_discovery(puppet):
    async def intercept(request, message):
        return web.Response(status=400) if message.get("method") == "server/discover" else None

    puppet.intercept = intercept
    puppet.hello["capabilities"] = {"tools": {}}


async def test_a_server_that_dies_of_discovery(cli):
    command = sdk_server("py-1.2.1")
    profile = (await cli("probe", "--format", "json", "--", *command)).json
    assert facts(profile, "transport", "era", "protocolVersion") == ("stdio", "legacy", "2024-11-05")
    assert facts(profile, "survivesDiscover", "listsVary", "bridged") == (False, False, False)
    assert profile["lists"] == {"tools": 9, "prompts": 1, "resources": 1, "resourceTemplates": 0}
    assert shlex.split(profile["bridgeCommand"]) == ["mcp-bridge", "wrap", "--", *command]


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "/mcp"), ("sse", "/sse")])
async def test_an_old_server_at_a_url(stage, cli, transport, path):
    server = await stage.http_server(sdk_server("py-1.30.0", transport))
    profile = (await cli("probe", "--format", "json", server.base + path)).json
    assert facts(profile, "transport", "era", "mintsSessions") == (transport, "legacy", True)
    assert [each["feature"] for each in profile["deprecated"]] == ["HTTP+SSE"] * (transport == "sse")
    assert profile["bridgeCommand"] == f"mcp-bridge serve {server.base}{path}"


async def test_lists_that_vary_and_deprecated_features(cli):
    profile = (await cli("probe", "--format", "json", "--", *published("everything", "stdio"))).json
    assert profile["listsVary"] and profile["survivesDiscover"]
    assert profile["variesWith"]["sampling"] == ["trigger-sampling-request"]
    removals = {each["feature"]: each["earliestRemoval"] for each in profile["deprecated"]}
    assert removals == dict.fromkeys(["roots", "sampling", "logging"], "2027-07-28")


async def test_a_migrated_server_is_dual(stage, cli):
    server = await stage.http_server(MIGRATED)
    run = await cli("probe", f"{server.base}/mcp")
    assert "dual: old clients get 2025-11-25" in run.out
    assert run.out.endswith("It needs no bridge.\n")


@pytest.mark.parametrize(("old_clients", "era"), [("allow", "dual"), ("deny", "modern")])
async def test_a_server_that_is_only_bridged(stage, cli, old_clients, era):
    bridged = await stage.serve("--legacy-clients", old_clients, "--", *published("filesystem", "."))
    profile = (await cli("probe", "--format", "json", bridged.wire.url)).json
    assert facts(profile, "era", "protocolVersion", "bridged") == (era, "2026-07-28", True)
    assert facts(profile, "legacyVersion", "bridgeCommand") == ("2025-11-25", None)
    assert profile["lists"]["tools"] == 14


async def test_only_lists_are_asked_for_and_every_page_is_read(stage, cli):
    puppet = await stage.puppet("streamable-http")
    refuse_discovery(puppet)
    puppet.mints_ids = False
    puppet.hello["serverInfo"]["name"] = "\x1b[2Jevil\nEra modern"
    puppet.routine["tools/list"] = lambda params: {
        "tools": [{"name": params.get("cursor", "first")}],
        "nextCursor": "again",
    }
    run = await cli("probe", *puppet.target)
    assert {message.get("method") for _, message in puppet.requests} == {
        *(None, "initialize", "notifications/initialized", "server/discover", "tools/list")
    }
    lines = [" ".join(line.split()) for line in run.out.splitlines()]
    assert {"Lists 2 tools", "Sessions none", r"Server \x1b[2Jevil\nEra modern 1"} <= set(lines)


async def test_a_restless_list_and_a_broken_one(stage, cli):
    puppet = await stage.puppet("streamable-http")
    refuse_discovery(puppet)
    puppet.hello["capabilities"]["prompts"] = {}
    puppet.routine["tools/list"] = lambda _: {"tools": [{"name": f"visit-{len(puppet.sessions)}"}]}
    puppet.routine["prompts/list"] = {"prompts": "oops"}
    profile = (await cli("probe", "--format", "json", *puppet.target)).json
    assert facts(profile, "listsVary", "deprecated") == (False, [])
    assert profile["listErrors"] == {"prompts": "prompts/list failed: no list"}


async def test_a_clients_whole_list_with_broken_entries(cli, tmp_path):
    program, *arguments = published("filesystem", str(tmp_path))
    servers = {
        "files": {"command": program, "args": arguments, "env": {"KEY": "hush-env"}},
        "missing": {"command": "no-such-program", "args": ["--key", "hush-argument"]},
        "down": {"url": f"http://127.0.0.1:{free_port()}/hush-path?key=hush-query"},
    }
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": servers}))
    run = await cli("probe", "--config", config)
    files, missing, down = (" ".join(line.split()) for line in run.out.splitlines()[1:4])
    assert files == "files stdio legacy 2025-11-25 one a process 14 deprecated: roots"
    assert missing.startswith("missing failed: cannot start no-such-program")
    assert down.startswith("down failed: cannot connect")
    assert f"mcp-bridge serve --config {config}" in run.out
    assert run.status == 1 and "hush" not in run.out + run.err


async def test_entries_that_only_their_client_can_use_are_failed_rows(cli, remote, tmp_path):
    refuse_discovery(remote)
    servers = {
        "prompted": {"command": "x", "env": {"KEY": "${input:api-key}"}},
        "filed": {"command": "x", "envFile": ".env"},
        "unset": {"url": remote.target[0], "headers": {"X-Key": "${env:NOT_SET_ANYWHERE}"}},
        "socket": {"url": "ws://127.0.0.1/mcp"},
        "sound": {"url": remote.target[0]},
    }
    (config := tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}))
    run = await cli("probe", "--format", "json", "--config", config)
    rows = run.json["servers"]
    assert (run.status, rows.pop("sound")["era"]) == (1, "legacy")
    fixes = ["export MCP_BRIDGE_INPUT_API_KEY", "envFile", "export NOT_SET_ANYWHERE", "http://"]
    assert all(fix in row["error"] for fix, row in zip(fixes, rows.values(), strict=True))
    assert (await cli("probe", "--config", config)).out.count(" failed: ") == len(fixes)


async def test_a_refused_credential_names_the_option(stage, cli):
    puppet = await stage.puppet("streamable-http")

    async def deny(request, message):
        return web.Response(status=401)

    puppet.intercept = deny
    run = await cli("probe", *puppet.target)
    assert run.status == 1 and "--header" in run.err


async def test_a_silent_server_is_given_up_and_ended(cli, puppet):
    del puppet.routine["initialize"]
    run = await cli("probe", "--start-timeout", 1, *puppet.target)
    assert run.status == 1 and "--start-timeout" in run.err
    assert not alive((await puppet.session()).about["pid"])


async def test_an_interrupt_ends_the_server(stage, puppet):
    del puppet.routine["initialize"]
    probe = await stage.process([*BRIDGE, "probe", *puppet.target])
    session, _ = await puppet.called("initialize")
    probe.process.send_signal(signal.SIGTERM)
    assert await probe.exited() == 130
    assert not alive(session.about["pid"])


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("npx -y @scope/context7-mcp@1.2.3 stdio", None),
        ("uvx --from mcp-server-git==2026.8.18 mcp-server-git --port 8080", None),
        ("python -m my_server.main --root .", None),
        ("server --api-key abc -p hunter --token=abc", "server --api-key HIDDEN -p HIDDEN --token=HIDDEN"),
        ("server -phunter ghp_A1b2C3 sk-live-abc", "server HIDDEN HIDDEN HIDDEN"),
        ("docker run -i -e KEY=abc mcp/time", "docker run -i -e HIDDEN mcp/time"),
        ("server postgres://me:pw@db:5432/shop", "server postgres://HIDDEN@db:5432/HIDDEN"),
        ("server redis://me:p/w@db", "server redis://HIDDEN"),
        ("server '$(touch x); y'", "server HIDDEN"),
    ],
)
def test_the_suggested_command_hides_what_could_be_a_secret(typed, shown):
    assert suggest(shlex.split(typed), None, {}) == f"mcp-bridge wrap -- {shown or typed}"


def test_the_suggested_command_keeps_connection_options():
    options = {"header": ("Authorization: Bearer ${TOKEN}", "X-Key: abc"), "client_secret": "abc"}
    assert shlex.split(suggest(["https://example.com/v1/abc/mcp?key=abc"], None, options))[2:] == [
        *("--header", "Authorization: Bearer ${TOKEN}", "--header", "X-Key: HIDDEN"),
        *("--client-secret", "HIDDEN", "https://example.com/v1/HIDDEN/mcp?HIDDEN"),
    ]
