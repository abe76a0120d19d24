"""Turns a question to the client into a resolver, which the SDK can ask in both eras of the protocol.

A 2026-07-28 client answers by sending the whole call again. So nothing may happen before the question, and
the question must come out the same each time.
"""

import re

from bridge.audit.port import sdk
from bridge.audit.port.code import NOTHING, Code
from bridge.audit.port.project import Project

_MCPSERVER = "mcp.server.mcpserver"
# For each way to ask: what a resolver returns in its place, and the type of the answer.
_RESOLVABLE = {
    "Context.elicit": ("Elicit", f"{_MCPSERVER}.ElicitationResult"),
    "Context.session.create_message": ("Sample", "mcp.types.CreateMessageResult"),
    "Context.session.list_roots": ("ListRoots", "mcp.types.ListRootsResult"),
}
_QUESTIONS = re.compile("elicit(_form|_url)?|create_message|list_roots|send_ping|send_request")
_NOT_IN_RESOLVERS = {"related_request_id", "tools", "tool_choice"}
_PURE_BUILTINS = {"len", "repr", "round", "sorted", "str"}


def port(project: Project) -> None:
    for attribute in project.every("attribute"):
        if not _QUESTIONS.fullmatch(attribute[-1].text) or not _may_ask_client(project, attribute):
            continue
        problem = "2026-07-28 clients cannot be asked in the middle of a call"
        name = project.origins.sdk(attribute).replace(".request_context", "")
        if name not in _RESOLVABLE:
            advice = "take the answer as a tool argument, or ask first thing in a FastMCP tool"
            project.block(attribute, problem, advice)
        elif hindrance := _hindrance(project, attribute.call):
            project.block(attribute, problem, hindrance)
        else:
            _move_to_resolver(project, attribute.call, *_RESOLVABLE[name])


def _may_ask_client(project: Project, method: Code) -> bool:
    owner = method["object"]
    if name := project.origins.sdk(owner):
        return name == "Context" or sdk.is_session(name)
    is_telltale = method[-1].text.startswith("elicit") or owner["attribute"].text == "session"
    return project.origins.of(owner) is None and is_telltale and method[-1].text != "send_request"


def _hindrance(project: Project, call: Code) -> str | None:
    """What to change so that the question can move out of the tool, or None if it can."""
    tool = call.inside("function_definition")
    assignment = call.parent.parent if call.parent.kind == "await" else NOTHING
    statements = [statement for statement in tool["body"].parts if not _is_docstring(statement)]
    answer = assignment["left"]
    if [project.origins.sdk(decorator) for decorator in tool.decorators] != ["FastMCP.tool"]:
        return "ask in the tool itself, and give that no decorator but `@tool()`"
    if assignment.parent is not statements[0] or answer.kind != "identifier" or len(statements) == 1:
        return "make `answer = await ...` the tool's first statement, outside any `if` or `try`"
    if not statements[0].is_alone or answer.text in tool.parameters:
        return "give the statement its own line, and the answer its own variable"
    if _is_called_directly(project, tool) or not _has_plain_signature(project, tool):
        return "use this function only as a tool, at the top level, with `Context` and plain parameters"
    if call.keywords.keys() & _NOT_IN_RESOLVERS or not _is_repeatable(project, call["arguments"], tool):
        return "build the question from constants and the tool's arguments alone"
    if any(field["type"].text.lower().startswith("list[str]") for field in _schema_fields(project, call)):
        return "list the choices of each `list[str]` field, as `list[Literal[...]]`"
    return None


def _is_docstring(statement: Code) -> bool:
    return statement.kind == "expression_statement" and statement[0].string is not None


def _is_called_directly(project: Project, tool: Code) -> bool:
    name = tool["name"].text
    imported = (b.member for module in project.modules for b in module.imports.values())
    attributes = (attribute for attribute in project.every("attribute") if attribute[-1].text == name)
    return (
        len(tool.module.variables[name]) > 1
        or name in imported
        or any(project.origins.of(attribute) is tool for attribute in attributes)
    )


def _has_plain_signature(project: Project, tool: Code) -> bool:
    parameters = tool["parameters"]
    # With postponed annotations, the SDK could not find a resolver that is local to a function.
    is_reachable = tool.parent.parent.kind == "module" or (
        tool.inside("class_definition", "function_definition").kind != "class_definition"
        and not tool.module.by_kind["future_import_statement"]
    )
    return (
        is_reachable
        and bool(_context_class(project, tool))
        and not any(parameters.walk("list_splat_pattern", "dictionary_splat_pattern"))
        and not any("alias" in keyword[0].text for keyword in parameters.walk("keyword_argument"))
    )


