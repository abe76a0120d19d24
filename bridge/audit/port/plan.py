"""Decides whether a server can be ported, and plans every edit without touching the disk."""

from enum import Enum, auto

from bridge.audit.port import sdk
from bridge.audit.port.code import Module, parse
from bridge.audit.port.origins import as_submodule, is_sdk
from bridge.audit.port.project import Project
from bridge.audit.port.rules import RULES
from bridge.audit.source.files import Unreadable, language_of


class Outcome(Enum):
    READY = auto()
    BLOCKED = auto()
    ALREADY_PORTED = auto()
    STANDALONE_FASTMCP = auto()
    TYPESCRIPT = auto()
    NO_SDK = auto()


def plan(project: Project) -> Outcome:
    imports = {c: b for module in project.modules if not module.is_test for c, b in module.imports.items()}
    on_sdk = {clause: binding.dotted for clause, binding in imports.items() if is_sdk(binding)}
    if any(binding.module.partition(".")[0] == "fastmcp" for binding in imports.values()):
        return Outcome.STANDALONE_FASTMCP
    if not on_sdk:
        if project.blockers:
            return Outcome.BLOCKED
        has_scripts = any(language_of(path) != "python" for path in project.inventory.code)
        return Outcome.TYPESCRIPT if has_scripts else Outcome.NO_SDK
    if _uses_2x(project, [*on_sdk.values()]):
        for clause, dotted in on_sdk.items():
            if sdk.renamed(dotted) != dotted:
                advice = "finish the port by hand or, if these are several servers, name each one's folder"
                project.block(clause, "this needs SDK 1.x, but other code here needs 2.x", advice)
        return Outcome.BLOCKED if project.blockers else Outcome.ALREADY_PORTED
    _check_is_whole(project)
    for rule in RULES:
        rule(project)
    project.write_insertions()
    if not project.blockers:
        _check_result(project)
    return Outcome.BLOCKED if project.blockers else Outcome.READY


def _uses_2x(project: Project, imported: list[str]) -> bool:
    referenced = [dotted for _, dotted in project.sdk_references]
    return any(map(sdk.is_only_in_2x, imported + referenced)) or any(
        name == "Server.add_request_handler"
        or (name == "Server" and any(k.startswith("on_") for k in call.keywords))
        for call, name in project.sdk_calls
    )


def _check_is_whole(project: Project) -> None:
    """Porting a part of a server would leave the rest, or its pin, on 1.x."""
    advice = "port the folder that holds the whole project"
    for module in project.modules:
        for clause, binding in module.imports.items():
            specifiers = binding.module, as_submodule(binding)
            targets = (project.resolver.resolve(module.path, specifier) for specifier in specifiers)
            if not is_sdk(binding) and any(t and not t.is_relative_to(project.root) for t in targets):
                project.block(clause, "this imports a file that would not be ported", advice)
    if project.inventory.manifests or b"# /// script" in project.modules[0].source:
        return
    for folder in project.root.parents[:2]:
        for path in folder / "pyproject.toml", folder / "requirements.txt", folder / "setup.py":
            if path.is_file() and sdk.PIN.search(path.read_bytes()):
                project.block_file(path, "this pins the SDK, but lies outside the path to port", advice)


def _check_result(project: Project) -> None:
    for document in project.changed:
        try:
            if isinstance(document, Module):
                parse(document.ported_source)
        except Unreadable as error:
            project.block_file(document.path, f"the ported file would have {error}", "port it by hand")
