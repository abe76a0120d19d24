"""Calls into the SDK whose arguments changed."""

from bridge.audit.port import sdk
from bridge.audit.port.code import NOTHING, Code
from bridge.audit.port.project import Project

_LOG_METHODS = {f"Context.{level}" for level in ("log", "debug", "info", "warning", "error")}
_REMOVED_KEYWORDS = {
    "mount_path": "mount the app with Starlette's `Mount`",
    "is_binary": "let `mime_type` decide",
    "cursor": "pass `params=PaginatedRequestParams(cursor=...)`",
}
_NOT_FOUND, _INVALID_PARAMS = "-32002", "-32602"


def port(project: Project) -> None:
    for call, name in project.sdk_calls:
        for keyword in call.keywords.values():
            _port_keyword(project, name, keyword)
        if name in sdk.SERVER_PARAMETERS:
            _port_constructor(project, call, name)
        elif name == "McpError":
            _port_error(project, call)
        elif name in ("FastMCP.sse_app", "FastMCP.run_sse_async", "FastMCP.run"):
            for path in call.positional[name.endswith(".run") :]:
                project.block(path, "`mount_path` is gone in SDK 2.x", _REMOVED_KEYWORDS["mount_path"])
        elif sdk.is_union(name):
            _unwrap(call)
        elif name.endswith((".model_dump", ".model_dump_json")) and "by_alias" not in call.keywords:
            call["arguments"].add_argument("by_alias=True")
        if name in ("McpError", "ErrorData") and _is_in_resource_handler(project, call):
            for argument in call["arguments"].parts:
                if (code := argument["value"] or argument).text == _NOT_FOUND:
                    code.replace(_INVALID_PARAMS)


def _port_keyword(project: Project, callee: str, keyword: Code) -> None:
    name, value = keyword["name"].text, keyword["value"]
    field = sdk.snake_case(name)
    if field != name:
        keyword["name"].replace(field)
    if callee in sdk.FIELDS and field not in sdk.FIELDS[callee]:
        problem = f"SDK 2.x drops `{name}`, which is no field of `{callee}`"
        project.block(keyword, problem, "remove it, or move it into `_meta`")
    elif name in _REMOVED_KEYWORDS and (name != "cursor" or callee.startswith("ClientSession.")):
        project.block(keyword, f"`{name}` is gone in SDK 2.x", _REMOVED_KEYWORDS[name])
    elif (callee, name) == ("Server.run", "stateless"):
        project.block(keyword, "`stateless` is gone in SDK 2.x", "set it on the session manager instead")
    elif name == "message" and callee in _LOG_METHODS:
        keyword["name"].replace("data")
    elif name == "uri" and "." not in callee.removeprefix("fastmcp.") and not _is_str(value):
        value.wrap("str(", ")")
    elif name.endswith("read_timeout_seconds") and not _is_seconds(value):
        if value.kind == "call" and project.origins.of(value) == "datetime.timedelta":
            value.wrap(after=".total_seconds()")
        else:
            project.block(value, "timeouts are seconds in SDK 2.x", "write `timedelta(...)` in the call")


def _is_seconds(value: Code) -> bool:
    return value.is_literal or value["function"]["attribute"].text == "total_seconds"


def _is_str(value: Code) -> bool:
    return value.kind in ("string", "concatenated_string") or value["function"].text == "str"


def _port_constructor(project: Project, call: Code, server: str) -> None:
    parameters, positional = sdk.SERVER_PARAMETERS[server], call.positional
    if (
        any(argument.kind == "list_splat" for argument in positional)
        and call["function"][-1].text != "__init__"
    ):
        project.block(call, "the order of these parameters changes in SDK 2.x", "pass them by name")
    for name, argument in zip(parameters[1:], positional[1:], strict=False):
        argument.wrap(f"{name}=")
    if server == "FastMCP":
        for name in call.keywords.keys() - sdk.KEPT_SETTINGS - sdk.MOVED_SETTINGS - _REMOVED_KEYWORDS.keys():
            project.block(call.keywords[name], f"SDK 2.x has no setting `{name}`", "remove it")
        if all(a.kind == "keyword_argument" for a in call["arguments"].parts) and "name" not in call.keywords:
            start = call["arguments"].start + 1
            call.module.replace(start, start, '"FastMCP", ' if call["arguments"].parts else '"FastMCP"')


def _port_error(project: Project, call: Code) -> None:
    """1.x builds the error from an `ErrorData`, 2.x from that object's fields."""
    arguments = call["arguments"].parts
    if len(arguments) != 1:
        return
    data = arguments[0]["value"] if arguments[0].kind == "keyword_argument" else arguments[0]
    if project.origins.imported(call["function"]):
        call["function"].wrap(after=".from_error_data")
    elif project.origins.sdk(data["function"] if data.kind == "call" else NOTHING) == "ErrorData":
        _unwrap_fields(arguments[0], data)
    else:
        project.block(call, "`MCPError` takes a code and a message", "build the `ErrorData` in this call")


def _unwrap_fields(argument: Code, data: Code) -> None:
    module, fields = argument.module, data["arguments"]
    module.replace(argument.start, fields.start + 1, "")
    module.replace(fields[-1].end, argument.end, "")


def _unwrap(call: Code) -> None:
    """The message unions are no longer classes that wrap their member."""
    member = call["arguments"][0]
    call["function"].replace("")
    if member.kind == "keyword_argument":
        call.module.replace(member.start, member["value"].start, "")


def _is_in_resource_handler(project: Project, call: Code) -> bool:
    decorators = call.inside("function_definition").decorators
    handlers = ("Server.read_resource", "FastMCP.resource")
    return bool(call.inside("raise_statement")) and any(
        project.origins.sdk(d) in handlers for d in decorators
    )
