"""A profile, or a table of them, for people."""

from collections.abc import Iterator, Mapping

from bridge.audit.output.wording import listing
from bridge.evidence.client import Json
from bridge.evidence.probe import Profile
from bridge.evidence.probe.command import HIDDEN
from bridge.evidence.terminal import inventory, table


def _era(profile: Profile) -> str:
    if profile.bridged:
        return f"{profile.era}, but only bridged: the server itself speaks {profile.legacy_version}"
    return f"dual: old clients get {profile.legacy_version}" if profile.era == "dual" else profile.era


def _sessions(profile: Profile) -> str:
    if profile.era == "modern" or not (profile.mints_sessions or profile.transport == "stdio"):
        return "none"
    kind = "minted" if profile.mints_sessions else "one a process"
    return f"{kind}, for old clients" if profile.era == "dual" else kind


def _capabilities(capabilities: Json) -> Iterator[str]:
    for name, parts in capabilities.items():
        offered = [part for part in parts if parts[part] is not False] if isinstance(parts, dict) else []
        if offered or name not in ("experimental", "extensions"):
            yield f"{name} ({listing(offered)})" if offered else name


def _facts(profile: Profile) -> Iterator[tuple[str, str]]:
    yield "Server", " ".join(str(profile.server_info.get(key, "")) for key in ("name", "version"))
    yield "Transport", profile.transport
    yield "Era", _era(profile)
    yield "Protocol", profile.protocol_version
    yield "Sessions", _sessions(profile)
    yield "Capabilities", ", ".join(_capabilities(profile.capabilities)) or "none"
    yield "Lists", inventory(profile.lists) or "empty"
    yield from (("", error) for error in profile.list_errors.values())
    yield "", f"they {'vary' if profile.lists_vary else 'do not vary'} with the client's capabilities"
    for capability, names in profile.varies_with.items():
        yield "", f"with {capability}: {listing(names)}"
    uses = [
        f"{each.feature} ({each.evidence}). Earliest removal: {each.earliest_removal}. Use {each.replacement}"
        for each in profile.deprecated
    ]
    for index, use in enumerate(uses or ["nothing that shows without calling a tool"]):
        yield "" if index else "Deprecated", use


def _command(command: str) -> Iterator[str]:
    yield f"  {command}"
    if HIDDEN in command:
        yield f"{HIDDEN} stands for what could be a secret: put yours back."


def describe(profile: Profile) -> Iterator[str]:
    yield from table(_facts(profile))
    yield ""
    if not profile.bridge_command:
        yield "It still needs its bridge." if profile.bridged else "It needs no bridge."
        return
    if not profile.survives_discover:
        yield "It does not survive server/discover, so a client's fallback on the same process fails."
    yield "To bridge it:"
    yield from _command(profile.bridge_command)


def _row(name: str, profile: Profile | str) -> tuple[str | int, ...]:
    if isinstance(profile, str):
        return name, f"failed: {profile}"
    notes = {
        f"only bridged, from {profile.legacy_version}": profile.bridged,
        "dies of server/discover": not profile.survives_discover,
        "lists vary": profile.lists_vary,
        f"cannot list {', '.join(profile.list_errors)}": bool(profile.list_errors),
        f"deprecated: {', '.join(each.feature for each in profile.deprecated)}": bool(profile.deprecated),
    }
    facts = profile.transport, profile.era, profile.protocol_version, _sessions(profile)
    return name, *facts, profile.lists["tools"], "; ".join(note for note, holds in notes.items() if holds)


def tabulate(profiles: Mapping[str, Profile | str]) -> Iterator[str]:
    """Text in the place of a profile says why there is none."""
    heading = "Server", "Transport", "Era", "Protocol", "Sessions", "Tools", "Notes"
    yield from table([heading, *(_row(*each) for each in profiles.items())])
    commands = [each.bridge_command for each in profiles.values() if isinstance(each, Profile)]
    if needed := list(filter(None, commands)):
        yield ""
        yield "To bridge a legacy server, put `mcp-bridge wrap --` before its command. To bridge them all:"
        yield from _command(needed[0])
