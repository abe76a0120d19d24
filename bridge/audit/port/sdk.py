"""How SDK 2.4.1 differs from 1.x, as tables. Names are those of 1.x."""

import re

VERSIONS = ">=2.4.1,<3"
PIN = re.compile(rb"""(?m)(^|["'])mcp(\[.*\])? *([<>=~]|$)""")
PYTHON = "3.11"
FLOORS = {"anyio": "4.9", "pydantic": "2.12", "sse-starlette": "3.0", "typing-extensions": "4.13"}
NO_LONGER_INSTALLED = {
    "dotenv": "python-dotenv",
    "httpx": "httpx",
    "httpx_sse": "httpx-sse",
    "pydantic_settings": "pydantic-settings",
}
"""Modules that came with 1.x, and the distributions that hold them."""

_RENAMED = {
    r"(?<=^mcp\.server\.)fastmcp\b": "mcpserver",
    r"(?<=^mcp\.)shared(?=\.context\b)": "server",
    r"\bFastMCP(?=(Error)?$)": "MCPServer",
    r"\bMcpError$": "MCPError",
    r"\bRequestContext$": "ServerRequestContext",
    r"(?<=^mcp\.types\.)Content$": "ContentBlock",
    r"\bResourceReference$": "ResourceTemplateReference",
}

_REMOVED = {
    r".*\.\*": "import the names that you use",
    r"mcp\.types\.(AnyUrl|FileUrl|UrlConstraints|BaseModel|RootModel|Field|ConfigDict)": (
        "import it from `pydantic`"
    ),
    r"mcp\.types\.(Any|Annotated|Callable|Final|Generic|Literal|TypeAlias|TypeVar)": (
        "import it from `typing`"
    ),
    r"mcp\.types\.(Cursor|AnyFunction|(Method|\w+Params)T|(Client|Server)\w+Type)": "spell the type out",
    r"mcp\.(types\.(TASK_\w+|TaskExecutionMode)|.*\.experimental\b.*)": "drop the experimental task API",
    r"mcp\.(shared\.version\b.*|types\.LATEST_PROTOCOL_VERSION)": "leave protocol versions to the SDK",
    r"mcp\.shared\.progress\b.*": "call `report_progress` or `send_progress_notification`",
    r"mcp\.server\.lowlevel\.server\.request_ctx": "read `server.request_context`",
    r"mcp\.server\.fastmcp\.exceptions\.ValidationError": "raise `ToolError` or an error of your own",
    r"mcp\.(server|client)\.websocket\b.*": "move to Streamable HTTP",
    r"mcp\.client\.(streamable_http\.(streamable_?http_client|RequestContext)|auth\b.*)": (
        "move this HTTP client out of the server, or port it by hand"
    ),
    r"mcp\.shared\.memory\.create_connected_server_and_client_session": "port it by hand to `mcp.Client`",
    r"mcp\.(shared\.(session|response_router)|server\.lowlevel\.func_inspection)\b.*"
    r"|mcp\..*\.(InitializationState|ServerRequestResponder|(Server)?SessionT|terminate_windows_process)"
    r"|mcp\.server\.(lowlevel\.server\.RequestT|fastmcp\.server\.StreamableHTTPASGIApp)": (
        "stop relying on this internal of the SDK"
    ),
}

_UNIONS = r"((Client|Server)(Request|Notification|Result)|JSONRPCMessage)"
_REMOVED_MEMBERS = {
    r"(Server|FastMCP\._mcp_server)\.((request|notification)_handlers|_handle_\w+|_tool_cache)": (
        "register handlers with the decorators alone"
    ),
    r"FastMCP\._mcp_server\.(?!(run|name|version|instructions|lifespan)$|create_init|get_capab)\w+": (
        "use FastMCP's own decorators and `Context`"
    ),
    r"FastMCP\.(call_tool|_\w+_manager\.(.*\.fn|.*\.run|add_tool|call_tool))": (
        "register with `add_tool`, and call a tool as the function that it is"
    ),
    r"(Server|.*\.request_context|RequestContext)\.experimental": "drop the experimental task API",
    r"Server\.progress_notification": "remove the handler, as 2026-07-28 clients report no progress",
    r"Context\.client_id": "take the client from `get_access_token()`",
    r"FastMCP\.settings\.mount_path": "mount the app with Starlette's `Mount`",
    r"FastMCP\.settings\.model_\w+": "read the settings one by one",
    r"(.*\.request_context|RequestContext)\.meta\.(?!progressToken)\w+": "only `progressToken` can be ported",
    r"\w*Resource\w*\.uri\.(scheme|host|port|path|query|fragment|unicode_string)": (
        "parse `str(uri)`, as URIs become plain strings"
    ),
    rf"{_UNIONS}\.(root|model_\w+)|\w*Params\.Meta": "use the concrete message class",
}

_SERVER_MEMBER = re.compile(
    r"(add|call|create|get|list|read|remove|run|set|(un)?subscribe|_handle)_\w+|\w+_(app|handlers|manager)"
    r"|completion|experimental|progress_notification|prompt|request_context|resource|run|settings|tool"
    r"|__init__|_mcp_server|_tool_cache"
)

