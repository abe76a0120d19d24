"""What a running server speaks. It is asked for its lists and nothing else."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from adapters.connection import Hello
from adapters.messages import Fields, fields, read
from bridge.evidence.client import EVERYTHING, Catalogue, Client, Json
from bridge.evidence.target import Discovery, Target
from bridge.protocol.capabilities import NONE, Capabilities
from bridge.protocol.results import BRIDGED_FROM

# From the specification's registry of deprecated features: the earliest removal, and what to use.
DEPRECATED = {
    "HTTP+SSE": ("three months after SEP-2596 is final", "Streamable HTTP"),
    "roots": ("2027-07-28", "tool parameters or the server's configuration"),
    "sampling": ("2027-07-28", "a model provider's API"),
    "logging": ("2027-07-28", "standard error or OpenTelemetry"),
}


class Deprecation(Struct, rename="camel"):
    feature: str
    evidence: str
    earliest_removal: str
    replacement: str


class Profile(Struct, rename="camel", kw_only=True):
    server_info: Json
    transport: str
    era: Literal["legacy", "dual", "modern"]
    protocol_version: str
    legacy_version: str | None
    bridged: bool
    survives_discover: bool
    mints_sessions: bool
    capabilities: Json
    lists: dict[str, int]
    list_errors: dict[str, str]
    lists_vary: bool
    varies_with: dict[str, list[str]]
    deprecated: list[Deprecation]
    bridge_command: str | None


class _Visit(NamedTuple):
    client: Client
    catalogue: Catalogue


async def _visit(target: Target, capabilities: Capabilities) -> _Visit:
    async with target.old_client(capabilities) as client:
        if capabilities.kinds:
            await client.let_server_ask()
        async with target.in_time():
            return _Visit(client, await client.catalogue())


def _changes(before: Catalogue, after: Catalogue, kinds: Iterable[str]) -> list[str]:
    return [
        name
        for kind in kinds
        for name in before[kind] | after[kind]
        if before[kind].get(name) != after[kind].get(name)
    ]


async def _variation(target: Target, bare: Catalogue, full: Catalogue) -> tuple[bool, dict[str, list[str]]]:
    """Whether the lists depend on capabilities, and the entries that each one adds, removes or changes."""
    kinds = [kind for kind in bare if bare[kind] != full[kind]]
    if kinds:  # a list that changes on every visit shows nothing
        again = (await _visit(target, NONE)).catalogue
        kinds = [kind for kind in kinds if bare[kind] == again[kind]]
    by_capability = {}
    for name, parts in EVERYTHING.declared.items() if kinds else ():
        visit = await _visit(target, Capabilities.of({name: parts}))
        if changes := _changes(bare, visit.catalogue, kinds):
            by_capability[name] = changes
    return bool(kinds), by_capability


def _deprecated(client: Client, hello: Hello, varies_with: dict[str, list[str]]) -> Iterator[Deprecation]:
    seen = dict.fromkeys(varies_with, "its lists depend on it")
    if client.connection.link.transport == "sse":
        seen["HTTP+SSE"] = "it is the transport"
    if client.asked_for_roots.is_set():
        seen["roots"] = "it asked for them"
    if client.logged or hello.offers("logging"):
        seen["logging"] = "it sent a log message" if client.logged else "it is declared"
    return (Deprecation(name, seen[name], *fate) for name, fate in DEPRECATED.items() if name in seen)


async def examine(target: Target, bridge_command: str) -> Profile:
    """Raises Failure. Visits follow one another, since a server may hold a lock or a port."""
    bare = await _visit(target, NONE)
    link, hello = bare.client.connection.link, bare.client.connection.hello
    old = None if hello.migrated else hello
    discovery = await target.discover() if old else Discovery(hello)
    newest = discovery.hello or hello
    full = await _visit(target, EVERYTHING)
    lists_vary, varies_with = await _variation(target, bare.catalogue, full.catalogue)
    bridged_from = read(read(newest.result, "_meta", Fields), BRIDGED_FROM, str)
    # A bridge adds capabilities of its own to a discovery.
    own = hello if bridged_from else newest
    return Profile(
        server_info=read(fields(info=own.info), "info", Json) or {},
        transport=link.transport,
        era="modern" if old is None else "dual" if newest.migrated else "legacy",
        protocol_version=newest.version,
        legacy_version=bridged_from or (old.version if old else None),
        bridged=bridged_from is not None,
        survives_discover=discovery.survived or newest.migrated,
        mints_sessions=link.has_session and link.transport != "stdio",
        capabilities=own.capabilities,
        lists={kind: len(entries) for kind, entries in full.catalogue.items()},
        list_errors=full.client.list_errors,
        lists_vary=lists_vary,
        varies_with=varies_with,
        deprecated=list(_deprecated(full.client, own, varies_with)),
        bridge_command=None if newest.migrated else bridge_command,
    )
