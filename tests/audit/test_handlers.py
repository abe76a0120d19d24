"""However its handlers are registered, a server's state is put down to the right tools."""

import pytest

SERVERS = {
    "low-level, by enum": """
        from enum import Enum
        from mcp.server import Server
        class Tools(str, Enum):
            SAVE = "save"
            LOAD = "load"
        async def serve():
            server = Server("x")
            notes = []  # <- implicit-state
            @server.call_tool()
            async def call(name, arguments):
                match name:
                    case Tools.SAVE: notes.append(arguments["text"])
                    case Tools.LOAD.value: return notes
                    case "idle": return []
    """,
    "low-level 2.x, by table": """
        from mcp.server import Server
        notes = []  # <- implicit-state
        def on_save(arguments): notes.append(arguments["text"])
        def on_load(arguments): return notes
        TABLE = {"save": on_save, "load": on_load, "idle": lambda arguments: 0}
        async def call(ctx, params): return TABLE[params.name](params.arguments)
        server = Server("x", on_call_tool=call)
    """,
    "a shared decorator": """
        from functools import wraps
        from fastmcp import FastMCP as App
        app = App("x")
        notes = []  # <- implicit-state
        def logged(function):
            @wraps(function)
            def wrapper(*args, **kwargs): return function(*args, **kwargs)
            return wrapper
        @app.tool
        @logged
        def save(text): notes.append(text)
        @app.tool(name="load")
        @logged
        def read_all(): return notes
        @app.tool
        @logged
        def idle(): pass
    """,
    "methods of a subclass": """
        import mcp.server.fastmcp as fast
        class Notes(fast.FastMCP):
            def __init__(self):
                super().__init__("x")
                self.notes = []  # <- implicit-state
                for method in (self.save, self.load, self.idle):
                    self.add_tool(method)
            def save(self, text): self.notes.append(text)
            def load(self): return self.notes
            def idle(self): pass
    """,
    "tool classes": """
        from mcp.server.lowlevel import Server
        notes = []  # <- implicit-state
        class Tool:
            def __init__(self, name): self.name = name
        class Save(Tool):
            def run(self, arguments): notes.append(arguments["text"])
        class Load(Tool):
            def run(self, arguments): return notes
        tools = {tool.name: tool for tool in [Save("save"), Load("load")]}
        app = Server("x")
        @app.call_tool()
        async def call(name, arguments): return tools.get(name).run(arguments)
    """,
    "a hand-written loop": """
        import json, sys
        def main():
            notes = []  # <- implicit-state
            for line in sys.stdin:
                request = json.loads(line)
                reply = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
                if request["method"] == "server/discover":
                    pass
                elif request["method"] == "tools/call":
                    tool = request["params"]["name"]
                    if tool == "save":
                        notes.append(request["params"]["arguments"])
                        reply["ok"] = request["params"]["arguments"]
                    elif tool == "load":
                        reply["notes"] = [notes, reply["ok"]]
                print(json.dumps(reply))
    """,
    "methods that are found by inspection": """
        import inspect
        from mcp.server.fastmcp import FastMCP
        class Tools:
            def __init__(self):
                self.notes = []  # <- implicit-state
            def save(self, text): self.notes.append(text)
            def load(self): return self.notes
        app = FastMCP("x")
        for name, method in inspect.getmembers(Tools()):
            app.add_tool(method)
    """,
    "the routes of a FastAPI application": """
        from fastapi import FastAPI
        from fastapi_mcp import FastApiMCP
        app = FastAPI()
        notes = []  # <- implicit-state
        @app.post("/notes", operation_id="save")
        def create(text): notes.append(text)
        @app.get("/notes")
        def load(): return notes
        FastApiMCP(app).mount_http()
    """,
    "every subclass": """
        from mcp.server.fastmcp import FastMCP
        notes = []  # <- implicit-state
        class Tool: pass
        class Save(Tool):
            name = "save"
            def run(self, text): notes.append(text)
        class Load(Tool):
            name = "load"
            def run(self): return notes
        app = FastMCP("x")
        for kind in Tool.__subclasses__():
            app.add_tool(kind().run)
    """,
    "functions that are looked up in globals": """
        from mcp.server import Server
        server = Server("x")
        notes = []  # <- implicit-state
        def save(arguments): notes.append(arguments["text"])
        def load(arguments): return notes
        @server.call_tool()
        async def call(name, arguments):
            if name == "save": return globals()["save"](arguments)
            if name == "load": return globals()["load"](arguments)
    """,
    "a switch, in compiled CommonJS": """
        --- dist/index.js
        "use strict";
        const index_js_1 = require("@modelcontextprotocol/sdk/server/index.js");
        const types_js_1 = require("@modelcontextprotocol/sdk/types.js");
        const notes_js_1 = __importStar(require("./notes.js"));
        class App {
          constructor() {
            this.server = new index_js_1.Server({});
            this.server.setRequestHandler(types_js_1.CallToolRequestSchema, (request) =>
              __awaiter(this, void 0, void 0, function* () {
                switch (request.params.name) {
                  case "save": return (0, notes_js_1.save)(request.params.arguments);
                  case "load": return this.load();
                  default: throw new Error("unknown");
                }
              }));
          }
          load() { return notes_js_1.notes; }
        }
        new App();
        --- dist/notes.js
        exports.save = save;
        exports.notes = []; // <- implicit-state
        function save(text) { exports.notes.push(text); }
    """,
    "definitions registered in a loop": """
        --- index.ts
        import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
        import * as tools from "@/tools";
        const server = new McpServer({});
        for (const tool of Object.values(tools)) {
          server.tool(tool.name, tool.schema, async (args) => tool.handler(args));
        }
        --- tools.ts
        const notes: string[] = []; // <- implicit-state
        const define = (tool) => ({ ...tool, schema: {} });
        export const first = define({ name: "save", handler: async ({ text }) => notes.push(text) });
        export const second = define({ name: "load", async handler() { return notes; } });
    """,
    "a register function": """
        --- index.js
        import { FastMCP } from "fastmcp";
        const server = new FastMCP({});
        const notes = []; // <- implicit-state
        const add = (name, run) => server.addTool({ name, execute: (args) => run(args) });
        add("save", (args) => { notes.push(args.text); });
        add("load", () => notes);
        add("idle", () => 0);
    """,
    "a plug-in that is loaded by name": """
        --- plugin.mjs
        const notes = []; // <- implicit-state
        export default function register(server) {
          server.registerTool("save", {}, ({ text }) => { notes.push(text); });
          server.registerTool("load", {}, () => notes);
        }
    """,
    "a bundle": """
        --- dist/index.js
        // node_modules/@modelcontextprotocol/sdk/dist/esm/server/mcp.js
        var McpServer = class { tool() { this.ping(); } };
        // src/index.ts
        var server = new McpServer({});
        var notes = []; // <- implicit-state
        server.tool("save", {}, ({ text }) => { notes.push(text); });
        server.tool("load", () => notes);
    """,
}


@pytest.mark.parametrize("style", SERVERS)
def test_writers_and_readers(check, style):
    [finding] = check(SERVERS[style]).state
    assert (finding.writers, finding.readers) == (["save"], ["load"])


def test_hundreds_of_tools_behind_one_decorator_stay_apart(check):
    tools = "".join(f"@mcp.tool()\n@logged\ndef tool_{n}(): return {n}\n" for n in range(300))
    source = SERVERS["a shared decorator"].replace("\n        ", "\n").rstrip(" ") + "mcp = app\n" + tools
    report = check(source)
    assert len(report.tools) == 303
    assert (report.state[0].writers, report.state[0].readers) == (["save"], ["load"])


def test_a_tool_decorator_from_another_library_is_not_a_handler(write, cli):
    write("""
        from agents import Agent
        agent = Agent()
        @agent.tool()
        def hello(): return "hi"
    """)
    result = cli()
    assert result.exit_code == 2
    assert "Verdict: unknown" in result.output
