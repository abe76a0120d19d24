"""Moves HTTP settings from FastMCP's constructor to `run()`, where 2.x takes them."""

from bridge.audit.port import sdk
from bridge.audit.port.code import Code
from bridge.audit.port.project import Project

_STARTERS = {"sse_app", "streamable_http_app", "run_sse_async", "run_streamable_http_async"}


def move_to_run(project: Project) -> bool:
    """Move the settings if they are constants with one place to go. False if the adapter must keep them."""
    calls = [(call, name) for call, name in project.sdk_calls if not call.module.is_test]
    constructors = [call for call, name in project.sdk_calls if name == "FastMCP"]
    if _reads_or_sets_later(project) or any(map(_has_splat, constructors)):
        return False
    moved = [k for call in constructors for name, k in call.keywords.items() if name in sdk.MOVED_SETTINGS]
    if not moved:
        return True
    runs = [call for call, name in calls if name == "FastMCP.run"]
    if len(constructors) != 1 or len(runs) != 1 or _may_start_elsewhere(project, runs[0]):
        return False
    accepted = sdk.RUN_SETTINGS.get(transport(runs[0]) or "", set())
    arguments = constructors[0]["arguments"]
    is_plain = all(keyword["name"].text in accepted and keyword["value"].is_literal for keyword in moved)
    if not is_plain or arguments[0] in moved or "#" in arguments.text:
        return False
    for keyword in moved:
        runs[0]["arguments"].add_argument(keyword.text)
        keyword.module.replace(arguments[arguments.parts.index(keyword) - 1].end, keyword.end, "")
    return True


def _reads_or_sets_later(project: Project) -> bool:
    """Whether `x.settings` may be used for a setting that moved."""
    for attribute in project.every("attribute"):
        if attribute[-1].text == "settings":
            member = attribute.parent[-1].text if attribute.fills("attribute", 0) else ""
            if project.origins.sdk(attribute["object"]) == "FastMCP" and member not in sdk.KEPT_SETTINGS:
                return True
            if project.origins.of(attribute["object"]) is None and member in sdk.MOVED_SETTINGS:
                return True
    return False


def _has_splat(call: Code) -> bool:
    return any(argument.kind == "dictionary_splat" for argument in call["arguments"].parts)


def transport(run: Code) -> str | None:
    """The transport that a call of `run` names, or None if it is not a constant."""
    first = run["arguments"][0]
    return (first["value"] or first).string if first else "stdio"


def _may_start_elsewhere(project: Project, run: Code) -> bool:
    others = (
        call for call in project.every("call") if call is not run and call["function"][-1].text == "run"
    )
    return bool(project.attribute_names & _STARTERS) or any(
        "transport" in call.keywords or transport(call) in sdk.RUN_SETTINGS for call in others
    )
