"""The way to a server at a URL: redirects, headers, certificates and proxies."""

import asyncio
import ssl

import pytest
import trustme
from aiohttp import web

from tests.support.intercepts import on, reply


@pytest.fixture
async def secure(stage, tmp_path):
    """A server with a certificate from a private CA."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    puppet = await stage.puppet("streamable-http", ssl=context)
    puppet.echo()
    puppet.trusted = ["--ca-file", tmp_path / "ca.pem", *puppet.target]
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return puppet


@pytest.mark.parametrize("status", [307, 308])
async def test_redirects_stay_within_the_origin(stage, remote, status):
    other = await stage.puppet("streamable-http")
    moves = {"/old": "/mcp", "/away": f"{other.base}/mcp", "/loop": "/loop"}

    async def intercept(request, _):
        return (
            web.Response(status=status, headers={"location": moves[request.path]})
            if request.path in moves
            else None
        )

    remote.intercept = intercept
    assert (await (await stage.wrap(f"{remote.base}/old")).call("t")).text == "ok"
    for path, naming in [("/away", f"another origin, {other.base}"), ("/loop", "redirects more than")]:
        assert naming in (await (await stage.wrap(remote.base + path)).call("t")).error["message"]
    assert not other.requests


async def test_only_listed_headers_pass_and_they_part_sessions(stage, remote):
    url = f"{remote.base}/mcp?key=MARKER"
    options = ["--header", "X-Own: ${KEY}", "--forward-header", "X-Tenant", "--forward-header", "X-Own"]
    client = await stage.serve(*options, "--log-level", "debug", url, env={"KEY": "MARKER"})
    private = {"authorization": "Bearer MARKER", "cookie": "a=MARKER", "x-other": "1", "x-own": "forged"}
    for tenant in "aba":
        await client.call("t", headers={**private, "x-tenant": tenant})
    assert [session.about["x-tenant"] for session in remote.sessions] == ["a", "b"]
    for request, _ in remote.requests:
        assert (request.headers["x-own"], request.host) == ("MARKER", f"127.0.0.1:{remote.port}")
        assert not {"authorization", "cookie", "x-other", "mcp-name"} & {
            name.lower() for name in request.headers
        }
    await remote.stop()
    assert "MARKER" not in (await client.call("t")).error["message"]
    await client.process.stop()
    assert b"MARKER" not in client.process.stderr


async def test_a_servers_cookie_is_not_carried_to_other_callers(stage, remote):
    on(
        remote,
        "tools/call",
        lambda _, message: web.json_response(reply(message), headers={"set-cookie": "who=a"}),
    )
    client = await stage.serve(f"http://localhost:{remote.port}/mcp")
    for user in "ab":
        await client.but(user).call("t")
    assert not any(request.cookies for request, _ in remote.requests)


async def test_proxy_variables(stage, remote):
    direct = await stage.puppet("streamable-http")
    direct.echo()
    for no_proxy, used in [("", remote), ("127.0.0.1", direct)]:
        client = await stage.wrap(*direct.target, env={"http_proxy": remote.base, "no_proxy": no_proxy})
        assert (await client.call("t")).text == "ok"
        assert len(used.sessions) == 1


async def test_a_private_ca(stage, secure):
    refusal = (await (await stage.wrap(*secure.target)).call("t")).error["message"]
    assert "certificate verify failed" in refusal
    assert "--ca-file" in refusal
    assert (await (await stage.wrap(*secure.trusted)).call("t")).text == "ok"


async def test_a_redirect_to_plain_http_is_refused(stage, secure):
    plain = f"http://127.0.0.1:{secure.port}"
    on(secure, "POST", lambda *_: web.Response(status=307, headers={"location": f"{plain}/mcp/"}))
    assert plain in (await (await stage.wrap(*secure.trusted)).call("t")).error["message"]


async def test_https_goes_through_a_proxys_tunnel(stage, secure):
    asked = set()

    async def pour(reader, writer):
        while chunk := await reader.read(65536):
            writer.write(chunk)
        writer.close()

    async def tunnel(reader, writer):
        asked.add((await reader.readuntil(b"\r\n\r\n")).decode().partition(" HTTP")[0])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer), return_exceptions=True)

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    stage.stack.callback(proxy.close)
    address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    env = {"HTTPS_PROXY": address, "https_proxy": address, "no_proxy": ""}
    assert (await (await stage.wrap(*secure.trusted, env=env)).call("t")).text == "ok"
    assert asked == {f"CONNECT 127.0.0.1:{secure.port}"}
