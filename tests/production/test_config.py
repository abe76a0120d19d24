"""`--config`, and the rules between settings."""

import json
import re
from dataclasses import fields

import pytest

from bridge.settings import HttpSettings, ProcessSettings, ServerSettings, SettingsError, ToolSettings, flag
from bridge.settings.plan import Plan
from bridge.settings.rules import check_front
from tests.production.operating import SAMPLES, at, refusal_to_start, tokens_file
from tests.support.programs import ROOT, sdk_server

TOML = (SAMPLES / "bridge.toml").read_text()
CLAUDE = (SAMPLES / "claude.json").read_text()
VS_CODE = (SAMPLES / "vscode.jsonc").read_text()
SERVER = '[servers.a]\ncommand = "x"\n'
REMOTE = '[servers.a]\nurl = "http://h"\n'


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    monkeypatch.setenv("MCP_BRIDGE_INPUT_WIKI_KEY", "s3cret")
    monkeypatch.delenv("UNSET", raising=False)

    def load(text, name="servers.conf", **options):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Plan.of((), str(path), options)

    return load


@pytest.mark.parametrize(
    "text", [TOML, CLAUDE, VS_CODE, f'{{"editor.tabSize": 2, "mcp": {VS_CODE}}}'], ids=lambda text: text[:12]
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n")])
def test_every_dialect_gives_the_same_servers(plan_of, text, saved):
    assert plan_of(saved(text)).servers == {
        "files": ServerSettings(
            command=("npx", "-y", "server files", "8"),
            env={"TOKEN": "s3cret", "DEBUG": "true"},
            max_sessions=5,
        ),
        "wiki": ServerSettings(
            url="https://wiki.example/sse",
            transport="sse",
            header=("Authorization: Bearer s3cret",),
            max_sessions=5,
        ),
    }


def test_a_server_beats_an_option_which_beats_the_top_level(plan_of):
    text = f"""
        workers = 1
        max_calls = 1
        max_parked = 1
        header = "X: for URLs only"
        env = {{ A = "top", B = "top" }}
        {SERVER}
        max_parked = 3
        env.B = "own"
        tools.delete = {{ asks = true, keys = ["confirm"] }}
    """
    server = plan_of(text, max_calls=2, max_parked=2).servers["a"]
    assert (server.workers, server.max_calls, server.max_parked, server.header) == (1, 2, 3, ())
    assert server.env == {"A": "top", "B": "own"}
    assert server.tools == {"delete": ToolSettings(asks=True, keys=("confirm",))}


def test_no_restriction_is_lifted_by_another(plan_of):
    text = (
        '{"deny_tool": "top", "servers": {"a": {"command": "x", "disabledTools": ["own"], "tools": ["*"]}}}'
    )
    server = plan_of(text, deny_tool=("option",), allow_tool=("only",)).servers["a"]
    assert (server.deny_tool, server.allow_tool) == (("top", "option", "own"), ("only",))


def test_paths_are_relative_to_the_file(plan_of, tmp_path):
    entry = {"command": "x", "args": ["${workspaceFolder}", "$${SECRET}", "${session_dir}"], "cwd": "sub"}
    plan = plan_of(json.dumps({"auth_tokens": "tokens", "servers": {"a": entry}}), ".vscode/mcp.json")
    assert plan.http.auth_tokens == str(tmp_path / ".vscode/tokens")
    assert plan.servers["a"].cwd == str(tmp_path / ".vscode/sub")
    assert plan.servers["a"].command == ("x", str(tmp_path), "${SECRET}", "${session_dir}")


def test_a_program_with_a_space_in_its_path_stays_one_word(plan_of, tmp_path):
    (program := tmp_path / "my server").touch()
    plan = plan_of('servers.a.command = "${workspaceFolder}/my server"')
    assert plan.servers["a"].command == (str(program),)


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_an_option_takes_only_a_time_that_can_pass(seconds):
    with pytest.raises(SettingsError, match="--input-timeout must be"):
        Plan.of(["x"], None, {"input_timeout": float(seconds)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no enabled server"),
        ("port = ", "not valid TOML: .*"),
        ('{"servers": {"a": {"command": "x"} "b": {}}}', "not valid JSON: line 1"),
        ('{"servers": {"a": {"command": "x"}, "a": {}}}', "not valid JSON: .*Duplicate"),
        ('{"a":' * 5000, "not valid JSON"),
        (SERVER.encode("utf-16"), "save it as UTF-8"),
        ("port = -1\n" + SERVER, "port: must be above 0"),
        ("servers = 1", "servers: write a table"),
        ('command = "x"', "command: this key belongs in a server's table"),
        (SERVER + 'auth_tokens = "t"', "servers.a.auth_tokens: this key belongs at the top level"),
        (SERVER + "max_sesions = 1", r"servers.a.max_sesions: no such key; did you mean max_sessions\?"),
        (SERVER + "zzz = 1", "servers.a.zzz: no such key"),
        ('{"mcpServers": {"a": {"command": "x", "denyTools": []}}}', "mcpServers.a.denyTools: .* deny_tool"),
        ('{"mcpServers": {"a": {"command": "x", "envFile": ".env"}}}', "a.envFile: export its variables"),
        (SERVER + "max_calls = 1\nmax-calls = 2", "max_calls is set twice"),
        (SERVER + 'max_calls = "${SECRET}"', "servers.a.max_calls: .* valid integer"),
        (SERVER + "idle_timeout = nan", "servers.a.idle_timeout: .* finite"),
        (SERVER + 'sessions = "shared"', "servers.a.sessions: .*'caller', 'handle' or 'pooled'"),
        (SERVER + "tools.t.ask = true", "servers.a.tools.t.ask: no such key; a tool has asks and keys"),
        (SERVER + "allow_tool = []", "servers.a.allow_tool: name at least one tool"),
        ('servers.a = { command = "", args = ["x"] }', "servers.a: write command = "),
        (SERVER + 'args = "-y"', r"servers.a: write command = .* args = \["),
        (
            SERVER + 'env.K = "${UNSET}"',
            r"servers.a.env.K refers to \${UNSET}, which is not set: export UNSET",
        ),
        (SERVER + 'env.K = "${input:api-key}"', "export MCP_BRIDGE_INPUT_API_KEY"),
        (SERVER + 'url = "http://h"', "server a: give either a command or a url"),
        (SERVER + "forward_auth = true", "server a: forward_auth is for a server at a URL"),
        (SERVER + 'env_from_header = "X-Key"', "env_from_header takes HEADER=VARIABLE"),
        (SERVER + 'session_header = "X-Window:"', "session_header takes a header's name"),
        (SERVER + 'env."A=B" = "${SECRET}"', "server a: a name in env"),
        (SERVER + 'args = ["${SECRET}\\u0000"]', "server a: .* NUL"),
        ('{"servers": {"a": {"command": "x", "args": ["\\ud83d"]}}}', "server a: .* a character that"),
        (SERVER + 'root = "~nobody-at-all"', "server a: root: .* does not exist"),
        (SERVER + 'root = "nowhere"', "server a: root: .*nowhere does not exist"),
        ('[servers.a]\nurl = "h/mcp?key=${SECRET}"', "url must be an http:// or https:// URL"),
        ('[servers."../a"]\ncommand = "x"', "choose a name that can be part of a URL"),
        (REMOTE + 'headers.K = "${SECRET}\\nX: y"', "server a: header takes NAME: VALUE"),
        (REMOTE + 'forward_header = "Authorization"', "cannot pass Authorization: see forward_auth"),
        (REMOTE + 'token_url = "http://h"', "token_url needs client_id and client_secret"),
        (REMOTE + 'forward_auth = true\nsessions = "pooled"', "cannot be used with sessions pooled"),
        (REMOTE + 'forward_auth = true\nheaders.authorization = "x"', "a credential of the bridge's own"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(plan_of, text, message):
    with pytest.raises(SettingsError, match=rf"servers\.conf.*{message}") as mistake:
        plan_of(text)
    assert "s3cret" not in str(mistake.value)


ISSUER = {"auth_issuer": "https://id.example", "public_url": "https://mcp.example"}


@pytest.mark.parametrize(
    ("http", "servers", "message"),
    [
        ({"host": "::"}, [{}], "--allow-anonymous"),
        ({"host": "192.0.2.1"}, [{"forward_auth": True}, {}], "--allow-anonymous"),
        ({"auth_tokens": "t"}, [{"forward_auth": True}], "--forward-auth cannot be used with --auth-tokens"),
        ({"auth_tokens": "t", "identity_header": "X"}, [{}], "--identity-header cannot be used"),
        ({"auth_tokens": ""}, [{}], "--auth-tokens is empty"),
        ({"auth_issuer": "https://id.example"}, [{}], "needs --public-url"),
        ({**ISSUER, "auth_issuer": "http://id.example"}, [{}], "must be an https:// URL"),
        ({**ISSUER, "public_url": "mcp.example"}, [{}], "--public-url must be an http"),
        ({**ISSUER, "auth_tokens": "t"}, [{"require_claim": ("a=b",)}], "and no --auth-tokens"),
        ({}, [{"require_scope": ("read",)}], "need --auth-issuer"),
        ({"identity_header": "X User"}, [{}], "--identity-header takes a header's name"),
        ({"public_url": "https://mcp.example/mcp?key=1"}, [{}], "--public-url takes only"),
        ({"audience": "api"}, [{}], "--audience needs --auth-issuer"),
        ({"allow_origin": ("app.example",)}, [{}], "--allow-origin takes an origin"),
        ({"allow_host": ("https://mcp.example",)}, [{}], "--allow-host takes a host"),
    ],
)
def test_settings_that_would_not_protect_are_refused(http, servers, message):
    with pytest.raises(SettingsError, match=message):
        check_front(HttpSettings(**http), [ServerSettings(**server) for server in servers])


async def test_a_mistake_stops_the_command_with_one_line(stage, tmp_path):
    (config := tmp_path / "bridge.toml").write_text(SERVER + "worker = 2")
    expected = f"Error: {config}: servers.a.worker: no such key; did you mean workers?\n"
    assert await refusal_to_start(stage, "--config", config) == expected


async def test_a_child_sees_only_its_own_secrets(stage, puppet, tmp_path):
    puppet.echo()
    servers = {
        "one": {"command": puppet.command, "env": {"KEY": "${ONE}", "BIN": "${PATH}"}},
        "two": {"command": puppet.command, "env": {"TWO": "${TWO}"}},
        "remote": {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Key": "${THREE}"}},
        "off": {"command": "x", "args": ["${FOUR}"], "disabled": True},
    }
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    secrets = {name: f"secret {name}" for name in ("ONE", "TWO", "THREE", "FOUR", "MCP_BRIDGE_SECRET")}
    client = await stage.serve("--config", config, env={**secrets, "ORDINARY": "inherited"})
    for name, expected in [("one", {"KEY": "secret ONE"}), ("two", {"TWO": "secret TWO"})]:
        await at(client, f"/{name}/mcp").call("echo")
        seen = (await puppet.session()).about["env"]
        assert {name: value for name, value in seen.items() if value in secrets.values()} == expected
        assert (seen["ORDINARY"], "PATH" in seen) == ("inherited", True)


async def test_servers_of_one_file_keep_their_own_settings(stage, tmp_path):
    tokens_file(tmp_path, "ada")
    (config := tmp_path / "bridge.toml").write_text(f"""
        auth_tokens = "tokens"
        servers.plain.command = {sdk_server("py-1.9.4")}
        [servers."acme/tuned"]
        command = {sdk_server("py-1.30.0")}
        deny_tool = "echo"
        tools.ask.keys = ["your_name"]
    """)
    client = await stage.serve("--config", config)
    plain, tuned = (at(client, f"/{name}/mcp").but("token-of-ada") for name in ("plain", "acme/tuned"))
    assert (await client.call("echo", text="hi")).status == 401
    assert (await plain.call("echo", text="hi")).text == "hi"
    assert "Unknown tool" in (await tuned.call("echo", text="hi")).error["message"]
    assert list((await tuned.call("ask", label="who")).questions) == ["your_name"]


def test_the_reference_has_every_option_with_its_default():
    page = (ROOT / "docs/configuration.md").read_text()
    documented = dict(re.findall(r"^\| `(--[a-z-]+)[^`]*`[^|]*\| ([^|]*?) ?\|", page, re.MULTILINE))
    settings = [each for kind in (HttpSettings, ServerSettings, ProcessSettings) for each in fields(kind)]
    assert documented.keys() == {"--config", *(flag(each.name) for each in settings if each.metadata)}
    for each in settings:
        if not each.metadata:
            assert f"| `{each.name}`" in page
        elif type(each.default) in (str, int, float):
            assert documented[flag(each.name)] == f"`{each.default}`"


def test_the_examples_in_the_reference_load(plan_of, monkeypatch):
    examples = re.findall(
        r"```(?:toml|jsonc)\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL
    )
    for name in ("GITHUB_TOKEN", "WIKI_TOKEN"):
        monkeypatch.setenv(name, "s3cret")
    assert [list(plan_of(example).servers) for example in examples] == [["github", "wiki"]] * 2
