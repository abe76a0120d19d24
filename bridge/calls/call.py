"""One request to a legacy server, from its sending to its end. It may outlive many of its caller's.

start ──► running ──► ended          A call is `parked` while its caller has questions to answer.
           │   ▲        ▲            It is `abandoned` when its caller has gone and the server has
    asks   ▼   │ resume │            not finished. An errand is the bridge's own work for a call
           parked ──────┘            while the server has no request of it: roots, or URL steps.
"""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any

import structlog

from adapters.link import Cause, Failure
from adapters.messages import INTERNAL_ERROR, Fields, Message, fields, notification, read
from bridge.calls import url_steps
from bridge.calls.failures import ServerFailed
from bridge.calls.matching import Flight
from bridge.calls.questionnaire import Questionnaire
from bridge.calls.time_limits import TimeLimits
from bridge.protocol import results
from bridge.protocol.errors import URL_REQUIRED, Outcome, RpcError, missing_capabilities
from bridge.protocol.questions import Question
from bridge.protocol.requests import ASKING, HARMLESS, MAX_NAME, Request

if TYPE_CHECKING:
    from bridge.calls.session import Session

log = structlog.get_logger()

# Questions that come this close together go out in one result.
GATHER = 0.02
# Python servers die of a cancel before this revision, and later ones of a cancel as the tool ends.
CANCEL_SAFE_FROM = "2025-06-18"
CANCEL_SAFE_AFTER = 0.5
# TypeScript servers never answer a cancelled request.
CANCEL_LINGER = 2.0


def subject_of(request: Request) -> str:
    """What habits are learnt of. Resources are too many to learn one by one."""
    name = (request.name or "")[:MAX_NAME]
    if request.method == "tools/call":
        return name
    return f"prompt {name}" if request.method == "prompts/get" else f"resource {name.partition(':')[0]}"


