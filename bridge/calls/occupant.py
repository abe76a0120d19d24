"""A session's life from opening to closing, whichever era its client speaks."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import structlog

from adapters.background import Background
from adapters.connection import Connection, Peer
from adapters.link import Cause, Endpoint, Failure
from adapters.messages import Fields, Message
from bridge.calls.matching import Habits
from bridge.protocol.requests import Caller
from bridge.protocol.tools import ToolFilter
from bridge.settings import ServerSettings
from bridge.telemetry import Watcher

log = structlog.get_logger()

SHARED = "*"  # in place of an identity: no identity's name can be this


class Key(NamedTuple):
    identity: str
    variant: str
    label: str


@dataclass
class Server:
    """What all sessions with one server have in common."""

    name: str
    settings: ServerSettings
    endpoint: Endpoint
    watcher: Watcher
    by_client: bool = True  # whether a client's name is part of its key

    def __post_init__(self) -> None:
        tools = self.settings.tools
        self.habits = Habits({name: tool.asks for name, tool in tools.items() if tool.asks is not None})
        self.tool_filter = ToolFilter(self.settings.allow_tool, self.settings.deny_tool)


class Occupant(Peer):
    """A place in the pool. It exists at once, so that all who want its key wait for the one handshake."""

    def __init__(self, server: Server, key: Key, caller: Caller) -> None:
        self.server = server
        self.key = key
        self.connection = Connection(self)
        self.background = Background()
        self.is_open = False
        self.holds = 0  # requests, parked calls and tasks that need the session now
        self.has_state = False
        self.last_active = monotonic()
        self.on_end: Callable[[Occupant, Failure], None] = lambda *_: None
        self._caller = caller
        self._settled = asyncio.Event()
        self._predecessors: Sequence[asyncio.Task[None]] = ()

    @property
    def end(self) -> Failure | None:
        return self.connection.end

    @property
    def watched(self) -> bool:
        """Whether a client holds a stream on it, which keeps it from expiring."""
        return False

    def open(self, introduction: Fields, predecessors: Sequence[asyncio.Task[None]], delay: float) -> None:
        """Shake hands, once the sessions that this one replaces have closed."""
        self._predecessors = predecessors
        self.background.spawn(self._open(introduction, delay))

    async def _outlast_predecessors(self) -> None:
        if self._predecessors:
            await asyncio.wait(self._predecessors)
            self._predecessors = ()

    async def _open(self, introduction: Fields, delay: float) -> None:
        await asyncio.sleep(delay)
        await self._outlast_predecessors()
        limit = self.server.settings.start_timeout
        try:
            async with asyncio.timeout(limit):
                links = self.server.endpoint.links(self._caller.headers, self._caller.environment)
                await self.connection.open(links, introduction)
                await self._prepare()
        except TimeoutError:
            text = f"the server did not answer initialize within {limit:g} s (--start-timeout)"
            self.connection.ended(Failure(Cause.UNREACHED, text))
        except Failure as failure:
            self.connection.ended(failure)
        except Exception:
            self.connection.ended(Failure(Cause.UNREACHED, "the session could not be opened: see the log"))
            raise
        else:
            self.is_open = not self.end
            self._settled.set()

    async def _prepare(self) -> None:
        """What must happen between the handshake and the first request."""

    async def opened(self) -> None:
        """Raises Failure. A caller who gives up does not stop the opening."""
        await self._settled.wait()
        if self.end and not self.is_open:
            cause = Cause.UNREACHED if self.end.cause is Cause.BROKEN else self.end.cause
            raise Failure(cause, str(self.end), self.end.status, self.end.challenge)

    def release(self) -> None:
        self.holds -= 1
        self.last_active = monotonic()

    def present(self, caller: Caller) -> None:
        """Take the headers of the newest request, whose token may have been refreshed."""
        if caller.headers and self.is_open:
            self.connection.link.use_headers(caller.headers)

    def ended(self, failure: Failure) -> None:
        self._settled.set()
        self.on_end(self, failure)

    def send(self, message: Message) -> None:
        self.connection.send(message)

    async def close(self) -> None:
        """Free what an ended session holds."""
        await self.background.cancel()
        await self._outlast_predecessors()
        await self.connection.close()
