"""A server on SDK 1.x that keeps a total for each session, and asks before it clears one.

Usage: python tally_server.py streamable-http|sse, which listens on $HOST and $PORT.
"""

import os
import sys
from weakref import WeakKeyDictionary

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

server = FastMCP("tally", host=os.environ.get("HOST", "127.0.0.1"), port=int(os.environ.get("PORT", "8000")))
totals: WeakKeyDictionary[object, int] = WeakKeyDictionary()


class Confirmation(BaseModel):
    sure: bool


@server.tool()
def add(amount: int, ctx: Context) -> int:
    """Add to the total, and return it."""
    totals[ctx.session] = totals.get(ctx.session, 0) + amount
    return totals[ctx.session]


@server.tool()
async def clear(ctx: Context) -> str:
    """Set the total to 0, once the user has confirmed."""
    answer = await ctx.elicit(f"Clear the total of {totals.get(ctx.session, 0)}?", Confirmation)
    if answer.action != "accept" or not answer.data.sure:
        return "Kept."
    totals[ctx.session] = 0
    return "Cleared."


server.run(sys.argv[1])
