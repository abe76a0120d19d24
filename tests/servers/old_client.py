"""The official 1.x client. Its arguments are a URL or a command."""

import json
import sys

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


async def elicit(*_):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def sample(*_):
    return types.CreateMessageResult(role="assistant", model="m", content={"type": "text", "text": "a poem"})


async def roots(*_):
    return types.ListRootsResult(roots=[types.Root(uri="file:///work")])


async def main(first, *rest):
    if rest:
        transport = stdio_client(StdioServerParameters(command=first, args=list(rest)))
    else:
        transport = (sse_client if first.endswith("/sse") else streamable_http_client)(first)
    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with transport as (reader, writer, *_), ClientSession(reader, writer, **callbacks) as session:
        await session.initialize()
        await session.list_tools()
        await session.call_tool("remember", {"value": "kept"})
        results = [
            await session.call_tool(name, {"label": "x"}) for name in ("ask", "sample", "roots", "recall")
        ]
        print(json.dumps([result.content[0].text for result in results]), flush=True)


anyio.run(main, *sys.argv[1:])
