import subprocess
import sys
from pathlib import Path

import pytest

FASTMCP = 'from mcp.server.fastmcp import Context, FastMCP\nmcp = FastMCP("x")\n'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("from mcp.server.fastmcp.prompts import base", "from mcp.server.mcpserver.prompts import base"),
        (
            "from mcp.server import fastmcp\nfastmcp.Image()",
            "from mcp.server import mcpserver\nmcpserver.Image()",
        ),
        ("import mcp.server.fastmcp as f\nx: f.FastMCP", "import mcp.server.mcpserver as f\nx: f.MCPServer"),
        (
            "import mcp.server.fastmcp\nx: mcp.server.fastmcp.FastMCP",
            "import mcp.server.mcpserver\nx: mcp.server.mcpserver.MCPServer",
        ),
        (
            "from mcp import McpError as Bad\nBad(data)",
            "from mcp import MCPError as Bad\nBad.from_error_data(data)",
        ),
        ("from mcp import McpError\nMCPError = 1", "from mcp import MCPError as McpError\nMCPError = 1"),
        ("from mcp import McpError\nx: 'McpError'", "from mcp import MCPError as McpError\nx: 'McpError'"),
        (
            "from mcp.types import Content\ndef f(Content): return Content.Content\nx: Content",
            "from mcp.types import ContentBlock\ndef f(Content): return Content.Content\nx: ContentBlock",
        ),
        (
            "from mcp.shared.context import RequestContext\nx: RequestContext[Session, State]",
            "from mcp.server.context import ServerRequestContext\nx: ServerRequestContext[State]",
        ),
        ("from mcp.server import Server\nx: Server[A, B]", "from mcp.server import Server\nx: Server[A]"),
        ("import mcp\npatch('mcp.server.fastmcp.Image')", "import mcp\npatch('mcp.server.mcpserver.Image')"),
        (
            "from mcp import Tool\ndef f(ts: list[Tool]): return [getattr(t, 'inputSchema') for t in ts]",
            "from mcp import Tool\ndef f(ts: list[Tool]): return [getattr(t, 'input_schema') for t in ts]",
        ),
        (
            "from mcp import Tool\ndef f(t): return t.inputSchema\nf(Tool(name='t'))",
            "from mcp import Tool\ndef f(t): return t.input_schema\nf(Tool(name='t'))",
        ),
        (
            "from mcp import types\nmatch x:\n case types.ImageContent(mimeType=kind): pass",
            "from mcp import types\nmatch x:\n case types.ImageContent(mime_type=kind): pass",
        ),
        ("from mcp import Resource\nResource(uri=u)", "from mcp import Resource\nResource(uri=str(u))"),
        ("from mcp import types\nsend(types.ServerNotification(n))", "from mcp import types\nsend((n))"),
        (
            "import datetime, mcp\nmcp.ClientSession(read_timeout_seconds=datetime.timedelta(1))",
            "import datetime, mcp\n"
            "mcp.ClientSession(read_timeout_seconds=datetime.timedelta(1).total_seconds())",
        ),
    ],
)
def test_rewrites(port, before, after):
    assert port(before).server == after


@pytest.mark.parametrize(
    "source",
    [
        "from other import FastMCP, McpError\nFastMCP('a', 'b')\nMcpError(data)",
        "# FastMCP, McpError\ntext = 'uses FastMCP'",
        "class File:\n  def __init__(self): self.mimeType = 1\nFile().mimeType",
        "def f(app: mcp.server.Server): return app.user.model_dump(), app.drive.put(mimeType=1)",
        "import drive\ndrive.get().mimeType",
        "def f(tool: dict): return tool['inputSchema']",
    ],
)
def test_leaves_what_is_not_the_sdks(port, source):
    result = port(f"import mcp\n{source}")
    assert (result.status, result.server) == (0, f"import mcp\n{source}")


def test_keeps_a_name_that_another_file_imports(port):
    result = port("from mcp import McpError\n", {"tools.py": "from server import McpError\nMcpError(data)\n"})
    assert result.server == "from mcp import MCPError as McpError\n"
    assert result["tools.py"] == "from server import McpError\nMcpError.from_error_data(data)\n"


