"""A server on SDK 2.x, at $PORT, with an argument that clients must mirror in a header."""

import os
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import Field

server = MCPServer("migrated")


@server.tool()
def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return f"in {region}"


server.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