SERVER_PARAMETERS = {
    "FastMCP": ["name", "instructions", "website_url", "icons", "auth_server_provider", "token_verifier"],
    "Server": ["name", "version", "instructions", "website_url", "icons", "lifespan"],
}
"""The positional parameters of the two constructors. Only `name` keeps its place."""

KEPT_SETTINGS = {
    *SERVER_PARAMETERS["FastMCP"],
    *("auth", "debug", "dependencies", "description", "lifespan", "log_level", "title", "tools", "version"),
    *(f"warn_on_duplicate_{what}" for what in ("prompts", "resources", "tools")),
}
_HTTP = {"host", "port", "transport_security", "max_request_body_size"}
RUN_SETTINGS = {
    "sse": _HTTP | {"sse_path", "message_path"},
    "streamable-http": _HTTP
    | {"streamable_http_path", "json_response", "stateless_http", "event_store", "retry_interval"}
    | {"session_idle_timeout", "max_sessions"},
}
"""The constructor's settings that moved to `run()`, by the transport that takes them."""
MOVED_SETTINGS = RUN_SETTINGS["sse"] | RUN_SETTINGS["streamable-http"]

CAMEL_CASE_FIELDS = {
    *("clientInfo", "costPriority", "destructiveHint", "hasMore", "idempotentHint", "includeContext"),
    *("inputSchema", "intelligencePriority", "isError", "listChanged", "maxTokens", "mimeType"),
    *("modelPreferences", "nextCursor", "openWorldHint", "outputSchema", "progressToken", "protocolVersion"),
    *("readOnlyHint", "requestedSchema", "resourceTemplates", "serverInfo", "speedPriority", "stopReason"),
    *("stopSequences", "structuredContent", "systemPrompt", "toolChoice", "toolUseId", "uriTemplate"),
    *("elicitationId", "websiteUrl"),
}

_LISTED = "name title description icons"
FIELDS = {
    name: {*fields.split(), "meta", "_meta"}
    for name, fields in {
        "CallToolResult": "content structured_content is_error",
        "EmbeddedResource": "type resource annotations",
        "ImageContent": "type data mime_type annotations",
        "Prompt": f"{_LISTED} arguments",
        "Resource": f"{_LISTED} uri mime_type size annotations",
        "ResourceTemplate": f"{_LISTED} uri_template mime_type annotations",
        "TextContent": "type text annotations",
        "Tool": f"{_LISTED} input_schema output_schema annotations execution",
        "ToolAnnotations": "title read_only_hint destructive_hint idempotent_hint open_world_hint",
    }.items()
}
"""What the types that a server sends can hold. 1.x passed other fields on; 2.x drops them."""


def renamed(dotted: str) -> str:
    """The 2.x spelling of a dotted name, with as many parts. Other libraries' names stay."""
    if dotted.startswith("mcp."):
        for old, new in _RENAMED.items():
            dotted = re.sub(old, new, dotted)
    return dotted


def removed(dotted: str) -> str | None:
    """What to do about a module or name that has no counterpart in 2.x."""
    return _lookup(_REMOVED, dotted) if dotted.startswith("mcp.") else None


def removed_member(short_name: str) -> str | None:
    return _lookup(_REMOVED_MEMBERS, short_name)


def is_only_in_2x(dotted: str) -> bool:
    return bool(
        re.match(r"mcp\b.*\.(mcpserver|MCPServer|MCPError|ServerRequestContext)\b|mcp_types\b", dotted)
    )


def is_union(short_name: str) -> bool:
    return bool(re.fullmatch(_UNIONS, short_name))


def is_session(short_name: str) -> bool:
    return bool(re.fullmatch(r"ServerSession|((Request)?Context|.*\.request_context)\.session", short_name))


def holds_user_data(dotted: str, member: str) -> bool:
    """Whether this member of an SDK object is the application's own value."""
    if short_name(dotted) in SERVER_PARAMETERS:
        return not _SERVER_MEMBER.fullmatch(member)
    return dotted.startswith("mcp.") and member in ("lifespan_context", "request", "arguments", "data")


def short_name(dotted: str) -> str:
    """One name for what has several import paths: `mcp.server.lowlevel.Server.run` is `Server.run`."""
    match = re.fullmatch(r"(mcp\.(?:[a-z_0-9]+\.)*)([A-Z]\w*)(.*)", dotted)
    if not match:
        return ""
    module, name, members = match.groups()
    is_high_level = re.search(r"\.(fastmcp|mcpserver)\.", module)
    is_namesake = is_high_level and name not in ("FastMCP", "Context", "Icon")
    short = f"fastmcp.{name}{members}" if is_namesake else name + members
    return re.sub(r"^FastMCP\.get_context\b", "Context", re.sub(r"^Context\.fastmcp\b", "FastMCP", short))


def snake_case(name: str) -> str:
    return (
        re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name) if name in CAMEL_CASE_FIELDS else name
    )


def _lookup(table: dict[str, str], name: str) -> str | None:
    return next((advice for pattern, advice in table.items() if re.fullmatch(pattern, name)), None)
