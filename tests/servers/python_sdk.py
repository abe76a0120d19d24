"""A server on any 1.x Python SDK. typescript_sdk.mjs has the same tools."""

import os
import sys
from collections import Counter, defaultdict

import anyio
from mcp.server.fastmcp import Context, FastMCP
from mcp.types import SamplingMessage, TextContent

server = FastMCP("sdk-server", host="127.0.0.1", port=int(os.environ.get("PORT", 0)), log_level="ERROR")
memory = {}
ran = Counter()
arrivals = defaultdict(anyio.Event)
NAME = {"type": "object", "properties": {"name": {"type": "string"}}}


def session():
    return server.get_context().request_context.session


async def elicit(message):
    answer = await session().elicit(message, NAME)
    return answer.content["name"] if answer.action == "accept" else answer.action


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def remember(value: str) -> str:
    memory[session()] = value
    return "ok"


@server.tool()
def recall() -> str:
    return memory.get(session(), "nothing")


@server.tool()
def runs(label: str) -> str:
    return str(ran[label])


@server.tool()
async def ask(label: str, times: int = 1, after: float = 0) -> str:
    ran[label] += 1
    await anyio.sleep(after)
    return ",".join([await elicit(label) for _ in range(times)])


@server.tool()
async def sample(label: str) -> str:
    ran[label] += 1
    message = SamplingMessage(role="user", content=TextContent(type="text", text=label))
    return (await session().create_message([message], max_tokens=10)).content.text


@server.tool()
async def roots() -> str:
    return ",".join(str(root.uri) for root in (await session().list_roots()).roots)


@server.tool()
async def meet(group: str, size: int) -> str:
    """Returns only once `size` calls are inside at the same time."""
    ran[group] += 1
    if ran[group] == size:
        arrivals[group].set()
    await arrivals[group].wait()
    return "met"


@server.tool()
async def work(label: str, ctx: Context) -> str:
    """Reports progress, then waits for a `meet` of the same name."""
    await ctx.report_progress(1, 2)
    await arrivals[label].wait()
    return "done"


@server.prompt()
async def greeting(topic: str) -> str:
    return f"{topic} for {await elicit(topic)}"


@server.resource("test://asking")
async def asking() -> str:
    return await elicit("resource")


server.run(sys.argv[1])
