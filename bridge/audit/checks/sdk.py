"""Findings about the version of the SDK."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from bridge.audit.checks.server import MODERN_ENTRY_POINTS, Server
from bridge.audit.flow import sdk
from bridge.audit.flow.model import Site
from bridge.audit.report import Finding
from bridge.audit.source import ir

_RENAMED = {
    "FastMCP": "is now `mcp.server.mcpserver.MCPServer`",
    "McpError": "is now `MCPError`",
    "Content": "is now `ContentBlock`",
    "ResourceReference": "is now `ResourceTemplateReference`",
    "Cursor": "is now `str`",
    "AnyFunction": "is gone",
    "streamablehttp_client": "is now `streamable_http_client`",
    "websocket_server": "is gone",
    "request_ctx": "is gone; handlers are given their context",
    "get_context": "is gone; handlers are given their context",
}
_TRANSPORT_SETTINGS = {
    "host", "port", "sse_path", "message_path", "mount_path", "streamable_http_path", "json_response",
    "stateless_http", "event_store", "retry_interval", "transport_security",
}  # fmt: skip
_REQUIREMENT = re.compile(
    r"""(?:^\s*|["'])(mcp(?:\[[\w, -]*\])?\s*(?:\(?[<>=~!][<>=~!\d\w.*, ]*\)?)?)(?=["';#]|\s*$)"""
)
_SOME_2X = ("2.0", "2.4.1", "2.999")


def check(server: Server) -> Iterator[Finding]:
    old_api = list(_python_1x(server))
    pins = list(_pins(server))
    requires_2x = any(_allows_only_2x(requirement) for _, _, requirement in pins)
    for finding in old_api:
        finding.severity = "error" if requires_2x else finding.severity
        yield finding
    for path, line, requirement in pins:
        if not any(requirement.specifier.contains(version) for version in _SOME_2X):
            if not _allows_only_2x(requirement):
                yield Finding.of("sdk-pin", path, line, "mcp", "this range holds the SDK at 1.x")
        elif old_api and not requires_2x:
            yield Finding.of(
                "sdk-pin", path, line, "mcp", "this range admits SDK 2.x, which the code is not ready for"
            )
    yield from _typescript(server)
    if old_api:
        yield from _changed_behaviour(server)


def _python_1x(server: Server) -> Iterator[Finding]:
    def is_official(expr: ir.Expr, site: Site) -> bool:
        return any(
            isinstance(path, str) and path.startswith("mcp.") for path in server.solver.values(expr, site)
        )

    for use in server.members(*_RENAMED):
        if use.site.path.suffix == ".py" and is_official(use.expr, use.site):
            name = ir.last_name(use.expr)
            yield use.finding("sdk-v1", name, f"`{name}` {_RENAMED[name]}")
    for use in server.imports:
        if isinstance(use.expr, ir.Import) and use.expr.specifier.startswith("mcp.server.fastmcp"):
            yield use.finding("sdk-v1", "FastMCP", "`mcp.server.fastmcp` is now `mcp.server.mcpserver`")
    for call in server.sdk_calls(*sdk.DECORATORS):
        paths = server.sdk_paths(call.call.callee, call.site)
        if isinstance(call.call.callee, ir.Call) and any(".Server()." in path for path in paths):
            yield call.finding(
                "sdk-v1", f"the `{ir.last_name(call.call)}` decorator is now a constructor argument"
            )
    for use in server.members("request_context"):
        if any(path.endswith(".Server().request_context") for path in server.sdk_paths(use.expr, use.site)):
            yield use.finding("sdk-v1", "request_context", f"`request_context` {_RENAMED['get_context']}")
    for call in server.sdk_calls("FastMCP", "MCPServer"):
        moved = ", ".join(f"`{name}`" for name in call.call.keywords if name in _TRANSPORT_SETTINGS)
        if moved and is_official(call.call.callee, call.site):
            yield call.finding("sdk-v1", f"the constructor no longer takes {moved}")


def _pins(server: Server) -> Iterator[tuple[Path, int, Requirement]]:
    for path, content in server.project.manifests.items():
        for number, text in enumerate(content.split("\n") if path.name != "package.json" else (), 1):
            if text.lstrip().startswith("#") or not (found := _REQUIREMENT.search(text[:500])):
                continue
            try:
                requirement = Requirement(found[1])
            except InvalidRequirement:
                continue
            # A bare "mcp" in a project file is as likely a keyword as a dependency.
            if requirement.specifier or requirement.extras or path.suffix == ".txt":
                yield path, number, requirement


def _allows_only_2x(requirement: Requirement) -> bool:
    floors = (each for each in requirement.specifier if each.operator in (">=", ">", "==", "~="))
    return any(not each.version.startswith(("0", "1")) for each in floors)


def _typescript(server: Server) -> Iterator[Finding]:
    imports = {use: use.expr.specifier for use in server.imports if isinstance(use.expr, ir.Import)}
    old = [
        use for use, specifier in imports.items() if specifier.startswith("@modelcontextprotocol/sdk/server")
    ]
    if old:
        first = min(old, key=lambda use: (use.site.path, use.expr.line))
        message = "`@modelcontextprotocol/sdk` is 1.x; 2.x is `@modelcontextprotocol/server`"
        yield first.finding("sdk-v1", "@modelcontextprotocol/sdk", message)
    elif not server.sdk_calls(*MODERN_ENTRY_POINTS):
        for use in server.sdk_calls("connect"):
            if any(
                path.startswith("@modelcontextprotocol/server")
                for path in server.sdk_paths(use.call.callee, use.site)
            ):
                yield use.finding("legacy-entry-point", "`connect` serves only the old revisions")


def _changed_behaviour(server: Server) -> Iterator[Finding]:
    lifespans = [
        frame
        for use in server.keywords.get("lifespan", ())
        for frame in use.site.invocation(use.call).callbacks
    ]
    set_up = set(server.sites_under(lifespans))
    for variable in server.variables:
        if variable.site in set_up:
            message = f"`{variable.name}` would be shared by all callers"
            yield Finding.of("shared-lifespan", variable.site.path, variable.line, variable.name, message)
    writers = {write.site.frame: variable for variable in server.variables for write in variable.writes}
    reported = set()
    for handler in server.handlers("tools/call"):
        for frame in handler.frames:
            if frame in writers and not frame.function.is_async and writers[frame].name not in reported:
                reported.add(name := writers[frame].name)
                message = f"`{frame.function.name}` would change `{name}` from a worker thread"
                yield Finding.of(
                    "threaded-handler", frame.function.module.path, frame.function.line, name, message
                )
