"""`--auth-issuer`: the bridge as an OAuth 2.1 resource server."""

import asyncio
import json
import time

import jwt
import mcp
import pytest
from mcp.types import ElicitResult

from tests.production.issuer import OAUTH, Issuer, as_jwk, browser_auth, new_key
from tests.production.operating import at, fetch
from tests.support.clients import accept
from tests.support.processes import eventually, free_port
from tests.support.programs import sdk_server

PUBLIC = "https://mcp.example.com/tools/mcp"
METADATA = "/.well-known/oauth-protected-resource"
OPENID = "/.well-known/openid-configuration"


@pytest.fixture
async def issuer(stage):
    return await Issuer.start(stage)


def protected(stage, issuer, *arguments):
    return stage.serve("--auth-issuer", issuer.url, "--public-url", PUBLIC, *arguments)


async def status(client, token):
    return (await client.but(token).request("server/discover")).status


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
async def test_the_official_client_signs_in_and_refreshes_in_mid_call(stage, issuer, mode):
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    options = ["--port", port, "--public-url", url, "--auth-issuer", issuer.url, "--require-scope", "notes"]
    bridge = await stage.serve(*options, "--", *sdk_server("py-1.30.0"))

    async def answer(context, question):
        issuer.rotate()
        assert await status(bridge, issuer.token(url, scope="notes")) == 200  # now the client's token is void
        return ElicitResult(action="accept", content={"name": "Ada"})

    auth = browser_auth(stage, "tests")
    async with mcp.Client(url, mode=mode, auth=auth, elicitation_callback=answer) as client:
        await client.call_tool("remember", {"value": "kept"})
        assert (await client.call_tool("ask", {"label": "who"})).content[0].text == "Ada"
        assert (await client.call_tool("recall")).content[0].text == "kept"
    assert [grant["grant_type"] for grant in issuer.grants] == ["authorization_code", "refresh_token"]
    assert {grant["resource"] for grant in issuer.grants} == {url}
    await bridge.process.logged("request", identity="user:ada", name="ask")


async def test_metadata_and_challenges_name_the_public_url(stage, issuer, puppet):
    client = await protected(stage, issuer, "--require-scope", "read write", *puppet.target)
    for path in (METADATA, f"{METADATA}/mcp", f"{METADATA}/tools/mcp"):
        assert json.loads((await fetch(client, path)).text) == {
            "resource": PUBLIC,
            "authorization_servers": [issuer.url],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["read", "write"],
        }
    hints = f'scope="read write", resource_metadata="https://mcp.example.com{METADATA}/tools/mcp"'
    for token, code, challenge in [
        (None, 401, f"Bearer {hints}"),
        ("opaque", 401, f'Bearer error="invalid_token", {hints}'),
        (issuer.token(PUBLIC, scope="read"), 403, f'Bearer error="insufficient_scope", {hints}'),
        (issuer.token(PUBLIC), 403, f'Bearer error="insufficient_scope", {hints}'),
    ]:
        refused = await client.but(token).call("anything")
        assert (refused.status, refused.headers["www-authenticate"]) == (code, challenge)
    assert not client.process.children()
    assert await status(client, issuer.token(PUBLIC, scope="write more read")) == 200
    assert await status(client, issuer.token(PUBLIC, scp=["read", "write"])) == 200


async def test_a_token_must_pass_every_check(stage, issuer, puppet):
    client = await protected(stage, issuer, *puppet.target)
    claims = jwt.decode(issuer.token(PUBLIC), options={"verify_signature": False})
    named = {"kid": issuer.key_id}
    bad = {
        "another key": issuer.token(PUBLIC, key=new_key()),
        "another type of key": jwt.encode(claims, new_key("RS256"), "RS256", named),
        "no signature": jwt.encode(claims, None, "none", named),
        "a shared secret": jwt.encode(claims, new_key("HS256"), "HS256", named),
        "another curve": jwt.encode(claims, new_key("ES384"), "ES384", named),
        "another issuer": issuer.token(PUBLIC, iss="https://other.example.com"),
        "another audience": issuer.token("https://mcp.example.com/other/mcp"),
        "no audience": issuer.token(None),
        "just expired": issuer.token(PUBLIC, exp=int(time.time()) - 1),
        "no expiry": issuer.token(PUBLIC, exp=None),
        "not yet valid": issuer.token(PUBLIC, nbf=int(time.time()) + 500),
        "no subject": issuer.token(PUBLIC, sub=None),
        "nested deeply": jwt.utils.base64url_encode(b"[" * 3000).decode() + ".e30.e30",
        "not ASCII": "tökén",
    }
    assert {why: await status(client, token) for why, token in bad.items()} == dict.fromkeys(bad, 401)
    assert not client.process.children()
    assert await status(client, issuer.token(["https://else.example.com", PUBLIC])) == 200
    assert await status(client, issuer.token(PUBLIC, named=False)) == 200
    assert issuer.fetches == 1
    assert not any(token.encode() in client.process.stderr for token in bad.values())


async def test_a_token_that_was_accepted_still_expires(stage, issuer, puppet):
    client = await protected(stage, issuer, *puppet.target)
    assert await status(client, issuer.token(PUBLIC)) == 200
    brief = issuer.token(PUBLIC, exp=(expiry := int(time.time()) + 2))

    async def refused():
        return await status(client, brief) == 401

    await eventually(refused)
    assert time.time() >= expiry


