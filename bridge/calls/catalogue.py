"""What the bridge must know of a session's tools before it can send a call to one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from anyio import move_on_after

from adapters.connection import Connection
from adapters.link import Failure
from adapters.messages import Fields, fields, read
from bridge.calls.occupant import Occupant
from bridge.protocol import tools
from bridge.protocol.tools import Traits

# A server that cannot list its tools may still run them.
LIST_WAIT = 10.0


async def all_tools(connection: Connection) -> AsyncIterator[Fields]:
    cursor = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        page = (await connection.call("tools/list", fields(cursor=cursor, _meta=connection.envelope))).result
        for tool in tools.listed(page):
            yield tool
        cursor = read(page, "nextCursor", str) or None


class Catalogue:
    """Loaded when first needed. Only the tools that are not ordinary are kept."""

    def __init__(self, session: Occupant) -> None:
        self._session = session
        self._special: dict[str, Traits] | None = None
        self._loading: asyncio.Task[dict[str, Traits]] | None = None

    def outdate(self) -> None:
        self._special = self._loading = None

    async def traits(self, tool: str | None) -> Traits:
        return (await self._load() if self._special is None else self._special).get(
            tool or "", tools.ORDINARY
        )

    async def _load(self) -> dict[str, Traits]:
        self._loading = loading = self._loading or self._session.background.spawn(self._fetch())
        await asyncio.wait([loading])
        return {} if loading.cancelled() else loading.result()

    async def _fetch(self) -> dict[str, Traits]:
        special, whole = {}, False
        with suppress(Failure):
            with move_on_after(LIST_WAIT):
                async for tool in all_tools(self._session.connection):
                    traits = Traits.of(tool)
                    if traits.mirrored or traits.task_support in ("optional", "required"):
                        special[tools.name_of(tool)] = traits
            whole = True
        if self._loading is asyncio.current_task():
            self._special, self._loading = special if whole else None, None
        return special
