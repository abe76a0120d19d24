"""Modules and names that moved, were renamed or are gone."""

import re

from bridge.audit.port import sdk
from bridge.audit.port.code import NOTHING, Code, Module
from bridge.audit.port.origins import is_sdk
from bridge.audit.port.project import Project
from bridge.audit.source.imports import Binding

# The type parameters that 2.x dropped, by position.
_DROPPED_PARAMETER = {"Context": 0, "RequestContext": 0, "Server": 1}


def port(project: Project) -> None:
    for module in project.modules:
        for clause, binding in module.imports.items():
            if is_sdk(binding):
                _port_import(project, clause, binding)
    for code, dotted in project.sdk_references:
        _port_reference(project, code, dotted)
    for content in project.every("string_content"):
        # A logger's name, or what `mock.patch` and `import_module` look up.
        if re.fullmatch(r"mcp(\.\w+)+", content.text) and sdk.renamed(content.text) != content.text:
            content.replace(sdk.renamed(content.text))
    arguments = (_drop_type_parameter(project, g) for g in project.every("generic_type", "subscript"))
    _drop_unused_imports(project, {name for argument in arguments for name in argument.walk("identifier")})


def _port_import(project: Project, clause: Code, binding: Binding) -> None:
    name, statement = clause["name"] or clause, clause.parent
    dotted = binding.dotted if binding.member else name.text
    if advice := sdk.removed(dotted):
        return project.block(clause, f"`{dotted}` cannot be imported in SDK 2.x", advice)
    if not binding.member:
        return _respell(name, sdk.renamed(dotted))
    if clause is statement[1]:
        _respell(statement["module_name"], sdk.renamed(binding.module))
    new = sdk.renamed(dotted).rpartition(".")[2]
    if clause["alias"] or new == binding.member:
        _respell(name, new)
    elif _can_rename(project, clause, binding.local, new):
        name.replace(new)
        clause.module.new_names[clause] = new
        clause.module.names.add(new)
    else:
        name.replace(f"{new} as {binding.local}")
    return None


def _can_rename(project: Project, clause: Code, old: str, new: str) -> bool:
    """Whether the new name is free, and the old one is reached only as a plain variable of this file."""
    module = clause.module
    rivals = (module.imports.get(binder) for binder in project.origins.binders(old, clause))
    return (
        new not in {*module.variables, *(binding.local for binding in module.imports.values())}
        and all(rival and is_sdk(rival) for rival in rivals)
        and not any(_is_evaluated(s, old) for s in module.by_kind["string_content"])
        and not any(_borrows(project, other, old) for other in project.modules)
    )


def _is_evaluated(content: Code, name: str) -> bool:
    """Whether a string refers to `name`: as a forward reference, or in `__all__`."""
    return name in content.text and (content.text == name or bool(content.inside("type")))


def _borrows(project: Project, module: Module, name: str) -> bool:
    """Whether `module` may get `name` from another of the project's files."""
    if name not in module.names and name not in project.attribute_names:
        return False
    imported = any(b.member in (name, "*") and not is_sdk(b) for b in module.imports.values())
    owners = (a["object"] for a in module.by_kind["attribute"] if a[-1].text == name)
    return imported or any(isinstance(project.origins.of(owner), Code) for owner in owners)


def _port_reference(project: Project, code: Code, dotted: str) -> None:
    if code.kind == "identifier":
        _respell(code, code.module.new_names.get(project.origins.binder(code), code.text))
    elif not (owner := project.origins.imported(code["object"])) or sdk.removed(owner):
        return
    elif advice := sdk.removed(dotted):
        project.block(code, f"`{dotted}` is not in SDK 2.x", advice)
    else:
        whole = project.origins.imported(code.parent) if code.fills("attribute", 0) else ""
        _respell(code["attribute"], sdk.renamed(whole or dotted).split(".")[dotted.count(".")])


def _drop_type_parameter(project: Project, generic: Code) -> Code:
    """Returns the type argument that was dropped, if any."""
    position = _DROPPED_PARAMETER.get(sdk.short_name(project.origins.imported(generic[0])))
    arguments = generic[1].parts if generic.kind == "generic_type" else generic.parts[1:]
    if position is None or len(arguments) <= position:
        return NOTHING
    if len(arguments) == 1:
        start, end = generic[0].end, generic.end
    elif position == 0:
        start, end = arguments[0].start, arguments[1].start
    else:
        start, end = arguments[0].end, arguments[1].end
    generic.module.take(start, end)
    generic.module.replace(start, end, "")
    return arguments[position]


def _drop_unused_imports(project: Project, dropped: set[Code]) -> None:
    """Delete `from mcp.server.session import ServerSession` once `Context[ServerSession]` is gone."""
    for clause in {project.origins.binder(name) for name in dropped} - {NOTHING}:
        statement, module = clause.parent, clause.module
        line = module.source[module.line_start(clause.start) : module.line_end(clause.end)]
        is_whole_line = line == b"from mcp.server.session import ServerSession" and statement.start
        if is_whole_line and dropped >= {*module.variables[clause.text]}:
            module.replace(module.line_end(module.line_start(statement.start - 1)), statement.end, "")


def _respell(code: Code, text: str) -> None:
    if text != code.text:
        code.replace(text)
