"""What reaches the server: the caller's headers and token, or a credential of the bridge's own."""

import asyncio
import base64
import json
from pathlib import Path

import mcp
import pytest
from aiohttp import web

from tests.production.issuer import Issuer, browser_auth
from tests.production.operating import fetch
from tests.support.clients import accept
from tests.support.processes import free_port
from tests.support.programs import old_python

PUBLIC = "https://mcp.example.com/mcp"
METADATA = "/.well-known/oauth-protected-resource"
CHALLENGE = f'Bearer error="invalid_token", resource_metadata="https://mcp.example.com{METADATA}/mcp"'


@pytest.fixture
def server(remote):
    return remote


def headers_of_calls(server, name):
    return [
        request.headers.get(name) for request, body in server.requests if body.get("method") == "tools/call"
    ]


def demand(server, accepts):
    async def check(request, message):
        if not accepts(request.headers.get("authorization")):
            return web.Response(status=401, headers={"www-authenticate": CHALLENGE})
        return None

    server.intercept = check


async def test_only_listed_headers_pass(stage, server):
    options = ["--forward-header", "X-Tenant", "--header", "Authorization: Bearer ${OWN}"]
    client = await stage.serve(*options, *server.target, env={"OWN": "the-bridges"})
    brought = {"authorization": "Bearer the-callers", "cookie": "a=b", "x-other": "1", "mcp-param-x": "1"}
    for tenant in ("red", "blue", "red"):
        await client.call("echo", headers={**brought, "x-tenant": tenant})
    assert headers_of_calls(server, "x-tenant") == ["red", "blue", "red"]
    assert len(server.sessions) == 2
    for request, _ in server.requests:
        assert request.headers["authorization"] == "Bearer the-bridges"
        assert request.headers.get("mcp-protocol-version") != "2026-07-28"
        assert not {"cookie", "x-other", "mcp-param-x", "mcp-method"} & set(map(str.lower, request.headers))


async def test_without_the_flag_the_token_stays_and_a_401_names_it(stage, server):
    demand(server, bool)
    refused = await (await stage.serve(*server.target)).but("the-callers").call("echo")
    assert "--forward-auth" in refused.error["message"]
    assert "www-authenticate" not in refused.headers


async def test_the_official_client_signs_in_to_a_real_server_through_a_stand_in(stage):
    port, script = free_port(), Path(__file__).with_name("oauth_server.py")
    server = await stage.http_server([old_python(), script, f"http://127.0.0.1:{port}"])
    bridge = await stage.serve("--port", port, "--forward-auth", f"{server.base}/mcp")
    async with mcp.Client(
        bridge.wire.url, mode="2026-07-28", auth=browser_auth(stage, "Ada's editor")
    ) as client:
        assert (await client.call_tool("signed_in_as")).content[0].text == "Ada's editor"


async def test_a_stand_in_relays_challenges(stage, server):
    client = await stage.serve("--forward-auth", *server.target)
    demand(server, lambda token: token == "Bearer good")
    for stranger in (client, client.but("bad")):
        refused = await stranger.call("echo")
        assert (refused.status, refused.headers["www-authenticate"]) == (401, CHALLENGE)
    assert (await client.but("good").call("echo", headers={"x-forwarded-for": "192.0.2.1"})).text == "ok"

    async def forbid(request, message):
        return web.Response(status=403, headers={"www-authenticate": 'Bearer error="insufficient_scope"'})

    server.intercept = forbid
    refused = await client.but("good").call("echo")
    assert (refused.status, refused.headers["www-authenticate"]) == (403, 'Bearer error="insufficient_scope"')
    assert (await fetch(client, "/metrics", headers={"x-forwarded-for": "192.0.2.1"})).status == 403


