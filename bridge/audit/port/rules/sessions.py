"""Finds code that needs one session for each client, which a ported server does not have."""

from bridge.audit.port import sdk
from bridge.audit.port.code import Code
from bridge.audit.port.project import Project
from bridge.audit.port.rules.settings import transport

_BY_IDENTITY = {"id", "hash", "setattr", "ref", "str", "repr"}
_BY_IDENTITY |= {"add", "append", "discard", "get", "pop", "remove", "setdefault"}
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}
_USE_A_HANDLE = "key this state by a handle that the client passes to each tool"


def check(project: Project) -> None:
    candidates = [code for code, _ in project.sdk_attributes]
    candidates += [code for module in project.modules for uses in module.variables.values() for code in uses]
    for code in candidates:
        if _is_used_for_identity(code) and sdk.is_session(project.origins.sdk(code)):
            project.block(code, "SDK 2.x makes a new session object for every request", _USE_A_HANDLE)
    for content in project.every("string_content"):
        string = content.parent
        is_read = string.fills("subscript", 1) or _callee(string) == "get"
        if is_read and content.text.lower() == "mcp-session-id":
            project.block(string, "2026-07-28 clients send no session id", _USE_A_HANDLE)
    if "lifespan_context" in project.attribute_names and _serves_streamable_http(project):
        _check_lifespan(project)


def _check_lifespan(project: Project) -> None:
    selves = (code for module in project.modules for code in module.variables.get("self", ()))
    own_mutators = {
        code.inside("function_definition")["name"].text for code in selves if _change_to(code, _MUTATORS)
    }
    mutators = _MUTATORS | own_mutators
    for attribute in project.every("attribute"):
        if attribute[-1].text == "lifespan_context" and (change := _change_to(attribute, mutators)):
            problem = "over Streamable HTTP, SDK 2.x shares one lifespan among all clients"
            project.block(change, problem, f"{_USE_A_HANDLE}, or make it a global if it is meant for all")


def _is_used_for_identity(code: Code) -> bool:
    parent = code.parent
    return (
        (_callee(code) in _BY_IDENTITY and parent[0] is code)
        or code.fills("subscript", 1)
        or (code.fills("attribute", 0) and _is_assigned(parent))
        or (parent.kind == "comparison_operator" and all(part.kind != "none" for part in parent.parts))
    )


def _callee(argument: Code) -> str:
    """The last name of the function that `argument` is passed to."""
    function = argument.parent.parent["function"] if argument.parent.kind == "argument_list" else None
    return (function["attribute"] or function).text if function else ""


def _is_assigned(code: Code) -> bool:
    return code.fills("assignment", "left") or code.fills("augmented_assignment", "left")


def _serves_streamable_http(project: Project) -> bool:
    """Whether it does or, as the transport is chosen at run time, may."""
    return any(
        "streamable_http" in name
        or name == "StreamableHTTPSessionManager"
        or (name == "FastMCP.run" and transport(call) not in ("stdio", "sse"))
        for call, name in project.sdk_calls
    )


def _change_to(value: Code, mutators: set[str]) -> Code | None:
    """Where `value`, or a part of it, is assigned to or mutated: directly or through a local variable."""
    reached = [value]
    for code in reached:
        start = code
        while code.fills("attribute", 0) or code.fills("subscript", 0):
            code = code.parent
        if code is not start and (_is_assigned(code) or (code.call and code[-1].text in mutators)):
            return code
        if code.fills("assignment", "right"):
            name = code.parent["left"].text
            uses = code.inside("function_definition").walk("identifier")
            reached += [
                use for use in uses if use.text == name and use.start > code.end and use not in reached
            ]
    return None
