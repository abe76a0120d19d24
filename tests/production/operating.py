"""What an operator does with a bridge: starts it, probes it and scrapes it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.support.clients import HttpWire
from tests.support.programs import BRIDGE

SAMPLES = Path(__file__).with_name("samples")


class Page(NamedTuple):
    status: int
    headers: dict
    text: str


def tokens_file(folder, *names):
    """Each caller's token is `token-of-NAME`."""
    path = folder / "tokens"
    path.write_text("".join(f"{name}=token-of-{name}\n" for name in names))
    return path


def origin_of(client):
    return "/".join(client.wire.url.split("/")[:3])


def at(client, address):
    """The same caller, at another path or URL."""
    url = origin_of(client) + address if address.startswith("/") else address
    return replace(client, wire=HttpWire(client.process, url, client.wire.http))


async def fetch(client, address, method="GET", headers=None, **how):
    url, headers = at(client, address).wire.url, {**(client.headers or {}), **(headers or {})}
    async with client.wire.http.request(
        method, url, headers=headers, allow_redirects=False, **how
    ) as response:
        return Page(response.status, response.headers, await response.text())


async def metric(client, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families((await fetch(client, "/metrics")).text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"mcp_bridge_{name}" and labels.items() <= sample.labels.items()
    )


async def refusal_to_start(stage, *arguments, **how):
    process = await stage.process([*BRIDGE, "serve", "--port", 0, *arguments], **how)
    assert await process.exited() in (1, 2)
    assert b"Traceback" not in process.stderr
    return process.stderr.decode()


async def web_server(stage, handler):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
    await runner.setup()
    stage.stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"
