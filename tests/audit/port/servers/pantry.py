"""A FastMCP server on SDK 1.x."""

import sqlite3
from contextlib import asynccontextmanager

from mcp import McpError
from mcp.server.fastmcp import Context, FastMCP
from mcp.server.session import ServerSession
from mcp.types import INVALID_PARAMS, ErrorData, SamplingMessage, TextContent, ToolAnnotations
from pydantic import BaseModel

# SQLite refuses a connection that is used on another thread.
shelf = sqlite3.connect(":memory:")
shelf.execute("create table jars (label text)")


@asynccontextmanager
async def opening_hours(server: FastMCP):
    yield {"opens": 9}


mcp = FastMCP("pantry", "Keeps jars.", lifespan=opening_hours)


class Consent(BaseModel):
    sure: bool


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=False))
def store(label: str) -> int:
    """Put a jar on the shelf."""
    if not label:
        raise ValueError("a jar needs a label")
    return shelf.execute("insert into jars values (?)", [label]).lastrowid


@mcp.tool()
def inventory(above: int) -> list[dict | str]:
    jars = [{"label": label} for (label,) in shelf.execute("select * from jars where rowid > ?", [above])]
    return [*jars, '{"as":"written"}'] if jars else []


@mcp.tool()
def refuse() -> str:
    raise McpError(ErrorData(code=INVALID_PARAMS, message="not today"))


@mcp.tool()
async def describe(ctx: Context[ServerSession, dict]) -> str:
    await ctx.info(message="describing")
    tool = (await ctx.fastmcp.list_tools())[0]
    required = tool.model_dump()["inputSchema"]["required"]
    return f"{list(tool.inputSchema['properties'])} {required} {tool.annotations.readOnlyHint} {hours()}"


@mcp.tool()
async def restock(ctx: Context) -> str:
    await ctx.session.send_tool_list_changed()
    return "restocked"


@mcp.tool()
async def discard(label: str, ctx: Context, reason: str = "old") -> str:
    answer = await ctx.elicit(f"Discard {label}, as it is {reason}?", Consent)
    return f"{label}: {answer.action} {answer.data.sure if answer.action == 'accept' else ''}"


@mcp.tool()
async def suggest(dish: str, ctx: Context) -> str:
    message = SamplingMessage(role="user", content=TextContent(type="text", text=dish))
    reply = await ctx.session.create_message([message], max_tokens=5)
    return f"{reply.content.text} {reply.stopReason}"


@mcp.tool()
async def cupboards(ctx: Context) -> str:
    listed = await ctx.session.list_roots()
    return " ".join(str(root.uri) for root in listed.roots)


@mcp.resource("notes://{day}")
def notes(day: str) -> dict:
    if day != "monday":
        raise LookupError("nothing that day")
    return {"jars": shelf.execute("select count(*) from jars").fetchone()[0], "from": hours()}


@mcp.prompt()
def greet(name: str, ctx: Context[ServerSession, None]) -> str:
    return f"Hello {name}, we open at {hours()}"


def hours():
    return mcp.get_context().request_context.lifespan_context["opens"]


mcp.run()
