"""A server on SDK 1.x that `audit --fix` can port."""

from mcp.server.fastmcp import Context, FastMCP
from mcp.types import SamplingMessage, TextContent
from pydantic import BaseModel

server = FastMCP("shop", instructions="Sells fruit.")


class Consent(BaseModel):
    quite_sure: bool


@server.tool()
def price(fruit_name: str, default: int = 1) -> int:
    """What a fruit costs."""
    return len(fruit_name) * default


@server.tool()
async def buy(fruit: str, ctx: Context) -> str:
    answer = await ctx.elicit(f"Buy {fruit}?", Consent)
    return f"{answer.action} {answer.data.quite_sure if answer.action == 'accept' else ''}"


@server.tool()
async def praise(fruit: str, ctx: Context) -> str:
    reply = await ctx.session.create_message(
        [SamplingMessage(role="user", content=TextContent(type="text", text=fruit))], max_tokens=5
    )
    return reply.content.text


@server.tool()
async def shelves(ctx: Context) -> str:
    listed = await ctx.session.list_roots()
    return " ".join(root.name for root in listed.roots)


@server.resource("shop://hours")
def hours() -> str:
    return "nine to five"


@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name}"


server.run()