class Call(Flight):
    """`start` it, then `wait` until it has an outcome or questions. `resume` brings the answers."""

    def __init__(self, session: "Session", request: Request) -> None:
        super().__init__(subject_of(request), request.client.capabilities.answerable)
        self.session = session
        self.request = request  # the latest round's
        self.may_ask = request.method in ASKING
        self.outcome: Outcome | None = None
        self.parked = self.abandoned = self.ended = self.has_roots = False
        self.errand: asyncio.Task[None] | None = None
        self._id: int | None = None  # of the request that the server is working on
        self._token: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._touched = 0.0  # when the server was last given something that may end the call
        self._questioned = self._cancel_sent = False
        self._waiters: list[asyncio.Future[None]] = []
        settings = session.server.settings
        self._limits = (
            TimeLimits(settings, self.fail) if settings.call_timeout or settings.silence_timeout else None
        )

    @cached_property
    def questions(self) -> Questionnaire:
        self._questioned = True
        tool = self.session.server.settings.tools.get(self.subject)
        return Questionnaire(tool.keys if tool else (), self.request.answers or {})

    @property
    def asking(self) -> bool:
        return self._questioned and bool(self.questions.open)

    # The caller's side

    def start(self) -> None:
        self.session.holds += 1
        self.session.calls.add(self)
        if self.may_ask and self.session.roots.outdated(self):
            self._run_errand(self.session.roots.update(self))
        else:
            self._proceed()

    async def wait(self) -> None:
        """Cancelling the last waiter cancels the call."""
        if self.parked or (self.outcome is not None and not self.asking):
            return
        waiter = self.session.loop.create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            self._waiters = [other for other in self._waiters if other is not waiter]
            if not self._waiters:
                self.cancel("The caller cancelled the call")
            raise

    def verdict(self) -> Outcome | None:
        """The last thing that the caller is told, once there is nothing left to ask."""
        outcome = None if self.asking else self.outcome
        if not isinstance(outcome, dict):
            return outcome
        return self.session.stamp(
            {**outcome, **results.UNCACHED} if self.request.method == "resources/read" else outcome
        )

    def resume(self, request: Request) -> None:
        """A malformed answer raises RpcError and changes nothing."""
        self.questions.accept(request.answers or {})
        self.request, self.answerable = request, request.client.capabilities.answerable
        if self.abandoned and not (self._cancel_sent or self.ended or self.outcome):
            # The retry's connection broke and it was sent again, before the server was told anything.
            self._set_timer(None)
            self.abandoned = False
            self.session.holds += 1
            self.session.matcher.revive(self)
            self.go()
        elif self.parked:
            self.parked = False
            self.questions.refuse_undeclared(self.answerable)
            if self._id is None:
                self.go()
            else:
                self._proceed()

    def tell(self, message: Message) -> None:
        """Pass on a notification, if the caller is there and keeps up."""
        if self._waiters and not self.request.channel.backlogged:
            self.request.channel.send(message)

    def fail(self, error: RpcError) -> None:
        """End the call for its caller, whatever the server does with it."""
        self.outcome = error if self.outcome is None else self.outcome
        self.cancel(str(error))
        self._wake()

    def cancel(self, reason: str) -> None:
        if self._questioned and self.questions.deliver() | self.questions.dismiss(reason):
            self._touched = monotonic()
        self.parked = False
        if self._id is None:
            self.finish(RpcError(INTERNAL_ERROR, reason))
        elif not self.abandoned:
            self.abandoned = True
            self._acted()
            self._pause()
            self.session.release()
            self.session.matcher.cancel(self)
            self.session.settle()
            at_once = self.session.server.settings.cancel == "always"
            self._set_timer(
                self._forward_cancel, 0 if at_once else self._touched + CANCEL_SAFE_AFTER - monotonic()
            )

    # The server's side

    def _proceed(self) -> None:
        if not self.may_ask or self.session.matcher.enter(self, monotonic()):
            self.go()
        self.session.settle()

    def go(self) -> None:
        """Send the request, or the answers that it waits for."""
        self._touched = monotonic()
        if self._id is None and not (self.errand or self.ended):
            if self.request.progress_token and self._token is None:
                self._token = self.session.track_progress(self)
            self._send(self.request.method, self._params())
        if self._limits and self._id:
            self._limits.run()
        if self._questioned:
            self.questions.deliver()
            if self.ended:
                self.questions.dismiss("The call that asked has ended", keep=lambda question: question.among)
            if self.asking:
                self._set_timer(self._park)

    def _params(self) -> Fields:
        return self.request.legacy_params(self._token)

    def _send(self, method: str, params: Fields) -> None:
        self._id = self.session.connection.request(method, params, self)

    def take(self, question: Question) -> None:
        """Carry a question to the caller."""
        self._acted()
        try:
            if self.abandoned or self.ended:
                question.settle("The call that asked was cancelled")
            elif self.questions.add(question, self.answerable):
                self._has_new_question()
        except RpcError as malformed:
            self.fail(malformed)

    def _has_new_question(self) -> None:
        if not (self._timer or self.parked):
            self._set_timer(self._park, 0 if self.errand else GATHER)

    def heard_from(self) -> None:
        if self._limits:
            self._limits.heard()

    def replied(self, reply: Message | Failure) -> None:
        self._id = None
        if not isinstance(reply, Failure) or reply.cause is Cause.BROKEN:
            self._acted()
        if isinstance(reply, Failure):
            acted_on = None if self.request.method in HARMLESS else self.session
            self.finish(ServerFailed(reply, self.session.server.settings, acted_on))
        elif reply.result is not None:
            self.finish(reply.result)
        elif read(reply.error, "code", int) == URL_REQUIRED and (steps := url_steps.asked_for(self, reply)):
            self._leave()
            self._run_errand(url_steps.complete(self, steps))
        else:
            self.finish(results.translate_error(self.request, reply.error or {}))

    def finish(self, outcome: Outcome) -> None:
        if self.ended:
            return
        self.ended = True
        if self._questioned and self.questions.lacking and results.failed(outcome):
            outcome = missing_capabilities(self.questions.lacking)
        self.outcome = outcome if self.outcome is None else self.outcome
        if self.errand and self.errand is not asyncio.current_task():
            self.errand.cancel()
        if self._id is not None:
            self.session.connection.forget(self._id)
            self._id = None
        if not self.abandoned:
            self.session.release()
        self.session.forget(self, self._token)
        self._leave()
        if self._questioned:
            self.questions.deliver()
            # One in doubt was another call's, then, and one that was shown may yet be answered.
            alive = not self.session.end
            self.questions.dismiss(
                "The call that asked has ended", lambda each: alive and (each.among or each.shown)
            )
            self._park()
        self._wake()

    def ask(self, method: str, params: Fields) -> asyncio.Future[Fields | str]:
        """An errand's own question."""
        answer = self.session.loop.create_future()
        self.take(Question(method, params, lambda given: None if answer.done() else answer.set_result(given)))
        return answer

    def _run_errand(self, errand: Coroutine[Any, Any, None]) -> None:
        def then_send(_: object) -> None:
            self.errand = None
            if not self.ended:
                self._proceed()

        self.errand = self.session.background.spawn(errand)
        self.errand.add_done_callback(then_send)

    def _acted(self) -> None:
        if self.request.method not in HARMLESS and not self.errand:
            self.session.has_state = True

    def _park(self) -> None:
        self._set_timer(None)
        if self.asking:
            self.parked = True
            self._pause()
            self.session.matcher.park(self, monotonic(), in_doubt=self.questions.in_doubt)
            self.session.settle()
        if self.asking or self.ended:
            self._wake()

    def _leave(self) -> None:
        self._pause()
        self.session.matcher.leave(self, monotonic())
        self.session.settle()

    def _pause(self) -> None:
        if self._timer:
            self._set_timer(None)
        if self._limits:
            self._limits.pause()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def _set_timer(self, action: Callable[[], object] | None, delay: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.session.loop.call_later(max(delay, 0), action) if action else None

    def _forward_cancel(self) -> None:
        policy, version = self.session.server.settings.cancel, self.session.connection.hello.version
        if policy == "never" or (policy == "auto" and version < CANCEL_SAFE_FROM):
            log.info(
                "cancellation withheld", server=self.session.server.name, revision=version, cancel=policy
            )
            return
        self._cancel_sent = True
        self._tell_cancelled()
        gone = RpcError(INTERNAL_ERROR, "The call was cancelled, and its outcome is unknown")
        self._set_timer(lambda: self.finish(gone), CANCEL_LINGER)

    def _tell_cancelled(self) -> None:
        self.session.send(notification("notifications/cancelled", fields(requestId=self._id)))
