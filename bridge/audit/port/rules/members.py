"""Attributes of SDK objects that were renamed or are gone."""

from bridge.audit.port import sdk
from bridge.audit.port.code import Code
from bridge.audit.port.project import Project

_RENAMED = {("Context", "fastmcp"): "mcp_server", ("FastMCP", "_mcp_server"): "_lowlevel_server"}
# No other library is likely to have these, so an object of unknown type that has one is the SDK's.
_TELLTALE = {*sdk.CAMEL_CASE_FIELDS, "_mcp_server", "request_handlers", "notification_handlers"}


def port(project: Project) -> None:
    for attribute, name in project.sdk_attributes:
        if advice := sdk.removed_member(name):
            project.block(attribute, f"`{name}` does not work this way in SDK 2.x", advice)
        elif name.endswith(".meta.progressToken") and not attribute.fills("assignment", "left"):
            attribute["attribute"].replace('get("progress_token")')
    for attribute in project.every("attribute"):
        _rename(project, attribute["object"], attribute["attribute"])
    for call in project.every("call"):
        if call["function"].text in ("getattr", "hasattr", "setattr") and call["arguments"][1].string:
            _rename(project, call["arguments"][0], call["arguments"][1][1])
    for pattern in project.every("keyword_pattern"):
        _rename(project, pattern.inside("class_pattern")[0], pattern[0])


def _rename(project: Project, owner: Code, member: Code) -> None:
    old = member.text
    if old not in _TELLTALE and old != "fastmcp":
        return
    owner_name = project.origins.sdk(owner)
    if owner_name.endswith(".meta"):
        if member.kind != "identifier":
            project.block(member, "`meta` is a dictionary in SDK 2.x", f"read it as `meta.{old}`")
    elif (owner_name, old) in _RENAMED:
        member.replace(_RENAMED[owner_name, old])
    elif owner_name and owner_name not in sdk.SERVER_PARAMETERS:
        member.replace(sdk.snake_case(old))
    elif old in _TELLTALE and project.origins.of(owner) is None:
        project.block(
            member,
            f"`{old}` changes in SDK 2.x, and the type of `{owner.text}` is not known",
            "give it a type annotation, so that the port can tell whether it is the SDK's",
        )