async def test_keys_rotate_and_outlast_the_issuer(stage, issuer, puppet):
    client = await protected(stage, issuer, *puppet.target)
    issuer.down = True
    old = issuer.token(PUBLIC)
    assert await status(client, old) == 503
    issuer.down = False
    assert await status(client, old) == 200

    issuer.rotate("RS256")
    tokens = [issuer.token(PUBLIC) for _ in range(20)]
    assert await asyncio.gather(*[status(client, token) for token in tokens]) == [200] * 20
    assert issuer.fetches == 2
    issuer.down = True
    assert await status(client, old) == 401
    assert await status(client, issuer.token(PUBLIC)) == 200


async def test_each_kind_of_key_works_beside_keys_of_no_use(stage, issuer, puppet):
    shared, encrypting, restricted = new_key("HS256"), new_key(), new_key("RS256")
    issuer.other_keys = [
        {"kty": "invented"},
        {"kty": "RSA", "n": "!", "e": 3},
        {"kty": "EC", "crv": "P-256", "x": "", "y": ""},
        as_jwk(shared.key, "HS256"),
        as_jwk(encrypting.key.public_key(), "ES256") | {"use": "enc"},
        as_jwk(restricted.key.public_key(), "RS256") | {"alg": "PS256"},
    ]
    client = await protected(stage, issuer, *puppet.target)
    for algorithm in ("PS256", "ES256", "EdDSA"):
        issuer.rotate(algorithm)
        assert await status(client, issuer.token(PUBLIC, named=False)) == 200
    claims = jwt.decode(issuer.token(PUBLIC), options={"verify_signature": False})
    for key in (shared, encrypting, restricted):
        assert await status(client, jwt.encode(claims, key, key.algorithm_name)) == 401


@pytest.mark.parametrize("metadata_at", [f"{OAUTH}/realm", f"{OPENID}/realm", f"/realm{OPENID}"])
async def test_an_issuer_is_discovered_in_each_way(stage, puppet, metadata_at):
    issuer = await Issuer.start(stage, "/realm", metadata_at)
    assert await status(await protected(stage, issuer, *puppet.target), issuer.token(PUBLIC)) == 200


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"issuer": "https://other.example.com"}, "another issuer"),
        ({"jwks_uri": "http://keys.invalid/"}, "not an https:// URL"),
        ({"jwks_uri": "https://127.0.0.1:port/"}, "InvalidURL"),
    ],
)
async def test_unsound_metadata_is_not_used(stage, issuer, puppet, metadata, reason):
    issuer.metadata = metadata
    client = await protected(stage, issuer, *puppet.target)
    assert await status(client, issuer.token(PUBLIC)) == 503
    assert reason in (await client.process.logged("cannot get the issuer's keys"))["reason"]


async def test_a_refreshed_token_keeps_its_session_and_parked_call(stage, issuer):
    options = ["--audience", "api://bridge", "--identity-claim", "email"]
    client = await protected(stage, issuer, *options, "--", *sdk_server("py-1.30.0"))
    first, refreshed, other = (
        client.but(issuer.token("api://bridge", email=email)) for email in ("a@x", "a@x", "b@x")
    )
    assert await status(client, issuer.token(PUBLIC, email="a@x")) == 401
    await first.call("remember", value="mine")
    asked = await first.call("ask", label="who")
    assert (await asked.answer(accept("Eve"), client=other)).error["code"] == -32602
    assert (await asked.answer(accept("Ada"), client=refreshed)).text == "Ada"
    assert [(await each.call("recall")).text for each in (refreshed, other)] == ["mine", "nothing"]


async def test_each_server_has_its_own_audience_scopes_and_claims(stage, issuer, puppet, tmp_path):
    servers = {
        "open": {"command": puppet.command},
        "pay roll": {
            "command": puppet.command,
            "require_scope": "pay",
            "require_claim": ["groups=hr", "groups=staff", "verified=true"],
        },
    }
    (config := tmp_path / "servers.json").write_text(json.dumps({"servers": servers}))
    client = await protected(stage, issuer, "--config", config)
    open_url, pay_url = (f"https://mcp.example.com/tools/{name}/mcp" for name in ("open", "pay%20roll"))
    metadata = await fetch(client, f"{METADATA}/tools/pay%20roll/mcp")
    assert json.loads(metadata.text)["resource"] == pay_url

    payroll, entitled = (
        at(client, "/pay%20roll/mcp"),
        {"scope": "pay", "groups": ["hr", "staff"], "verified": True},
    )
    assert await status(payroll, issuer.token(pay_url, **entitled)) == 200
    assert await status(payroll, issuer.token(open_url, **entitled)) == 401
    for lacking in ({"scope": "other"}, {"groups": ["staff"]}, {"groups": "hr"}, {"verified": False}):
        assert await status(payroll, issuer.token(pay_url, **entitled | lacking)) == 403
    assert await status(at(client, "/open/mcp"), issuer.token(open_url)) == 200
    assert (await fetch(client, "/metrics")).status == 401
    assert (await fetch(client.but(issuer.token(open_url)), "/metrics")).status == 200
