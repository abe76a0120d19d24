"""What a running server speaks. It is asked for its lists and nothing else."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from adapters.connection import Hello
from adapters.messages import Fields, read
from bridge.evidence.client import EVERYTHING, LISTS, Catalogue, Json
from bridge.evidence.target import Target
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
    lists_vary: bool
    varies_with: dict[str, list[str]]
    deprecated: list[Deprecation]
    bridge_command: str | None


class _Visit(NamedTuple):
    hello: Hello
    transport: str
    has_session: bool
    catalogue: Catalogue
    asked_for_roots: bool
    logged: bool


async def _visit(target: Target, capabilities: Capabilities) -> _Visit:
    async with target.old_client(capabilities) as client:
        if capabilities.kinds:
            await client.let_server_ask()
        async with target.in_time():
            catalogue = await client.catalogue()
        hello, link, asked = client.connection.hello, client.connection.link, client.asked_for_roots.is_set()
        return _Visit(hello, link.transport, link.has_session, catalogue, asked, client.logged)


def _changes(before: Catalogue, after: Catalogue) -> list[str]:
    return [
        name
        for kind in LISTS
        for name in before[kind] | after[kind]
        if before[kind].get(name) != after[kind].get(name)
    ]


async def _blame(target: Target, bare: Catalogue) -> dict[str, list[str]]:
    """The entries that each capability adds, removes or changes."""
    changes = {}
    for name, parts in EVERYTHING.declared.items():
        changes[name] = _changes(bare, (await _visit(target, Capabilities.of({name: parts}))).catalogue)
    return {name: entries for name, entries in changes.items() if entries}


def _deprecated(visit: _Visit, hello: Hello, varies_with: dict[str, list[str]]) -> Iterator[Deprecation]:
    seen = dict.fromkeys(varies_with, "its lists depend on it")
    if visit.transport == "sse":
        seen["HTTP+SSE"] = "it is the transport"
    if visit.asked_for_roots:
        seen["roots"] = "it asked for them"
    if visit.logged or hello.offers("logging"):
        seen["logging"] = "it sent a log message" if visit.logged else "it is declared"
    return (Deprecation(name, seen[name], *fate) for name, fate in DEPRECATED.items() if name in seen)


async def examine(target: Target, bridge_command: str) -> Profile:
    """Raises Failure. Visits follow one another, since a server may hold a lock or a port."""
    bare = await _visit(target, NONE)
    old, new, survived = None, bare.hello, True
    if not bare.hello.migrated:
        old, (discovered, survived) = bare.hello, await target.discover()
        new = discovered or old
    full = await _visit(target, EVERYTHING)
    lists_vary = bare.catalogue != full.catalogue
    varies_with = await _blame(target, bare.catalogue) if lists_vary else {}
    bridged_from = read(read(new.result, "_meta", Fields), BRIDGED_FROM, str)
    # A bridge adds capabilities of its own to a discovery.
    own = old if old and bridged_from else new
    return Profile(
        server_info=read({"info": own.info} if own.info else None, "info", Json) or {},
        transport=bare.transport,
        era="modern" if old is None else "dual" if new.migrated else "legacy",
        protocol_version=new.version,
        legacy_version=bridged_from or (old.version if old else None),
        bridged=bridged_from is not None,
        survives_discover=survived or new.migrated,
        mints_sessions=bare.has_session and bare.transport != "stdio",
        capabilities=own.capabilities,
        lists={kind: len(entries) for kind, entries in full.catalogue.items()},
        lists_vary=lists_vary,
        varies_with=varies_with,
        deprecated=list(_deprecated(full, own, varies_with)),
        bridge_command=None if new.migrated else bridge_command,
    )
