"""Who may call, from where, and how much."""

import asyncio
import stat
from pathlib import Path

import jwt
import mcp
import pytest

from bridge.front.auth.tokens import StaticTokens
from bridge.settings import SettingsError
from tests.production.operating import SAMPLES, fetch, refusal_to_start, tokens_file
from tests.support.clients import accept
from tests.support.processes import eventually
from tests.support.programs import sdk_server


async def test_static_tokens(stage, puppet, tmp_path):
    client = await stage.serve("--auth-tokens", tokens_file(tmp_path, "ada", "bob"), *puppet.target)
    for given in (None, "Bearer", "Bearer wrong", "Basic token-of-ada", "token-of-ada", "Bearer token-of-ad"):
        refused = await client.call("echo", headers={"authorization": given})
        assert refused.status == 401
        assert refused.headers["www-authenticate"].startswith("Bearer")
    for method, path in [("GET", "/sse"), ("POST", "/messages"), ("DELETE", "/mcp"), ("GET", "/metrics")]:
        assert (await fetch(client, path, method)).status == 401
    assert [(await fetch(client, path)).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert not client.process.children()

    puppet.echo()
    for given in ("Bearer token-of-ada", "bearer  token-of-ada", "Bearer token-of-bob"):
        assert (await client.call("echo", headers={"authorization": given})).text == "ok"
    assert len(puppet.sessions) == 2
    await client.process.logged("request", identity="token:bob")


@pytest.mark.parametrize(
    "text",
    [
        "ada=c2VjcmV0==",
        "\ufeffada=c2VjcmV0==\r\n\r\n",
        "# the team\n\n  ada = c2VjcmV0==\t\n",
        'ada="c2VjcmV0=="  # until June\n',
        "ada=an-older-one\nada='c2VjcmV0=='\n",
    ],
)
def test_a_token_file_as_people_write_it(tmp_path, text):
    (path := tmp_path / "tokens").write_bytes(text.encode())
    assert StaticTokens(path).name_of("c2VjcmV0==") == "ada"


def test_the_sample_token_file():
    tokens = StaticTokens(SAMPLES / "tokens")
    assert [tokens.name_of(each) for each in ("retired", "c2VjcmV0==", "his-token")] == ["ada", "ada", "José"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("c2VjcmV0", "line 1: write NAME=TOKEN"),
        ("c2VjcmV0==", "line 1: write NAME=TOKEN"),
        ("a=b\nada=", "line 2: write NAME=TOKEN"),
        ('ada=""', "line 1: write NAME=TOKEN"),
        ("ada= # none yet", "line 1: write NAME=TOKEN"),
        ("ada=Bearer c2VjcmV0", "no spaces"),
        ("ada=c2VjcmV0\nbob=c2VjcmV0", "line 2: this token already belongs"),
        ("name=token\nada=c2VjcmV0", "line 1: this is a heading"),
        ("# nobody", "holds no token"),
    ],
)
def test_a_mistake_in_a_token_file_is_named_without_the_token(tmp_path, text, advice):
    (path := tmp_path / "tokens").write_text(text)
    with pytest.raises(SettingsError, match=advice) as mistake:
        StaticTokens(path)
    assert "c2VjcmV0" not in str(mistake.value)


async def test_a_gateway_names_the_caller(stage, puppet):
    client = await stage.serve("--identity-header", "X-User", *puppet.target)
    assert (await client.call("echo")).status == 401
    twice = [("x-user", "eve"), ("x-user", "ada")]
    async with stage.http.post(client.wire.url, headers=twice) as response:
        assert response.status == 401
    assert not client.process.children()
    puppet.echo()
    for user, token in [("ada", "one"), ("ada", "two"), ("bob", "one")]:
        headers = {"x-user": user, "authorization": token, "x-forwarded-for": "192.0.2.1"}
        assert (await client.call("echo", headers=headers)).text == "ok"
    assert len(puppet.sessions) == 2


async def test_an_open_address_needs_a_lock(stage, puppet):
    assert "--allow-anonymous" in await refusal_to_start(stage, "--host", "0.0.0.0", *puppet.target)


@pytest.mark.parametrize("header", ["forwarded", "x-forwarded-for", "x-real-ip"])
async def test_anonymous_callers_through_a_proxy_need_consent(stage, puppet, header):
    puppet.echo()
    strict, lax = await asyncio.gather(
        stage.serve(*puppet.target), stage.serve("--allow-anonymous", *puppet.target)
    )
    refused = await strict.call("echo", headers={header: "192.0.2.1"})
    assert refused.status == 403
    assert "--allow-anonymous" in refused.error["message"]
    assert (await lax.call("echo", headers={header: "192.0.2.1"})).text == "ok"


async def test_unverified_claims_choose_no_session(stage, remote):
    client = await stage.serve(*remote.target)
    for serial in "12":
        await client.but(jwt.encode({"sub": "ada", "jti": serial}, None, "none")).call("echo")
    assert len(remote.sessions) == 2


async def test_a_password_cannot_be_guessed_from_the_identity_in_the_log(stage, remote):
    async def identity(**env):
        client = await stage.serve(*remote.target, env=env)
        await client.but("weak").call("echo")
        return (await client.process.logged("request"))["identity"]

    shared = {"MCP_BRIDGE_SECRET": "one for all replicas"}
    *alone, first, second = await asyncio.gather(
        identity(), identity(), identity(**shared), identity(**shared)
    )
    assert first == second
    assert len({*alone, first}) == 3


