"""A server on SDK 2.x that no longer accepts the handshake."""

import os

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import JSONResponse

server = MCPServer("migrated")


@server.tool()
def echo(text: str) -> str:
    return f"new {text}"


async def modern_only(scope, receive, send, app=server.streamable_http_app()):  # noqa: B008
    headers = dict(scope.get("headers", ()))
    if scope["type"] == "http" and b"mcp-method" not in headers and b"mcp-session-id" not in headers:
        error = {"code": -32020, "message": "Mcp-Method is missing"}
        app = JSONResponse({"jsonrpc": "2.0", "error": error}, 400)
    await app(scope, receive, send)


uvicorn.run(modern_only, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="error")
