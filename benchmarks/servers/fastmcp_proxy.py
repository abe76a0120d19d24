"""FastMCP as a proxy: `fastmcp_proxy.py (legacy | connected) (PORT | stdio) (URL | COMMAND...)`."""

import sys
from contextlib import AsyncExitStack

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(mode, front, first, *rest):
    target = first if first.startswith("http://") else StdioTransport(first, list(rest))
    async with AsyncExitStack() as stack:
        if mode == "connected":
            proxy = create_proxy(await stack.enter_async_context(Client(target, mode="legacy")))
        else:
            proxy = create_proxy(target, mode="legacy")
        if front == "stdio":
            await proxy.run_async(show_banner=False)
        else:
            await proxy.run_http_async(
                show_banner=False, host="127.0.0.1", port=int(front), json_response=True, log_level="warning"
            )


uvloop.run(main(*sys.argv[1:]))