@pytest.mark.parametrize("published_at", [METADATA, f"{METADATA}/mcp"])
async def test_a_stand_in_relays_metadata_and_the_servers_own_sign_in(stage, server, published_at):
    async def authorization_server(request, message):
        assert "x-own-key" not in request.headers
        if request.path == "/authorize":
            back = f"http://localhost/back?state={request.query['state']}"
            return web.Response(status=302, headers={"location": back, "set-cookie": "user=ada"})
        if request.path == "/register":
            return web.json_response({**message, "cookie": request.headers.get("cookie")}, status=201)
        return web.json_response({"resource": PUBLIC}) if request.path == published_at else None

    server.intercept = authorization_server
    client = await stage.serve("--forward-auth", "--header", "X-Own-Key: secret", *server.target)
    for path in (METADATA, f"{METADATA}/mcp"):
        assert json.loads((await fetch(client, path)).text) == {"resource": PUBLIC}
    sent_back = await fetch(client, "/authorize?state=s1")
    assert (sent_back.status, sent_back.headers["location"]) == (302, "http://localhost/back?state=s1")
    registered = await fetch(client, "/register", "POST", json={"client_name": "mine"})
    assert (registered.status, json.loads(registered.text)) == (201, {"client_name": "mine", "cookie": None})
    assert (await fetch(client, "/admin")).status == 404
    reader, writer = await asyncio.open_connection("127.0.0.1", client.wire.base.rpartition(":")[2])
    writer.write("GET /authorize?state=é HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    assert (await reader.readline()).split()[1] == b"400"
    writer.close()
    await server.stop()
    assert (await fetch(client, METADATA)).status == 502


async def test_a_stand_in_caches_and_shares_no_list(stage, server):
    client = await stage.serve("--forward-auth", "--list-ttl", 60, "--list-scope", "public", *server.target)
    for user in "aab":
        listed = (await client.but(user).request("tools/list")).result
        assert (listed["ttlMs"], listed["cacheScope"]) == (0, "private")
    assert [session.count("tools/list") for session in server.sessions] == [2, 1]


async def test_the_server_gets_the_newest_token_on_the_same_session(stage):
    issuer, server = await Issuer.start(stage), await stage.puppet("streamable-http")
    options = ["--forward-auth", "--auth-issuer", issuer.url, "--public-url", PUBLIC]
    client = await stage.serve(*options, *server.target)
    old, new, newest = (issuer.token(PUBLIC) for _ in range(3))
    asking = client.but(old).call("ask")
    session, call = await server.called()
    session.elicit("Who?", via=call)
    retry = (await asking).answer(accept("Ada"), client=client.but(new))
    await session.receive(None)
    assert server.requests[-1][0].headers["authorization"] == f"Bearer {new}"
    session.reply(call, "done")
    assert (await retry).text == "done"
    server.echo()
    await client.but(newest).call("echo")
    assert headers_of_calls(server, "authorization") == [f"Bearer {old}", f"Bearer {newest}"]
    assert server.sessions == [session]


async def test_twenty_refusals_cause_one_refresh(stage, server):
    issuer = await Issuer.start(stage)
    options = ["--token-url", f"{issuer.url}/token", "--client-id", "bridge", "--token-scope", "read"]
    keyed = server.target[0].replace("//", "//user:not-the-issuers@") + "?key=not-the-issuers"
    client = await stage.serve(*options, keyed, env={"MCP_BRIDGE_CLIENT_SECRET": "s:cr t"})
    client = client.but(capabilities={})  # its calls take no turns
    await client.call("echo")
    login = base64.b64encode(b"bridge:s%3Acr%20t").decode()
    form = {"grant_type": "client_credentials", "scope": "read", "resource": server.target[0]}
    assert issuer.grants == [{**form, "authorization": f"Basic {login}"}]

    (revoked,), everyone = headers_of_calls(server, "authorization"), asyncio.Barrier(20)

    async def refuse_all_at_once(request, message):
        if message.get("method") == "tools/call" and request.headers["authorization"] == revoked:
            await everyone.wait()
            return web.Response(status=401)
        return None

    server.intercept = refuse_all_at_once
    calls = [client.call("echo", text=str(number)) for number in range(20)]
    assert [(await call).text for call in calls] == [str(number) for number in range(20)]
    assert len(issuer.grants) == 2

    demand(server, lambda token: False)
    assert "HTTP 401" in (await client.call("echo")).error["message"]
    assert len(issuer.grants) == 3
    issuer.down = True
    assert "--token-url gave no token (HTTP 503)" in (await client.call("echo")).error["message"]
