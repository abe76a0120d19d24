"""The `port` fixture checks that a blocked port leaves every file as it was."""

import pytest

HEAD = """
from mcp.server import Server
from mcp.server.fastmcp import Context, FastMCP
from mcp.types import TextContent
mcp, seen = FastMCP("x"), {}
app = FastMCP("x")
low = Server("y")
class Sure: ...
"""


def tool(*body):
    return "@app.tool()\nasync def act(name: str, ctx: Context):\n" + "".join(
        f"    {line}\n" for line in body
    )


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("from mcp.shared.progress import progress", "report_progress"),
        ("from mcp.types import AnyUrl", "from `pydantic`"),
        ("from mcp.types import *", "import the names"),
        ("from mcp import types\ntypes.TASK_REQUIRED", "task API"),
        ("from mcp.server.mcpserver import MCPServer", "finish the port by hand"),
        ("low.request_handlers[Kind] = handler", "decorators alone"),
        ("app._mcp_server.set_logging_level()(handler)", "FastMCP's own decorators"),
        ("low.progress_notification()(handler)", "remove the handler"),
        ("app.call_tool('act', {})", "call a tool as the function"),
        ("app.run('sse', '/under')", "Starlette's `Mount`"),
        ("FastMCP('x', timeout=3)", "remove it"),
        ("FastMCP(*arguments)", "pass them by name"),
        ("partial(FastMCP, 'x')", "call the class directly"),
        (
            "class Mine(FastMCP):\n  async def call_tool(self, name, arguments): ...",
            "port this class by hand",
        ),
        ("TextContent(type='text', text='', error=True)", "`_meta`"),
        ("def show(tool): return tool.inputSchema", "type annotation"),
        ("def broken(:", "repair it"),
        (tool("return ctx.client_id"), "get_access_token"),
        (tool("seen[id(ctx.session)] = name"), "a handle"),
        (tool("session = ctx.session", "seen[session] = name"), "a handle"),
        (tool("ctx.session.cart = name"), "a handle"),
        (tool("return ctx.request_context.request.headers.get('Mcp-Session-Id')"), "a handle"),
        (
            tool("cart = ctx.request_context.lifespan_context.cart", "cart.append(name)")
            + "app.run('streamable-http')",
            "make it a global",
        ),
        (
            "class Cart:\n  def put(self, item): self.last = item\n"
            + tool("ctx.request_context.lifespan_context.put(name)")
            + "app.run(chosen)",
            "make it a global",
        ),
        (tool("spawn(ctx.session.send_tool_list_changed())"), "statement of its own"),
        (tool("await ctx.session.send_resource_updated(next(uris))"), "URI in a variable"),
        ("async def tell(peer): await peer.send_tool_list_changed()", "through `ctx.session`"),
        (tool("charge(name)", "a = await ctx.elicit('Sure?', Sure)", "return a"), "first step"),
        (tool("m = name", "a = await ctx.elicit(m, Sure)", "return m"), "first step"),
        (tool("m = now()", "a = await ctx.elicit(m, Sure)", "return a"), "constants and the tool's"),
        (tool("S = Sure", "a = await ctx.elicit(name, S)", "return a"), "name the schema's class"),
        (tool("if name:", "  a = await ctx.elicit('Sure?', Sure)", "return a"), "first step"),
        (tool("a = await ctx.elicit(f'{now()}', Sure)", "return a"), "constants and the tool's arguments"),
        (tool("a = await ctx.elicit(f'{seen}', Sure)", "return a"), "constants and the tool's arguments"),
        (
            tool("a = await ctx.elicit(ctx.request_id, Sure)", "return a"),
            "constants and the tool's arguments",
        ),
        (tool("a = await ctx.elicit(name, Sure)", "b = await ctx.elicit(name, Sure)"), "first step"),
        (tool("a = await ctx.elicit(name, Sure)", "return a") + "other = act", "only as a tool"),
        ("@guard\n" + tool("a = await ctx.elicit(name, Sure)", "return a"), "no decorator but"),
        ("async def ask(ctx): return await ctx.elicit('Sure?', Sure)", "as a tool argument"),
        ("async def ask(): await low.request_context.session.list_roots()", "as a tool argument"),
    ],
)
def test_says_what_to_do_first(port, source, advice):
    result = port(HEAD + source, {"requirements.txt": "mcp<2\n", "other.py": "from mcp import McpError\n"})
    assert result.status == 1
    assert any(advice in line for line in result.err.splitlines() if line.startswith("  first: ")), result.err


def test_names_the_place(port):
    result = port("import mcp\n\nfrom mcp.server.websocket import websocket_server\n", write=False)
    assert result.out == b""
    assert result.err.startswith(
        "server.py:3: blocked: `mcp.server.websocket.websocket_server` cannot be imported in SDK 2.x\n"
        "  | from mcp.server.websocket import websocket_server\n"
        "  first: move to Streamable HTTP\n"
    )


def test_state_that_works_the_same_does_not_block(port):
    body = tool("seen[name] = 1", "ctx.request_context.lifespan_context.cart.append(name)")
    assert port(HEAD + body + "app.run()").status == 0


def test_tests_are_ported_but_do_not_block(port):
    test = "from mcp.server.fastmcp import FastMCP\napp = FastMCP('t')\ndef test(r): assert r.isError\n"
    result = port(HEAD, {"tests/test_app.py": test})
    assert result.status == 0
    assert result["tests/test_app.py"].startswith(
        "from mcp.server.mcpserver import MCPServer\napp = MCPServer("
    )
    assert "tests/test_app.py:3: not ported" in result.err


@pytest.mark.parametrize("beside", [{"pyproject.toml": "dependencies = ['mcp>=1']"}, {"helper.py": ""}])
def test_refuses_a_part_of_a_project(port, beside):
    result = port(HEAD + "import helper", beside, path="server.py")
    assert result.status == 1
    assert "the whole project" in result.err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"index.ts": "export {}"}, "npx @modelcontextprotocol/codemod@latest v1-to-v2 ."),
        ({"server.py": "from fastmcp import FastMCP\nfrom mcp import McpError"}, "standalone `fastmcp`"),
        ({"server.py": "import json"}, "nothing to port"),
    ],
)
def test_other_kinds_of_server(port, files, message):
    result = port(files=files)
    assert result.status == 2
    assert message in result.err
