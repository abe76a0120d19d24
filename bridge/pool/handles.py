"""`--sessions handle`: sessions that callers name explicitly, with tools that the bridge adds."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from cachetools import LRUCache

from adapters.link import Failure
from adapters.messages import Fields, raw, read
from bridge.calls.catalogue import all_tools
from bridge.calls.failures import ServerFailed
from bridge.calls.occupant import Key
from bridge.calls.session import Session
from bridge.pool.sessions import HANDLE, Pool
from bridge.protocol import tools
from bridge.protocol.errors import Outcome
from bridge.protocol.requests import Request
from bridge.protocol.results import Stamp, tool_text

ARGUMENT = "session"


def _free(name: str, taken: Collection[str]) -> str:
    return _free(f"bridge_{name}", taken) if name in taken else name


def _parameters(tool: Fields) -> Fields:
    return read(read(tool, "inputSchema", Fields), "properties", Fields) or {}


@dataclass(frozen=True)
class Names:
    """What the bridge calls its additions. The server's own names always stay as they are."""

    open: str
    close: str
    arguments: dict[str, str]  # by tool, where the usual name is taken
    stamp: Stamp

    def decorate(self, page: Fields, *, first: bool) -> Fields:
        described = {"type": "string", "description": f"The handle that {self.open} returned."}
        listed: list[object] = [*self._additions(described)] if first else []
        for tool in tools.listed(page):
            schema, parameters = (
                read(tool, "inputSchema", Fields) or {"type": raw("object")},
                _parameters(tool),
            )
            name = _free(ARGUMENT, parameters)
            required = [*(read(schema, "required", list[str]) or ()), name]
            extended = {**schema, "properties": {**parameters, name: described}, "required": required}
            listed.append({**tool, "inputSchema": extended})
        return {**page, "tools": raw(listed)}

    def _additions(self, described: object) -> list[object]:
        holds_handle = {"type": "object", "properties": {ARGUMENT: described}, "required": [ARGUMENT]}
        return [
            {
                "name": self.open,
                "description": "Start a session. Call this first, and pass the handle to every other tool.",
                "inputSchema": {"type": "object", "properties": {}},
                "outputSchema": holds_handle,
            },
            {
                "name": self.close,
                "description": "End a session and discard its state.",
                "inputSchema": holds_handle,
            },
        ]

    def dead(self) -> Fields:
        text = (
            "That session is unknown or has ended, and the call was not run. "
            f"Call {self.open} for a new one, redo any set-up, then call again."
        )
        return self.stamp(tool_text(text, isError=True))


class Handles:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._names: LRUCache[tuple[str, str], Names] = LRUCache(10_000)

    async def learn_names(self, request: Request, session: Session) -> Names:
        taken, arguments = set(), {}
        try:
            async for tool in all_tools(session.connection):
                taken.add(name := tools.name_of(tool))
                if ARGUMENT in (parameters := _parameters(tool)):
                    arguments[name] = _free(ARGUMENT, parameters)
        except Failure as failure:
            raise ServerFailed(failure, session.server.settings) from None
        names = Names(_free("open_session", taken), _free("close_session", taken), arguments, session.stamp)
        self._names[request.caller.owner] = names
        return names

    def known_names(self, request: Request) -> Names | None:
        return self._names.get(request.caller.owner)

    def forget_names(self, request: Request) -> None:
        self._names.pop(request.caller.owner, None)

    async def route(self, request: Request, names: Names) -> Key | Outcome:
        """The key of the session that a tool call names, or the call's whole outcome."""
        caller = request.caller
        if request.name == names.open:
            handle = secrets.token_urlsafe(16)
            (await self._pool.acquire(Key(*caller.owner, HANDLE + handle), request)).release()
            return names.stamp(
                tool_text(f'{{"{ARGUMENT}": "{handle}"}}', structuredContent={ARGUMENT: handle})
            )
        argument = names.arguments.get(request.name or "", ARGUMENT)
        arguments = read(request.message.params, "arguments", Fields) or {}
        if (given := read(arguments, argument, str)) is None:
            text = f"The argument `{argument}` is missing. Pass the handle that {names.open} returns."
            return names.stamp(tool_text(text, isError=True))
        key = Key(*caller.owner, HANDLE + given)
        if key not in self._pool.occupants:
            return names.dead()
        if request.name == names.close:
            self._pool.occupants[key].has_state = False  # given up, not lost
            self._pool.retire(self._pool.occupants[key], "the session was closed")
            return names.stamp(tool_text("The session is closed."))
        del arguments[argument]
        request.params["arguments"] = raw(arguments)
        return key
