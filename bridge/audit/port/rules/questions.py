"""Turns a question to the client into a resolver, which the SDK can ask in both eras of the protocol.

A 2026-07-28 client answers by sending the whole call again. So nothing may happen before the question, and
the question must come out the same each time.
"""

import re

from bridge.audit.port import sdk
from bridge.audit.port.code import NOTHING, Code
from bridge.audit.port.origins import leftmost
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
    statement, answer = assignment.parent, assignment["left"]
    if [project.origins.sdk(decorator) for decorator in tool.decorators] != ["FastMCP.tool"]:
        return "ask in the tool itself, and give that no decorator but `@tool()`"
    if (
        statement not in tool["body"].parts[:-1]
        or answer.kind != "identifier"
        or not _only_prepares(statement)
    ):
        return "make `answer = await ...` the tool's first step, outside any `if` or `try`"
    if not _prelude(statement)[0].is_alone or not statement.is_alone or answer.text in tool.parameters:
        return "give the statement its own line, and the answer its own variable"
    if _is_called_directly(project, tool) or not _has_plain_signature(project, tool):
        return "use this function only as a tool, at the top level, with `Context` and plain parameters"
    parts = [call["arguments"], *(step[0]["right"] for step in _prelude(statement)[:-1])]
    if call.keywords.keys() & _NOT_IN_RESOLVERS or not all(_is_repeatable(project, p, tool) for p in parts):
        return "build the question from constants and the tool's arguments alone"
    if project.origins.binder(leftmost(_schema(call))).inside("function_definition") is tool:
        return "name the schema's class in the call"
    if any(field["type"].text.lower().startswith("list[str]") for field in _schema_fields(project, call)):
        return "list the choices of each `list[str]` field, as `list[Literal[...]]`"
    return None


def _prelude(question: Code) -> list[Code]:
    """The tool's statements after its docstring, up to and including the question."""
    body = question.parent.parts
    has_docstring = body[0].kind == "expression_statement" and body[0][0].kind == "string"
    return body[has_docstring : body.index(question) + 1]


def _only_prepares(question: Code) -> bool:
    """Whether all that comes before the question sets variables that nothing after it reads."""
    tool = question.inside("function_definition")
    kept = {*tool.parameters, *(code.text for code in tool.walk("identifier") if code.start > question.end)}
    targets = [
        step[0]["left"] if step[0].kind == "assignment" else NOTHING for step in _prelude(question)[:-1]
    ]
    return all(target.kind == "identifier" and target.text not in kept for target in targets)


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
    for code in question.walk("call", "identifier", "await", "named_expression", "lambda", "assignment"):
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
    """Whether a variable is the same when the call is sent again: not state, a clock or the context."""
    if parameter := tool.parameters.get(variable.text):
        is_generated = any(k[0].text == "default_factory" for k in parameter.walk("keyword_argument"))
        return not is_generated and project.origins.sdk(variable) != "Context"
    binders = project.origins.binders(variable.text, variable)
    if len(binders) != 1:
        return not binders and variable.text in _PURE_BUILTINS
    if binders[0].parent.kind == "assignment":
        return binders[0].inside("function_definition") is tool or binders[0].parent["right"].is_literal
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
    prelude = _prelude(statement)
    read = {code.text for step in prelude for code in step.walk("identifier") if _is_read(code)}
    # The SDK validates against the tool's signature, and matches a resolver's parameters by name.
    parameters = [
        name for name in tool.parameters if name in read and name != leftmost(call["function"]).text
    ]
    body = f"{module.take(prelude[0].start, statement.start)}return {marker}{call['arguments'].take()}"
    start = _start_with_comments(tool.parent)
    signature = f"{tool.indent}async def {resolver}({', '.join(parameters)}):"
    module.replace(start, start, f"{signature}\n{statement.indent}{body}\n\n\n")

    annotated, resolve = insertion.name("typing.Annotated"), insertion.name(f"{_MCPSERVER}.Resolve")
    annotation = f"{annotated}[{answer_type}, {resolve}({resolver})]"
    kinds = {parameter.kind for parameter in tool["parameters"].parts}
    needs_star = kinds & {"default_parameter", "typed_default_parameter"} and "keyword_separator" not in kinds
    tool["parameters"].add_argument(f"{'*, ' if needs_star else ''}{answer}: {annotation}")
    _remove(prelude[0], statement)


def _start_with_comments(definition: Code) -> int:
    module = definition.module
    start = module.line_start(definition.start)
    while start and module.source[module.line_start(start - 1) : start].lstrip().startswith(b"#"):
        start = module.line_start(start - 1)
    return start


def _remove(first: Code, last: Code) -> None:
    """Delete statements up to the next thing in the file, which may be the last one's comment."""
    module = last.module
    module.take(first.start, last.end)
    module.replace(first.start, len(module.source) - len(module.source[last.end :].lstrip()), "")
