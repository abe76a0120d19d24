import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.support.clients import EVERYTHING, Client, HttpWire, StdioWire
from tests.support.processes import LINE_LIMIT, Process, eventually, free_port, listens
from tests.support.programs import BRIDGE
from tests.support.puppets import HttpPuppet, StdioPuppet


class Stage:
    """Starts what a test needs and ends it afterwards. No bridge may have logged an internal error."""

    def __init__(self, stack, http):
        self.stack, self.http = stack, http
        self.bridges = []

    async def process(self, command, **how):
        process = await Process.start(command, **how)
        self.stack.push_async_callback(process.stop)
        return process

    async def bridge(self, front, *arguments, **how):
        """A client of a new `wrap` or `serve`."""
        port = ["--port", 0] if front == "serve" and "--port" not in arguments else []
        process = await self.process([*BRIDGE, front, *port, *arguments], **how)
        self.bridges.append(process)
        if front == "wrap":
            return Client(StdioWire(process), EVERYTHING)
        url = (await process.logged("listening"))["url"]
        return Client(HttpWire(process, url, self.http), EVERYTHING)

    def serve(self, *arguments, **how):
        return self.bridge("serve", *arguments, **how)

    def wrap(self, *arguments, **how):
        return self.bridge("wrap", *arguments, **how)

    async def http_server(self, command, port=None, env=None):
        """A server that listens on $PORT."""
        port = port or free_port()
        process = await self.process(command, env={"PORT": str(port), **(env or {})})
        self.stack.callback(asyncio.create_task(process.process.stdout.read()).cancel)
        await eventually(lambda: listens(port))
        process.port, process.base = port, f"http://127.0.0.1:{port}"
        return process

    async def puppet(self, transport="stdio", **how):
        puppet = StdioPuppet() if transport == "stdio" else HttpPuppet()
        await puppet.start(**how)
        self.stack.push_async_callback(puppet.stop)
        if transport == "sse":
            puppet.target = [f"{puppet.base}/sse"]
        return puppet


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def stage():
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(connector=connector, read_bufsize=LINE_LIMIT) as http,
        AsyncExitStack() as stack,
    ):
        stage = Stage(stack, http)
        yield stage
    for bridge in stage.bridges:
        print(bridge.stderr[-6000:].decode(errors="replace"))
        assert not [entry for entry in bridge.log if "exception" in entry]
        assert b"\nTraceback" not in b"\n" + bridge.stderr


@pytest.fixture(params=["wrap", "serve"])
def front(request):
    return request.param


@pytest.fixture(params=["stdio", "streamable-http", "sse"])
def transport(request):
    return request.param


@pytest.fixture
async def puppet(stage):
    return await stage.puppet()


@pytest.fixture
async def remote(stage):
    """A Streamable HTTP server whose tools echo."""
    puppet = await stage.puppet("streamable-http")
    puppet.echo()
    return puppet
