"""Gives each server a small subclass that keeps what 1.x did for its handlers and 2.x does not.

The subclass goes into the file that builds the server, so that the way it is imported, packaged and deployed
cannot break. It has only the methods that the project uses.
"""

import re
from collections import defaultdict
from importlib.resources import files

from jinja2 import Template

from bridge.audit.port import sdk
from bridge.audit.port.code import Code
from bridge.audit.port.insertion import Insertion
from bridge.audit.port.project import Project
from bridge.audit.port.rules import notifications, settings
from bridge.audit.source import syntax
from bridge.audit.source.imports import python_bindings

_ADAPTERS = {"FastMCP": ("PortedMCPServer", "mcpserver"), "Server": ("PortedServer", "lowlevel")}
_TYPE_QUERIES = ("isinstance", "issubclass", "cast")
_NEW_SIGNATURE = (
    "call_tool",
    "read_resource",
    "get_prompt",
    "sse_app",
    "streamable_http_app",
    "run_sse_async",
)


def port(project: Project) -> None:
    sites: defaultdict[tuple[Insertion, str], list[Code]] = defaultdict(list)
    for reference, dotted in project.sdk_references:
        server = sdk.short_name(dotted)
        if server in _ADAPTERS and _builds_servers(project, reference, server):
            sites[project.insertion_for(reference), server].append(reference)
    used = _features(project)
    for (insertion, server), references in sites.items():
        title, template = _ADAPTERS[server]
        name = references[0].module.claim(title)
        insertion.define(_render(template, insertion, name=name, base=references[0].take(), used=used))
        for reference in references:
            site = _with_type_arguments(reference)
            site.take()
            site.replace(name)


def _with_type_arguments(reference: Code) -> Code:
    return reference.parent if reference.fills("subscript", 0) else reference


def _builds_servers(project: Project, reference: Code, server: str) -> bool:
    """Whether the class is called, subclassed or aliased here, rather than named as a type."""
    site = _with_type_arguments(reference)
    if site.parent.fills("class_definition", "superclasses"):
        _check_overrides(project, site.parent.parent, server)
        return True
    is_passed = site.parent.kind == "argument_list" and not site.inside("type")
    if is_passed and site.parent.parent["function"].text.rpartition(".")[2] not in _TYPE_QUERIES:
        project.block(site, "the port cannot see how this server is built", "call the class directly")
    # A server that a test builds to hold a few tools needs no adapter, unless its decorators are gone.
    is_scaffold = reference.module.is_test and server == "FastMCP" and not site.call.keywords
    return bool(site.call or site.fills("assignment", "right")) and not is_scaffold


def _check_overrides(project: Project, subclass: Code, server: str) -> None:
    for method in subclass.walk("function_definition"):
        name = method["name"].text
        is_private = name in ("_setup_handlers", "_handle_message", "_handle_request", "_handle_notification")
        if is_private or (server == "FastMCP" and name in _NEW_SIGNATURE):
            advice = "move what it adds into the handlers, or port this class by hand"
            project.block(method, f"SDK 2.x does not call `{name}` the way that 1.x did", advice)


def _features(project: Project) -> set[str]:
    """The names that the templates test for. Matching by name alone can only add a method too many."""
    used = project.attribute_names - {"settings", "notify"}
    if published := {new for old, new in notifications.NEW_NAMES.items() if old in used}:
        used |= {"notify", *published}
    used |= {sdk.short_name(dotted) for _, dotted in project.sdk_references}
    return used if settings.move_to_run(project) else used | {"settings"}


def _render(template: str, insertion: Insertion, **values: object) -> str:
    """The template's class, with the names that it imports spelled as they must be at the insertion."""
    source = files("bridge.audit.port").joinpath("templates", f"{template}.py.jinja").read_text("utf-8")
    *imports, definition = syntax.parts(
        syntax.parse(Template(source, trim_blocks=True).render(values).encode(), "python")
    )
    dotted = {
        binding.local: binding.dotted for statement in imports for binding in python_bindings(statement)
    }
    header, _, body = syntax.text(definition).partition("\n")
    uses = rf"(?<![\w.`])({'|'.join(dotted)})(?=[.(:,)]|$)"
    return header + "\n" + re.sub(uses, lambda use: insertion.name(dotted[use[0]]), body, flags=re.M)
