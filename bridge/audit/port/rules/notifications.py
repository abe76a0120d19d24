"""Adds the 2026-07-28 change notification beside the old one. Each reaches only its own era's clients."""

from bridge.audit.port.code import NOTHING, Code
from bridge.audit.port.project import Project

NEW_NAMES = {
    "send_tool_list_changed": "notify_tools_changed",
    "send_prompt_list_changed": "notify_prompts_changed",
    "send_resource_list_changed": "notify_resources_changed",
    "send_resource_updated": "notify_resource_updated",
}


def port(project: Project) -> None:
    for attribute in project.every("attribute"):
        new_name = NEW_NAMES.get(attribute[-1].text)
        if not new_name or isinstance(project.origins.of(attribute), Code):
            continue
        call = attribute.call
        statement = call.parent.parent if call.parent.kind == "await" else NOTHING
        publisher = _publisher(project, attribute["object"])
        problem = "2026-07-28 clients would no longer get this notification"
        if not publisher:
            advice = "send it through `ctx.session` or `server.request_context.session`"
            project.block(attribute, problem, advice)
        elif statement.kind != "expression_statement" or not statement.is_alone:
            project.block(attribute, problem, "await it in a statement of its own")
        elif not _can_repeat(uri := call["arguments"][0]):
            project.block(attribute, problem, "put the URI in a variable")
        else:
            statement.add_lines_after(f"await {publisher.text}.{new_name}({uri.text})")


def _publisher(project: Project, session: Code) -> Code:
    """The `ctx` of `ctx.session`, or the `server` of `server.request_context.session`."""
    code, function = session, session.inside("function_definition")
    while code and project.origins.sdk(code) not in ("Context", "Server"):
        if code.kind == "identifier":
            assignment = project.origins.binder(code).parent
            is_local = (
                assignment.kind == "assignment" and assignment.inside("function_definition") is function
            )
            code = assignment["right"] if is_local and assignment.end <= code.start else NOTHING
        else:
            code = code["object"]
    return code


def _can_repeat(uri: Code) -> bool:
    callees = (call["function"]["attribute"] or call["function"] for call in uri.walk("call"))
    return all(callee.text in ("AnyUrl", "str") for callee in callees) and "\n" not in uri.text
