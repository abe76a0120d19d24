"""A low-level server on SDK 1.x."""

import anyio
import mcp.server.stdio
from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.shared.exceptions import McpError
from pydantic import AnyUrl

AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


class Overdrawn(McpError):
    def __init__(self):
        super().__init__(types.ErrorData(code=1, message="overdrawn"))


def register(server):
    @server.list_tools()
    async def list_tools(request: types.ListToolsRequest):
        plain = [
            types.Tool(name=name, inputSchema={"type": "object"}) for name in ("text", "pair", "restock")
        ]
        return [types.Tool(name="book", inputSchema=AMOUNT, outputSchema=AMOUNT), *plain]

    @server.call_tool()
    async def call_tool(name, arguments) -> list[types.Content]:
        context = server.request_context
        if name == "book":
            if arguments["amount"] < 0:
                raise Overdrawn
            return {"amount": arguments["amount"] or "nothing"}
        if name == "restock":
            session = context.session
            await session.send_tool_list_changed()
        elif name not in ("text", "pair"):
            raise ValueError(f"no tool {name}")
        token = context.meta.progressToken if context.meta else None
        content = [types.TextContent(type="text", text=f"{name} {token}")]
        return (content, {"pair": True}) if name == "pair" else content

    @server.list_resources()
    async def list_resources():
        return [types.Resource(name="notes", uri=AnyUrl("notes://monday"), mimeType="text/csv")]

    @server.read_resource()
    async def read_resource(uri):
        if uri.host == "monday":
            return [ReadResourceContents("a,b", "text/csv"), ReadResourceContents(b"\x00\x01")]
        raise LookupError("nothing that day")

    @server.list_prompts()
    async def list_prompts():
        return [types.Prompt(name="greet")]

    async def get_prompt(name, arguments):
        content = types.TextContent(type="text", text=f"Hello {arguments['name']}")
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])

    server.get_prompt()(get_prompt)

    @server.completion()
    async def complete(reference, argument, context):
        return types.Completion(values=[argument.value + "da"], hasMore=False)


async def main():
    server = Server("ledger", "3.1", "Keeps books.")
    register(server)
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with mcp.server.stdio.stdio_server() as (read, write):
        await server.run(read, write, options)


anyio.run(main)