def test_follows_the_server_into_other_files(port):
    tools = """
        from mcp.server.fastmcp import Context
        from .app import Holder

        def register(holder: Holder):
            @holder.server.tool()
            async def touch(uri: str, ctx: Context):
                await ctx.session.send_resource_updated(uri)  # tell them
                return holder.server._mcp_server.name
    """
    app = "from mcp.server import FastMCP\nclass Holder:\n  def __init__(self): self.server = FastMCP()\n"
    result = port(files={"pkg/__init__.py": "from . import app", "pkg/app.py": app, "pkg/tools.py": tools})
    assert 'self.server = PortedMCPServer("FastMCP")' in result["pkg/app.py"]
    assert result["pkg/tools.py"].endswith(
        "send_resource_updated(uri)  # tell them\n"
        "        await ctx.notify_resource_updated(uri)\n"
        "        return holder.server._lowlevel_server.name\n"
    )


def test_not_found_is_renumbered_only_when_reading_a_resource(port):
    handlers = "".join(
        f"@mcp.{decorator}\ndef {name}(): raise McpError(ErrorData(code=-32002, message='{name}'))\n"
        for name, decorator in [("read", "resource('a://b')"), ("call", "tool()")]
    )
    ported = port(f"from mcp import ErrorData, McpError\n{FASTMCP}{handlers}").server
    assert "code=-32602, message='read'" in ported
    assert "code=-32002, message='call'" in ported


def test_constant_settings_move_to_run(port):
    ported = port("""
        from mcp.server.fastmcp import FastMCP

        mcp = FastMCP(
            "x",
            host="0.0.0.0",
            debug=True,
            port=9000,
        )
        mcp.run(transport="sse")
    """).server
    assert ported.endswith(
        'mcp = PortedMCPServer(\n    "x",\n    debug=True,\n)\n'
        'mcp.run(transport="sse", host="0.0.0.0", port=9000)\n'
    )
    assert "settings" not in ported


@pytest.mark.parametrize(
    "rest",
    [
        "port=PORT)\nmcp.run('sse')",
        "port=1)\nmcp.run(choice)",
        "port=1)\nmcp.run('sse')\nstart(mcp.sse_app())",
        "port=1)\nmcp.run('sse')\ndef other(app): app.run(transport='streamable-http')",
        "json_response=True)\nmcp.run('sse')",
        "**options)\nmcp.run('sse')",
    ],
)
def test_other_settings_stay_where_they_are(port, rest):
    ported = port(f"from mcp.server.fastmcp import FastMCP\nmcp = FastMCP('x', {rest}\n").server
    assert ported.endswith(f"mcp = PortedMCPServer('x', {rest}\n")
    assert "self.settings = " in ported


def test_question_becomes_a_resolver(port):
    tool = """
class Sure: ...

# Removes a thing.
@mcp.tool()
async def remove(
    name: str,
    ctx: Context,  # injected
):
    "Remove."
    reply = await ctx.elicit(message=f"Remove {name}?", schema=Sure)  # ask first
    return reply.action
"""
    assert port(FASTMCP + tool).server.endswith("""
async def ask_remove(name):
    return Elicit(message=f"Remove {name}?", schema=Sure)


# Removes a thing.
@mcp.tool()
async def remove(
    name: str,
    ctx: Context,  # injected
    reply: Annotated[ElicitationResult[Sure], Resolve(ask_remove)],
):
    "Remove."
    # ask first
    return reply.action
""")


@pytest.mark.parametrize(
    "source",
    [
        "from mcp.server.fastmcp import FastMCP\nwraps = ToolError = PortedMCPServer = 1\napp = FastMCP('x')",
        "try:\n\tfrom mcp.server import FastMCP\nexcept ImportError:\n\tFastMCP = None\napp = FastMCP('x')",
        "def build():\n  import mcp.server.fastmcp as f\n  return f.FastMCP[dict]('x')\napp = build()",
        "from mcp.server.fastmcp import FastMCP\nclass Mine(FastMCP):\n"
        "  def __init__(self): super().__init__('x', 'help', port=1)\napp = Mine()",
    ],
    ids=["names are taken", "optional import", "import in a function", "subclass"],
)
async def test_adapter_works_wherever_the_import_is(port, source):
    namespace = {}
    exec(port(source).server, namespace)
    app = namespace["app"]
    app.add_tool(lambda: 1 / 0, name="divide")
    with pytest.raises(Exception, match="Error executing tool divide: division by zero"):
        await app.call_tool("divide", {})
    assert (app.name, app.title) == ("x", None)


def test_adds_no_undefined_or_unused_name(port):
    servers = Path(__file__).with_name("servers")
    assert port(files={path.name: path.read_bytes() for path in servers.glob("*.py")}).status == 0
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=F",
        "--output-format=concise",
        ".",
    ]
    faults = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [fault for fault in faults if ".py:" in fault] == []