def _context_class(project: Project, tool: Code) -> Code:
    names = tool["parameters"].walk("identifier", "attribute")
    return next((n for n in names if sdk.short_name(project.origins.imported(n)) == "Context"), NOTHING)


def _is_repeatable(project: Project, question: Code, tool: Code) -> bool:
    for code in question.walk("call", "identifier", "await", "named_expression", "lambda"):
        if code.kind == "call":
            callee = code["function"]
            is_pure = callee.text in _PURE_BUILTINS or callee["object"].kind == "string"
            if not is_pure and not project.origins.imported(callee).startswith("mcp."):
                return False
        elif code.kind != "identifier" or (_is_read(code) and not _is_fixed(project, code, tool)):
            return False
    return True


def _is_read(identifier: Code) -> bool:
    return identifier in identifier.module.variables.get(identifier.text, ())


def _is_fixed(project: Project, variable: Code, tool: Code) -> bool:
    """Whether a variable is the same when the call is sent again: an argument, a class or a constant."""
    if parameter := tool.parameters.get(variable.text):
        is_generated = any(k[0].text == "default_factory" for k in parameter.walk("keyword_argument"))
        return not is_generated and project.origins.sdk(variable) != "Context"
    binders = project.origins.binders(variable.text, variable)
    if len(binders) != 1:
        return not binders and variable.text in _PURE_BUILTINS
    if binders[0].parent.kind == "assignment":
        return binders[0].parent["right"].is_literal
    origin = project.origins.of(variable)
    is_class = isinstance(origin, Code) and origin.kind == "class_definition"
    return is_class or project.origins.imported(variable).startswith("mcp")


def _schema(call: Code) -> Code:
    return call.keywords["schema"]["value"] if "schema" in call.keywords else call["arguments"][1]


def _schema_fields(project: Project, call: Code) -> list[Code]:
    schema = project.origins.of(_schema(call))
    return list(schema.walk("assignment")) if isinstance(schema, Code) else []


def _move_to_resolver(project: Project, call: Code, marker: str, answer_type: str) -> None:
    statement, module = call.inside("expression_statement"), call.module
    tool = statement.inside("function_definition")
    answer = statement[0]["left"].text
    insertion = project.insertion_for(_context_class(project, tool))
    marker, answer_type = insertion.name(f"{_MCPSERVER}.{marker}"), insertion.name(answer_type)
    if call["function"][-1].text == "elicit":
        answer_type += f"[{_schema(call).text}]"
    resolver = module.claim(f"ask_{tool['name'].text}")
    read = {code.text for code in call["arguments"].walk("identifier") if _is_read(code)}
    # The SDK validates against the tool's signature, and matches a resolver's parameters by name.
    parameters = ", ".join(name for name in tool.parameters if name in read)
    head = module.reindent(f"async def {resolver}({parameters}):\n    return {marker}", tool.indent)
    start = _start_with_comments(tool.parent)
    module.replace(start, start, f"{head}{call['arguments'].take()}\n\n\n")

    annotated, resolve = insertion.name("typing.Annotated"), insertion.name(f"{_MCPSERVER}.Resolve")
    annotation = f"{annotated}[{answer_type}, {resolve}({resolver})]"
    kinds = {parameter.kind for parameter in tool["parameters"].parts}
    needs_star = kinds & {"default_parameter", "typed_default_parameter"} and "keyword_separator" not in kinds
    tool["parameters"].add_argument(f"{'*, ' if needs_star else ''}{answer}: {annotation}")
    _remove(statement)


def _start_with_comments(definition: Code) -> int:
    module = definition.module
    start = module.line_start(definition.start)
    while start and module.source[module.line_start(start - 1) : start].lstrip().startswith(b"#"):
        start = module.line_start(start - 1)
    return start


def _remove(statement: Code) -> None:
    """Delete a statement up to the next thing in the file, which may be its own comment."""
    statement.take()
    rest = statement.module.source[statement.end :]
    statement.module.replace(statement.start, statement.end + len(rest) - len(rest.lstrip()), "")