async def test_hosts_and_origins(stage):
    puppet = await stage.puppet("streamable-http")
    puppet.echo()
    allowed = ["--allow-host", "Any-Port.example", "--allow-host", "one-port.example:8443"]
    client = await stage.serve(*allowed, "--public-url", "https://public.example:443", *puppet.target)
    for host in ("localhost:1", "[::1]:1", "any-port.example:1", "one-port.example:8443", "PUBLIC.example"):
        assert (await client.call("echo", headers={"host": host})).text == "ok"
    for origin in ("http://localhost:3000", "https://public.example"):
        served = await client.call("echo", headers={"origin": origin})
        assert (served.text, served.headers.get("access-control-allow-origin")) == ("ok", None)
    for header, value in [
        *(("host", host) for host in ("evil.example", "one-port.example", "localhost.evil.example", "[")),
        *(("origin", origin) for origin in ("https://evil.example", "null", "http://public.example")),
    ]:
        refused = await client.call("echo", headers={header: value})
        assert refused.status == 403
        assert f"--allow-{header}" in refused.error["message"]
    assert {request.host for request, _ in puppet.requests} == {f"127.0.0.1:{puppet.port}"}
    assert (await fetch(client, "/readyz", headers={"host": "pod.cluster.local"})).status == 200


async def test_a_page_on_an_allowed_origin_gets_cors(stage, puppet, tmp_path):
    options = ["--allow-origin", "https://App.example/", "--auth-tokens", tokens_file(tmp_path, "ada")]
    client = await stage.serve(*options, *puppet.target)
    page = {"origin": "https://app.example"}
    wanted = "authorization, content-type, mcp-protocol-version, mcp-method, mcp-name, mcp-param-region"
    preflight = await fetch(client, "/mcp", "OPTIONS", {**page, "access-control-request-headers": wanted})
    assert preflight.status == 204
    assert preflight.headers["access-control-allow-headers"] == wanted
    assert "POST" in preflight.headers["access-control-allow-methods"]

    refused = await client.call("echo", headers=page)
    assert "www-authenticate" in refused.headers["access-control-expose-headers"]
    stream = client.but("token-of-ada").request("subscriptions/listen", notifications={}, headers=page)
    await stream.note()
    for response in (preflight, refused, stream):
        assert response.headers["access-control-allow-origin"] == "https://app.example"
    assert (await fetch(client, "/mcp", "OPTIONS", {"origin": "https://other.example"})).status == 403


async def test_each_child_gets_its_callers_key_and_a_folder_of_its_own(stage, puppet, tmp_path):
    options = ["--env-from-header", "X-Api-Key=API_KEY", "--max-sessions", 2]
    (config := tmp_path / "bridge.toml").write_text('env = { DATA = "${session_dir}/data" }')
    client = await stage.serve(
        *options, "--config", config, *puppet.target, "${session_dir}", env={"API_KEY": "the operator's"}
    )
    puppet.echo()
    missing = await client.call("echo")
    assert (missing.status, missing.error["message"]) == (401, "The X-Api-Key header is required")
    assert (await client.call("echo", headers={"x-api-key": "clé"})).status == 400
    keys = ["one", "$(two); ${session_dir} ${HOME}"]
    for key in (*keys, keys[1]):
        await client.call("echo", headers={"x-api-key": key})
    first, second = (session.about for session in puppet.sessions)
    assert [first["env"]["API_KEY"], second["env"]["API_KEY"]] == keys
    folder = Path(*first["argv"])
    assert first["env"]["DATA"] == f"{folder}/data" != second["env"]["DATA"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    await client.call("echo", headers={"x-api-key": "one too many"})
    await eventually(lambda: not folder.exists())
    assert Path(*second["argv"]).is_dir()


async def test_limits_are_for_each_identity(stage):
    client = await stage.serve("--max-calls", 2, "--max-parked", 1, "--", *sdk_server("py-1.30.0"))
    ada, bob = client.but("ada"), client.but("bob")
    parked = await ada.call("ask", label="first")
    too_many = await ada.call("ask", label="second")
    assert too_many.status == 429
    assert "--max-parked" in too_many.error["message"]
    assert (await (await bob.call("ask", label="his")).answer(accept("Bob"))).text == "Bob"
    assert (await parked.answer(accept("Ada"))).text == "Ada"

    for label in ("one", "two"):
        await ada.call("work", label=label, meta={"progressToken": 1}).note()
    too_many = await ada.call("echo", text="three")
    assert (too_many.status, too_many.headers["retry-after"]) == (429, "1")
    assert "--max-calls" in too_many.error["message"]
    assert (await bob.call("echo", text="fine")).text == "fine"


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
async def test_tool_lists_hold_for_old_and_new_clients(stage, mode):
    options = ["--allow-tool", "re*", "--allow-tool", "echo", "--deny-tool", "remember"]
    bridge = await stage.serve(*options, "--", *sdk_server("py-1.30.0"))
    async with mcp.Client(bridge.wire.url, mode=mode) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"echo", "recall"}
        for name in ("remember", "runs"):
            with pytest.raises(mcp.MCPError, match="Unknown tool"):
                await client.call_tool(name, {"value": "smuggled", "label": "x"})
        assert (await client.call_tool("recall")).content[0].text == "nothing"


async def test_tool_lists_hold_for_a_migrated_server(stage, remote):
    remote.tools = [{"name": "kept"}, {"name": "denied"}]
    migrated = await stage.serve("--legacy-clients", "deny", *remote.target)
    client = await stage.serve("--deny-tool", "denied", migrated.wire.url)
    assert (await client.request("tools/list")).result["tools"] == [{"name": "kept"}]
    assert "Unknown tool" in (await client.call("denied")).error["message"]
