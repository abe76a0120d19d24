"""One request to a legacy server, from its sending to its end. It may outlive many requests of its caller."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any

import structlog

from adapters.link import Cause, Failure
from adapters.messages import INTERNAL_ERROR, Fields, Message, fields, notification, read
from bridge.calls import url_steps
from bridge.calls.failures import ServerFailed
from bridge.calls.matching import Flight
from bridge.calls.time_limits import TimeLimits
from bridge.protocol import results
from bridge.protocol.errors import URL_REQUIRED, Outcome, RpcError, missing_capabilities
from bridge.protocol.questions import ANSWERING, Question
from bridge.protocol.requests import ASKING, HARMLESS, Request

if TYPE_CHECKING:
    from bridge.calls.session import Session

log = structlog.get_logger()

# Questions that come this close together go out in one result.
GATHER = 0.02
# Python servers die of a cancel before this revision, and later ones of a cancel that lands as the tool ends.
CANCEL_SAFE_FROM = "2025-06-18"
CANCEL_SAFE_AFTER = 0.5
# TypeScript servers never answer a cancelled request.
CANCEL_LINGER = 2.0


def subject_of(request: Request) -> str:
    """What habits are learnt of. Resources are too many to learn one by one."""
    name = request.name or ""
    if request.method == "tools/call":
        return name
    return f"prompt {name}" if request.method == "prompts/get" else f"resource {name.partition(':')[0]}"


class Call(Flight):
    """`start` it, then `wait` until it has an outcome or questions. `resume` brings the answers."""

    def __init__(self, session: "Session", request: Request) -> None:
        super().__init__(subject_of(request), request.client.capabilities.kinds & ANSWERING)
        self.session = session
        self.request = request  # the latest round's
        self.questions: dict[str, Question] = {}
        self.outcome: Outcome | None = None
        self.parked = self.abandoned = self.ended = False
        self.may_ask = request.method in ASKING
        self.has_roots = False
        self.lacking: frozenset[str] = frozenset()
        self._id: int | None = None  # of the request that the server is working on
        self._token: int | None = None
        self._early_answers = request.answers
        self._answered: list[tuple[Question, Fields]] = []
        self._counts: Counter[str] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._errand: asyncio.Task[None] | None = None
        self._touched = 0.0
        self._cancel_sent = False
        self._limits = TimeLimits.of(session.server.settings, self.fail)

    # The caller's side

    def start(self) -> None:
        self.session.holds += 1
        self.session.calls.add(self)
        if self.may_ask and self.session.roots.outdated(self):
            self.run_errand(self.session.roots.update(self))
        else:
            self.proceed()

    async def wait(self) -> None:
        """Cancelling the last waiter cancels the call."""
        if self.parked or (self.outcome is not None and not self.questions):
            return
        waiter = self.session.loop.create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            if not self._waiters:
                self.cancel()
            raise

    def resume(self, request: Request) -> None:
        """A malformed answer raises RpcError and changes nothing."""
        self.answer(request.answers or {})
        self.request = request
        self.answerable = request.client.capabilities.kinds & ANSWERING
        if self.abandoned and not self._cancel_sent and not self.ended:
            # The retry's connection broke and it was sent again, before the server was told anything.
            self._set_timer(None)
            self.abandoned = False
            self.session.holds += 1
            self.session.matcher.revive(self)
        elif self.parked:
            self.parked = False
            for key in [
                key
                for key, open in self.questions.items()
                if open.kind not in request.client.capabilities.kinds
            ]:
                self._refuse_undeclared(self.questions.pop(key))
            if self.ended:
                self._dismiss(
                    [key for key, open in self.questions.items() if not open.among], "The call has ended"
                )
            if self._id is None:
                self.go()
            else:
                self.proceed()

    def answer(self, answers: dict[str, Fields]) -> None:
        given = {key: open for key, open in self.questions.items() if open.shown and key in answers}
        for key, question in given.items():
            question.check(key, answers[key])
        self._answered += [(self.questions.pop(key), answers[key]) for key in given]

    def show(self) -> dict[str, object]:
        for question in self.questions.values():
            question.shown = True
        return {key: question.input_request() for key, question in self.questions.items()}

    def fail(self, error: RpcError) -> None:
        """End the call for its caller, whatever the server does with it."""
        if self.outcome is None:
            self.outcome = error
        self.cancel(str(error))
        self._wake()

    def cancel(self, reason: str = "The caller cancelled the call") -> None:
        self._settle_answered()
        self._dismiss(list(self.questions), reason)
        if self.abandoned or self.ended:
            return
        if self._id is None:
            self.finish(RpcError(INTERNAL_ERROR, reason))
            return
        self.abandoned, self.parked = True, False
        self.session.release()
        self._acted()
        self.session.matcher.cancel(self)
        self.session.settle()
        if self._limits:
            self._limits.pause()
        at_once = self.session.server.settings.cancel == "always"
        self._set_timer(
            0 if at_once else self._touched + CANCEL_SAFE_AFTER - monotonic(), self._forward_cancel
        )

    # The server's side

    def proceed(self) -> None:
        if not self.may_ask or self.session.matcher.enter(self, monotonic()):
            self.go()
        self.session.settle()

    def go(self) -> None:
        """Send the request, or the answers that it waits for."""
        self._touched = monotonic()
        if self._id is None and not (self._errand or self.ended):
            if self.request.progress_token and self._token is None:
                self._token = self.session.track_progress(self)
            self._send(self.request.method, self._params())
        self._settle_answered()
        if self._limits and self._id:
            self._limits.run()
        if self.questions:
            self._set_timer(0, self._park)

    def _params(self) -> Fields:
        return self.request.legacy_params(self._token)

    def _send(self, method: str, params: Fields) -> None:
        self._id = self.session.connection.request(method, params, self)

    def take(self, question: Question) -> None:
        """Carry a question to the caller."""
        self._acted()
        if self.abandoned or self.ended:
            question.settle("The call that asked was cancelled")
        elif question.kind not in self.request.client.capabilities.kinds:
            self._refuse_undeclared(question)
        elif not self._answer_early(key := self._key_for(question), question):
            self.questions[key] = question
            self._questioned()

    def _questioned(self) -> None:
        if not (self._timer or self.parked):
            self._set_timer(0 if self._errand else GATHER, self._park)

    def withdraw(self, question: Question) -> None:
        self.questions = {key: open for key, open in self.questions.items() if open is not question}
        if self.ended and not self.questions:
            self._wake()

    def tell(self, message: Message) -> None:
        """Pass on a notification, if the caller is there and keeps up."""
        if self._waiters and not self.request.channel.backlogged:
            self.request.channel.send(message)

    @property
    def on_errand(self) -> bool:
        return self._errand is not None

    def heard_from(self) -> None:
        if self._limits:
            self._limits.heard()

    def replied(self, reply: Message | Failure) -> None:
        self._id = None
        if isinstance(reply, Failure):
            if reply.cause is Cause.BROKEN:
                self._acted()
            acted_on = None if self.request.method in HARMLESS else self.session
            self.finish(ServerFailed(reply, self.session.server.settings, acted_on))
            return
        self._acted()
        if reply.result is not None:
            self.finish(reply.result)
        elif read(reply.error, "code", int) == URL_REQUIRED and (steps := url_steps.asked_for(self, reply)):
            self._leave()
            self.run_errand(url_steps.complete(self, steps))
        else:
            self.finish(results.translate_error(self.request, reply.error or {}))

    def finish(self, outcome: Outcome) -> None:
        if self.ended:
            return
        self.ended = True
        if self.outcome is None:
            self.outcome = (
                missing_capabilities(self.lacking) if self.lacking and results.failed(outcome) else outcome
            )
        if self._errand and self._errand is not asyncio.current_task():
            self._errand.cancel()
        if self._id is not None:
            self.session.connection.forget(self._id)
            self._id = None
        if not self.abandoned:
            self.session.release()
        self.session.forget(self, self._token)
        self._leave()
        if self._answered or self.questions:
            self._settle_answered()
            # A question in doubt was another call's, then, and that one still needs the answer.
            own = [
                key
                for key, open in self.questions.items()
                if self.session.end or not (open.among or open.shown)
            ]
            self._dismiss(own, "The call that asked has ended")
        if self.questions and not self.parked:
            self._park()
        self._wake()

    def run_errand(self, errand: Coroutine[Any, Any, None]) -> None:
        """Do something for the call while the server has no request of it, then send it."""

        def done(task: asyncio.Task[None]) -> None:
            self._errand = None
            if not self.ended:
                self.proceed()

        self._errand = self.session.background.spawn(errand)
        self._errand.add_done_callback(done)

    def ask(self, method: str, params: Fields) -> asyncio.Future[Fields | str]:
        """An errand's own question."""
        answer = self.session.loop.create_future()
        self.take(Question(method, params, lambda given: None if answer.done() else answer.set_result(given)))
        return answer

    def _acted(self) -> None:
        if self.request.method not in HARMLESS and not self._errand:
            self.session.has_state = True

    def _leave(self) -> None:
        if self._timer:
            self._set_timer(None)
        if self._limits:
            self._limits.pause()
        self.session.matcher.leave(self, monotonic())
        self.session.settle()

    def _key_for(self, question: Question) -> str:
        counts = self._counts = self._counts or Counter()
        noun = question.kind.partition(".")[0]
        tool = self.session.server.settings.tools.get(self.subject)
        named = tool.keys[counts.total() :] if tool else ()
        counts[noun] += 1
        return named[0] if named else f"{noun}-{counts[noun]}"

    def _answer_early(self, key: str, question: Question) -> bool:
        if question.among or not self._early_answers or key not in self._early_answers:
            return False
        try:
            question.check(key, self._early_answers[key])
        except RpcError as malformed:
            question.settle("The caller's answer was malformed")
            self.fail(malformed)
        else:
            question.settle(self._early_answers[key])
        return True

    def _refuse_undeclared(self, question: Question) -> None:
        self.lacking |= {question.kind}
        question.settle(f"The client does not support {question.kind}")

    def _settle_answered(self) -> None:
        while self._answered:
            question, answer = self._answered.pop(0)
            question.settle(answer)

    def _dismiss(self, keys: list[str], reason: str) -> None:
        for key in keys:
            self._touched = monotonic()
            self.questions.pop(key).settle(reason)

    def _park(self) -> None:
        self._set_timer(None)
        if self.questions:
            self.parked = True
            if self._limits:
                self._limits.pause()
            in_doubt = any(question.among for question in self.questions.values())
            self.session.matcher.park(self, monotonic(), in_doubt=in_doubt)
            self.session.settle()
            self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def _set_timer(self, delay: float | None, action: Any = None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if delay is None else self.session.loop.call_later(max(delay, 0), action)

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
        self._set_timer(CANCEL_LINGER, lambda: self.finish(gone))

    def _tell_cancelled(self) -> None:
        self.session.send(notification("notifications/cancelled", fields(requestId=self._id)))
