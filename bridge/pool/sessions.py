"""The pool of one server's sessions."""

import asyncio
from collections.abc import Callable, Iterator
from time import monotonic
from typing import TypeVar

import structlog

from adapters.background import Background
from adapters.connection import BRIDGE_INFO, introduction
from adapters.link import Cause, Failure
from adapters.messages import Fields, Message
from bridge.calls.failures import ServerFailed
from bridge.calls.occupant import SHARED, Key, Occupant, Server
from bridge.calls.session import Session
from bridge.pool import eviction
from bridge.pool.listeners import Listeners
from bridge.pool.losses import Losses
from bridge.pool.restarts import Restarts
from bridge.protocol.capabilities import Capabilities
from bridge.protocol.errors import overloaded
from bridge.protocol.requests import ANONYMOUS, HARMLESS, Request

log = structlog.get_logger()
T = TypeVar("T", bound=Occupant)

ROOM_WAIT = 2.0
ROOM_POLL = 0.02
HANDLE, CLIENT, OLD_CLIENT, WORKER, CATALOGUE = "handle:", "client:", "old:", "worker:", "catalogue:"


class Pool:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.occupants: dict[Key, Occupant] = {}
        self.losses = Losses()
        self.listeners = Listeners(self.topic_of, self.sessions_on)
        self._restarts = Restarts()
        self._closing = Background()
        self._closers: dict[Key, asyncio.Task[None]] = {}
        self._retiring = self._closed = False

    # Keys

    def key_for(self, request: Request) -> Key:
        caller = request.caller
        if self.server.settings.sessions == "pooled":
            return self._least_busy(caller.variant)
        return Key(
            caller.identity, caller.variant, CLIENT + request.client.name if self.server.by_client else CLIENT
        )

    def catalogue_key_for(self, request: Request) -> Key:
        """A public catalogue comes from a session that runs no calls, so no caller's state can show in it."""
        own, settings = self.key_for(request), self.server.settings
        if settings.list_scope == "private" or settings.forward_auth or own.identity == SHARED:
            return own
        if own in self.occupants and self.occupants[own].has_state:
            return own
        return Key(SHARED, own.variant, CATALOGUE + " ".join(sorted(request.client.capabilities.kinds)))

    def _least_busy(self, variant: str) -> Key:
        keys = [Key(SHARED, variant, f"{WORKER}{index}") for index in range(self.server.settings.workers)]
        # A worker that is not running counts as half busy: it starts only when all others have work.
        room = len(self.occupants) < self.server.settings.session_limit
        absent = 0.5 if room else float("inf")
        return min(keys, key=lambda key: self.occupants[key].holds if key in self.occupants else absent)

    def topic_of(self, key: Key) -> Key:
        """Listeners hear all sessions of their topic."""
        return key if self.server.settings.sessions == "caller" else key._replace(label="")

    def sessions_on(self, topic: Key) -> Iterator[Session]:
        for key, occupant in list(self.occupants.items()):
            if isinstance(occupant, Session) and self.topic_of(key) == topic:
                yield occupant

    # Opening

    async def acquire(self, key: Key, request: Request) -> Session:
        """The key's open session, held until the caller releases it. Raises RpcError."""
        wanted = request.client.capabilities
        while True:
            session = self.occupants.get(key) or await self.admit(key, self._opener(key, request, wanted))
            assert isinstance(session, Session)
            await self.hold(session)
            if wanted.kinds <= session.wanted.kinds or not self._reopens_wider(session, wanted):
                session.present(request.caller)
                return session
            session.release()
            wanted = session.wanted

    def _opener(
        self, key: Key, request: Request, wanted: Capabilities
    ) -> Callable[[], tuple[Session, Fields]]:
        def create() -> tuple[Session, Fields]:
            session = Session(self.server, key, request.caller, wanted)
            session.on_change = self._changed
            session.on_open = self.listeners.restore
            client = BRIDGE_INFO if session.shared else request.client.info or BRIDGE_INFO
            return session, introduction(session.declared.declared, client)

        return create

    def _reopens_wider(self, session: Session, wanted: Capabilities) -> bool:
        if session.shared or session.passthrough:
            return False
        session.wanted |= wanted
        missing = session.declaration(session.wanted).kinds - session.declared.kinds
        if not missing:
            return False
        in_use = session.has_state or any(call.request.method not in HARMLESS for call in session.calls)
        if in_use or session.key.label.startswith(HANDLE):
            advice = " ".join(f"--declare {kind}" for kind in sorted(missing))
            log.warning("the session was opened with fewer capabilities", server=self.server.name, fix=advice)
            return False
        self.retire(session, "the session was reopened with more capabilities")
        return True

    async def admit(self, key: Key, create: Callable[[], tuple[T, Fields]]) -> Occupant:
        """The key's occupant, made if need be. Waits briefly for room."""
        settings = self.server.settings
        limit = settings.session_limit
        share = settings.max_sessions_per_identity or (limit + 1) // 2
        # Neither of these is one caller among others.
        share = limit if key.identity in (ANONYMOUS, SHARED) else share
        deadline = monotonic() + ROOM_WAIT
        while key not in self.occupants:
            if self._closed:
                raise overloaded("The bridge is shutting down")
            victims = eviction.room_for(key.identity, self.occupants.values(), limit, share)
            if victims is not None:
                for victim in victims:
                    self.retire(victim, "the session was evicted from a full pool (--max-sessions)")
                self._install(*create(), after=[key, *(victim.key for victim in victims)])
            elif monotonic() < deadline:
                await asyncio.sleep(ROOM_POLL)
            else:
                option = "--max-sessions" if len(self.occupants) >= limit else "--max-sessions-per-identity"
                raise overloaded(
                    f"Every session that could make room is in use ({option}). Try again shortly"
                )
        return self.occupants[key]

    def _install(self, occupant: Occupant, introduction: Fields, after: list[Key]) -> None:
        self.occupants[occupant.key] = occupant
        occupant.on_end = self._ended
        # Predecessors may hold a lock or a port, and count towards the limit until they are gone.
        predecessors = [self._closers[key] for key in after if key in self._closers]
        occupant.open(introduction, predecessors, self._restarts.delay(occupant.key[:2], monotonic()))

    async def hold(self, occupant: Occupant) -> None:
        occupant.holds += 1
        if not occupant.is_open:
            try:
                await occupant.opened()
            except BaseException as error:
                occupant.release()
                if isinstance(error, Failure):
                    raise ServerFailed(error, self.server.settings) from None
                raise

    # Ending

    def retire(self, occupant: Occupant, reason: str) -> None:
        self._retiring = True
        occupant.connection.ended(Failure(Cause.BROKEN, reason))
        self._retiring = False

    def _ended(self, occupant: Occupant, failure: Failure) -> None:
        key, by_choice = occupant.key, self._retiring
        del self.occupants[key]
        closer = self._closers[key] = self._closing.spawn(occupant.close())
        closer.add_done_callback(lambda _: self._closers.get(key) is closer and self._closers.pop(key))
        report = log.info if by_choice or failure.cause is Cause.EXPIRED else log.warning
        report("session ended", server=self.server.name, identity=key.identity, reason=str(failure))
        if not by_choice and failure.cause in (Cause.BROKEN, Cause.UNREACHED):
            self._restarts.failed(key[:2], monotonic())
        if self._closed or not isinstance(occupant, Session):
            return
        if occupant.has_state and not occupant.shared and occupant.connection.link.has_session:
            self.server.watcher.lost(self.server.name)
            if self.tells_of_loss(occupant):
                self.losses.record(key)
        if occupant.is_open:
            self.listeners.session_ended(occupant, reopen=not by_choice)

    def tells_of_loss(self, session: Session) -> bool:
        """A handle needs no telling: a dead one says so."""
        keeps_state = session.key.label.startswith(CLIENT) and session.connection.link.has_session
        return keeps_state and self.server.settings.on_lost_state == "error"

    def _changed(self, session: Session, message: Message) -> None:
        self.listeners.publish(self.topic_of(session.key), message)

    @property
    def healthy(self) -> bool:
        return not self._restarts.looping(monotonic()) or any(
            each.is_open for each in self.occupants.values()
        )

    async def expire_idle(self) -> None:
        timeout = self.server.settings.idle_timeout
        while timeout:
            await asyncio.sleep(min(timeout / 4, 30))
            for occupant in eviction.idle(self.occupants.values(), monotonic(), timeout):
                if not (occupant.watched or self.listeners.hear(self.topic_of(occupant.key))):
                    self.retire(occupant, f"the session was idle for {timeout:g} s (--idle-timeout)")

    def disown(self, identity: str) -> None:
        """Another replica serves this identity now, and will tell it what it has lost."""
        for key, occupant in list(self.occupants.items()):
            if key.identity == identity:
                self.retire(occupant, "the session has moved to another replica")
        self.losses.forget(identity)
        self.listeners.close(identity)

    async def closed_so_far(self) -> None:
        await self._closing.finish()

    async def close(self) -> None:
        self._closed = True
        for occupant in list(self.occupants.values()):
            self.retire(occupant, "the bridge is shutting down")
        await self.closed_so_far()
        await self.server.endpoint.close()
