"""A legacy session that serves modern callers: it routes all that the server says to the right call."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import structlog
from anyio import move_on_after
from cachetools import TTLCache

from adapters import messages
from adapters.connection import Waiter
from adapters.link import Cause, Failure
from adapters.messages import INTERNAL_ERROR, Fields, Id, Message, fields, read
from bridge.calls.call import Call
from bridge.calls.catalogue import Catalogue
from bridge.calls.failures import ServerFailed
from bridge.calls.matching import PATIENCE, Matcher
from bridge.calls.occupant import SHARED, Key, Occupant, Server
from bridge.calls.passthrough import Passthrough
from bridge.calls.roots import Roots
from bridge.calls.subscriptions import Subscriptions
from bridge.protocol import questions
from bridge.protocol.capabilities import NONE, Capabilities, runs_tasks
from bridge.protocol.questions import ROOTS, Question
from bridge.protocol.requests import LEVELS, Caller
from bridge.protocol.results import Stamp
from bridge.telemetry import Asked

if TYPE_CHECKING:
    from bridge.calls.tasks import TaskCall

log = structlog.get_logger()

SET_LEVEL_WAIT = 1.0
LOGGED_DATA = 2000
CACHED_PAGES = 256


class Session(Occupant):
    stamp: Stamp

    def __init__(self, server: Server, key: Key, caller: Caller, wanted: Capabilities) -> None:
        super().__init__(server, key, caller)
        self.loop = asyncio.get_running_loop()
        self.shared = key.identity == SHARED
        self.calls: set[Call] = set()
        self.tasks: dict[str, TaskCall] = {}
        self.completions: WeakValueDictionary[str | None, asyncio.Event] = WeakValueDictionary()
        self.matcher: Matcher[Call, Question] = Matcher(server.habits)
        self.roots = Roots(self)
        self.catalogue = Catalogue(self)
        self.passthrough: Passthrough | None = None
        self.wanted = wanted
        self.declared = self.declaration(wanted)
        self.on_change: Callable[[Session, Message], None] = lambda *_: None
        self.on_open: Callable[[Session], Awaitable[None]] | None = None
        self.subscriptions = Subscriptions(self.connection)
        self.lists = self._empty_list_cache()
        self.runs_tasks = False
        self._progress: dict[int, Call] = {}
        self._last_token = 0
        self._open_questions: dict[Id | None, Question] = {}
        self._carriers: WeakValueDictionary[Id | None, Call] = WeakValueDictionary()
        self._log_level = len(LEVELS)
        self._matcher_timer: asyncio.TimerHandle | None = None

    def declaration(self, wanted: Capabilities) -> Capabilities:
        settings = self.server.settings
        wanted = (NONE if settings.sessions == "pooled" else wanted) | Capabilities.named(settings.declare)
        return wanted.for_legacy_server(
            roots=bool(settings.root) or (self.roots.relayed and "roots" in wanted.kinds)
        )

    async def _prepare(self) -> None:
        self.stamp = Stamp(self.connection.hello)
        if self.connection.hello.migrated:
            self.passthrough = Passthrough(self, self.catalogue)
            return
        self.runs_tasks = runs_tasks(self.connection.hello)
        if "roots" in self.declared.kinds:
            await self.roots.let_server_ask()
        if self.on_open:
            await self.on_open(self)

    def _empty_list_cache(self) -> MutableMapping[tuple[str, bytes], Fields]:
        ttl = self.server.settings.list_ttl
        return TTLCache(CACHED_PAGES, ttl) if ttl else {}

    async def lower_log_level(self, level: int) -> None:
        """The server logs for the most curious request so far, and each gets its own share of that."""
        if level < self._log_level and self.connection.hello.offers("logging"):
            with move_on_after(SET_LEVEL_WAIT), suppress(Failure):
                await self.connection.call("logging/setLevel", fields(level=LEVELS[level]))
            self._log_level = min(level, self._log_level)

    def track_progress(self, call: Call) -> int:
        self._last_token += 1
        self._progress[self._last_token] = call
        return self._last_token

    def forget(self, call: Call, token: int | None) -> None:
        self.calls.discard(call)
        if token:
            del self._progress[token]

    # Questions

    def asked(self, message: Message, origin: Waiter | None) -> None:
        method = message.method or ""
        if method not in questions.METHODS or (method == ROOTS and not self.roots.offered):
            super().asked(message, origin)
            return
        question = Question(method, message.params or {}, partial(self._answer, message.id), message.id)
        self._open_questions[message.id] = question
        prover = self.tasks.get(questions.related_task(message.params) or "", origin)
        if isinstance(prover, Call) and prover.may_ask and (method != ROOTS or self.roots.relayed):
            self._hand_over(question, prover, ())
        elif prover or self.shared or (method == ROOTS and not self.roots.carried_by_a_call()):
            self._hand_over(question, None, ())
        else:
            # Roots are the caller's, whichever of its calls asked.
            self.matcher.ask(question, question.kind, monotonic(), 0 if method == ROOTS else PATIENCE)
            self.settle()

    def settle(self) -> None:
        """Act on what the matcher has decided, and wake it when it next needs to decide."""
        if self._matcher_timer:
            self._matcher_timer.cancel()
            self._matcher_timer = None
        if not self.matcher.unsettled:
            return
        now = monotonic()
        matches, released = self.matcher.advance(now)
        if (deadline := self.matcher.deadline()) is not None:
            self._matcher_timer = self.loop.call_later(deadline - now + 0.001, self.settle)
        for match in matches:
            self._hand_over(*match)
        for call in released:
            call.go()

    def _hand_over(self, question: Question, call: Call | None, among: Sequence[Call]) -> None:
        self.report(question.kind, among or ([call] if call else []))
        if call is None:
            question.settle("No call that could have asked this is in flight")
            return
        question.among = tuple(dict.fromkeys(candidate.request.name or "" for candidate in among))
        self._carriers[question.id] = call
        call.take(question)

    def unanswered(self, id: Id, failure: Failure) -> None:
        if call := self._carriers.get(id):
            broken = Failure(Cause.BROKEN, f"the answer did not reach the server: {failure}")
            call.fail(ServerFailed(broken, self.server.settings, self))

    def report(self, kind: str, calls: Sequence[Call]) -> None:
        named = [call.request for call in calls if call.request.method != "resources/read"]
        names = tuple(dict.fromkeys(request.name or "" for request in named))
        method = calls[0].request.method if calls else None
        self.server.watcher.asked(
            Asked(self.server.name, kind, method, names, len(calls) > 1 and kind != "roots")
        )

    def _answer(self, id: Id | None, answer: Fields | str) -> None:
        question = self._open_questions.pop(id, None)
        if question is None:
            return
        if question.method == ROOTS and isinstance(answer, dict):
            self.roots.learn(answer)
        elif question.method == ROOTS and "roots" in self.declared.kinds:
            answer = self.roots.current()
        self.send(
            messages.success(id, answer)
            if isinstance(answer, dict)
            else messages.error(id, INTERNAL_ERROR, answer)
        )

    # Notifications

    def notified(self, message: Message, origin: Waiter | None) -> None:
        if self.passthrough:
            self.passthrough.notified(message, origin)
            return
        params = message.params or {}
        match message.method:
            case "notifications/progress":
                self._progressed(params)
            case "notifications/message":
                self._logged(message, origin)
            case "notifications/cancelled":
                self._withdrawn(read(params, "requestId", Id))
            case "notifications/elicitation/complete":
                if done := self.completions.get(read(params, "elicitationId", str)):
                    done.set()
            case "notifications/tasks/status":
                if task := self.tasks.get(read(params, "taskId", str) or ""):
                    task.update(params)
            case str(method) if method.endswith("/list_changed"):
                self.catalogue.outdate()
                # A new cache, so that a page that is on its way lands in the old one.
                self.lists = self._empty_list_cache()
                self.on_change(self, message)
            case "notifications/resources/updated":
                self.on_change(self, message)
            case _:
                if call := self._speaker(origin):  # an extension's
                    call.tell(message)

    def _progressed(self, params: Fields) -> None:
        call = self._progress.get(read(params, "progressToken", int) or 0)
        if call:
            call.heard_from()
            if token := call.request.progress_token:
                call.tell(messages.notification("notifications/progress", {**params, "progressToken": token}))

    def _speaker(self, origin: Waiter | None) -> Call | None:
        """The call that a notification belongs to, when that is certain."""
        if origin or self.shared:
            return origin if isinstance(origin, Call) else None
        return self.matcher.sole_runner()

    def _logged(self, message: Message, origin: Waiter | None) -> None:
        level = read(message.params, "level", str)
        call = self._speaker(origin)
        if call is None:
            data = bytes((message.params or {}).get("data", b""))[:LOGGED_DATA].decode(errors="replace")
            log.info("server log", server=self.server.name, severity=level, data=data)
            return
        call.heard_from()
        wanted = call.request.client.log_level
        if wanted is not None and level in LEVELS[wanted:]:
            call.tell(message)

    def _withdrawn(self, id: Id | None) -> None:
        if question := self._open_questions.pop(id, None):
            self.matcher.withdraw(question, monotonic())
            for call in self.calls:
                if call.asking:
                    call.questions.withdraw(question)
            self.settle()
