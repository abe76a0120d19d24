"""A server from before 2026-07-28, on SDK 1.x: it keeps state, asks the user, and asks the model."""

from mcp.server.fastmcp import Context, FastMCP
from mcp.types import SamplingMessage, TextContent
from pydantic import BaseModel

server = FastMCP(
    "notebook", instructions="Keeps notes for as long as the session lasts.", log_level="WARNING"
)
notes: list[str] = []


class Confirmation(BaseModel):
    sure: bool


@server.tool()
def add_note(text: str) -> str:
    """Write a note down."""
    notes.append(text)
    return f"Saved note {len(notes)}."


@server.tool()
async def summarise(ctx: Context) -> str:
    """Have the client's model summarise the notes."""
    prompt = TextContent(type="text", text="Summarise: " + "; ".join(notes))
    reply = await ctx.session.create_message([SamplingMessage(role="user", content=prompt)], max_tokens=100)
    return reply.content.text


@server.tool()
async def clear_notes(ctx: Context) -> str:
    """Delete every note, once the user has confirmed."""
    answer = await ctx.elicit(f"Delete {len(notes)} notes?", Confirmation)
    if answer.action != "accept" or not answer.data.sure:
        return "Kept."
    notes.clear()
    return "Deleted."


if __name__ == "__main__":
    server.run()
