"""A valid 2026-07-28 request in, its outcome out. Both fronts call this."""

from collections.abc import Coroutine
from typing import Any

from adapters.link import Cause
from adapters.messages import INVALID_PARAMS, Fields, raw, read
from adapters.revisions import LEGACY, MODERN
from bridge.calls.call import Call
from bridge.calls.failures import MEMORY_RESET, ServerFailed
from bridge.calls.occupant import Key, Server
from bridge.calls.rounds import Rounds
from bridge.calls.session import Session
from bridge.calls.tasks import TaskCall, Tasks
from bridge.front.admission import Admission
from bridge.pool.handles import Handles
from bridge.pool.sessions import Pool
from bridge.protocol import headers, results, tools
from bridge.protocol.capabilities import TASKS
from bridge.protocol.errors import Outcome, RpcError, missing_capabilities, unknown_method
from bridge.protocol.requests import ASKING, CATALOGUE, HARMLESS, LISTS, Filter, Request

_TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
_FEATURES = {method: method.partition("/")[0] for method in ASKING | LISTS}
# A request that did not run is sent again on the session that replaces its own, which may be replaced too.
ATTEMPTS = 3


class Handler:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.settings = server.settings
        self.pool = Pool(server)
        self.admission = Admission(server)
        self.rounds = Rounds(server.settings)
        self.tasks = Tasks(server.settings.max_parked, self.pool.listeners.task_changed)
        self._handles = Handles(self.pool) if server.settings.sessions == "handle" else None

    def handle(self, request: Request) -> Coroutine[Any, Any, Outcome]:
        return self.admission.run(
            self._dispatch(request),
            request.caller.identity,
            request.client.name,
            MODERN,
            request.method,
            request.name,
            request.state is not None,
            request.meta,
        )

    async def _dispatch(self, request: Request) -> Outcome:
        if request.state is not None and self.rounds.issued(request.state):
            outcome = await self.rounds.resume(request)
        elif request.method in _TASK_METHODS and self.tasks.find(request.caller, request.name):
            outcome = await self.tasks.serve(request)
        else:
            for attempt in range(ATTEMPTS):
                try:
                    outcome = await self._attempt(request)
                except ServerFailed as failed:
                    if failed.cause is not Cause.EXPIRED:
                        raise
                    outcome = failed
                if not (isinstance(outcome, ServerFailed) and _can_resend(request, outcome, attempt)):
                    break
        if isinstance(outcome, ServerFailed) and outcome.lost:
            await self.pool.losses.told(outcome.lost)
        return outcome

    async def _attempt(self, request: Request) -> Outcome:
        pool, method = self.pool, request.method
        if method == "subscriptions/listen":
            return await self._listen(request)
        key = pool.catalogue_key_for(request) if method in CATALOGUE else pool.key_for(request)
        if self._handles and method == "tools/call":
            routed = await self._route_by_handle(self._handles, request)
            if not isinstance(routed, Key):
                return routed
            key = routed
        if method == "tools/call" and self.server.tool_filter:
            self.server.tool_filter.check(request.params)
        session = await pool.acquire(key, request)
        try:
            if method not in HARMLESS and key in pool.losses:
                await pool.losses.tell(key)
                news = results.setback(method, f"{MEMORY_RESET}, then call again. This call was not run.")
                return news if isinstance(news, RpcError) else session.stamp(news)
            if session.passthrough:
                return await self._relay(session, request)
            if method in _TASK_METHODS:
                return await self.tasks.serve(request)
            self._check_method(session, request)
            if method in CATALOGUE:
                return await self._list(session, request)
            if pool.losses.ledger and method not in HARMLESS and pool.tells_of_loss(session):
                await pool.losses.ledger(key, True)
            return await self._call(session, request)
        finally:
            session.release()

    def _check_method(self, session: Session, request: Request) -> None:
        hello, method = session.connection.hello, request.method
        if request.state is not None:
            self.rounds.refuse(request)
        if feature := _FEATURES.get(method):
            if not hello.offers(feature):
                raise unknown_method(method)
        elif method not in HARMLESS and hello.version == LEGACY[0]:
            raise unknown_method(method)  # servers of that age die of one
        if method == "resources/read" and hello.version == LEGACY[0] and ":" not in (request.name or ""):
            raise RpcError(INVALID_PARAMS, "Invalid params: uri has no scheme", {"uri": request.name})

    async def _call(self, session: Session, request: Request) -> Outcome:
        traits = tools.ORDINARY
        if request.method == "tools/call" and (request.headers is not None or session.runs_tasks):
            traits = await session.catalogue.traits(request.name)
            if traits.mirrored:
                headers.require_mirrored(request.headers, traits.mirrored, request.arguments)
        if request.client.log_level is not None:
            await session.lower_log_level(request.client.log_level)
        as_task = traits.task_support == "required" or (
            traits.task_support == "optional" and TASKS in request.client.capabilities.kinds
        )
        if as_task and session.runs_tasks:
            self.tasks.make_room(request.caller)
            call: Call = TaskCall(session, request, self.tasks)
        else:
            call = Call(session, request)
        call.start()
        await call.wait()
        return self.rounds.conclude(call, traits.mirrored)

    async def _list(self, session: Session, request: Request) -> Outcome:
        settings, cache = self.settings, session.lists
        entry = (request.method, bytes(raw(request.params)))
        page = cache.get(entry)
        if page is None:
            if request.method == "server/discover":
                page = session.stamp(results.discovery(session.connection.hello))
            elif isinstance(outcome := await self._call(session, request), RpcError):
                return outcome
            else:
                page = outcome
            if request.method == "tools/list":
                session.catalogue.outdate()
                page = self.server.tool_filter.apply(tools.without_execution(page))
            public = settings.list_scope == "public" and session.shared
            ttl = 0 if settings.forward_auth else settings.list_ttl
            page = {**page, **results.cache_hint(ttl, public)}
            if ttl:
                cache[entry] = page
        if self._handles and request.method == "tools/list":
            return await self._with_handles(self._handles, session, request, page)
        return page

    async def _with_handles(
        self, handles: Handles, session: Session, request: Request, page: Fields
    ) -> Fields:
        first = not read(request.params, "cursor", str)
        names = None if first else handles.known_names(request)
        return (names or await handles.learn_names(request, session)).decorate(page, first=first)

    async def _route_by_handle(self, handles: Handles, request: Request) -> Key | Outcome:
        names = handles.known_names(request)
        if names is None:
            session = await self.pool.acquire(self.pool.catalogue_key_for(request), request)
            try:
                if session.passthrough:
                    return self.pool.key_for(request)
                names = await handles.learn_names(request, session)
            finally:
                session.release()
        return await handles.route(request, names)

    async def _relay(self, session: Session, request: Request) -> Outcome:
        assert session.passthrough
        if self._handles:
            self._handles.forget_names(request)
        return await session.passthrough.relay(request)

    async def _listen(self, request: Request) -> Outcome:
        wanted = read(request.params, "notifications", Filter) or Filter()
        own = self.pool.key_for(request)
        key = own if wanted.resource_subscriptions else self.pool.catalogue_key_for(request)

        async def connect() -> Session:
            session = await self.pool.acquire(key, request)
            session.release()  # a listener does not keep a session from being evicted
            return session

        session = await connect()
        if session.passthrough:
            return await self._relay(session, request)
        if wanted.task_ids and TASKS not in request.client.capabilities.kinds:
            raise missing_capabilities([TASKS])
        wanted.task_ids = [id for id in wanted.task_ids if self.tasks.find(request.caller, id)]
        return await self.pool.listeners.listen(request, wanted, session, own, connect)

    def drain(self) -> None:
        """Refuse new work. Calls that have begun may finish, with their round trips."""
        self.admission.draining = True
        self.pool.listeners.close()

    def identities(self) -> set[str]:
        """Everyone for whom something is held here."""
        keys = (key.identity for key in self.pool.occupants)
        return {*keys, *self.admission.in_flight, *self.rounds.by_identity, *self.tasks.identities()}

    @property
    def busy(self) -> bool:
        return bool(self.admission.in_flight) or self.rounds.awaiting()


def _can_resend(request: Request, failed: ServerFailed, attempt: int) -> bool:
    if failed.cause is Cause.EXPIRED:
        return True
    return failed.cause is Cause.BROKEN and request.method in HARMLESS and attempt == 0
