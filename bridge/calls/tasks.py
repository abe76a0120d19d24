"""Legacy tasks, shown through the tasks extension or waited for on the caller's behalf."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from anyio import move_on_after

from adapters.connection import Reply
from adapters.link import Failure
from adapters.messages import INTERNAL_ERROR, INVALID_PARAMS, Fields, Message, fields, raw, read
from bridge.calls.call import Call
from bridge.calls.failures import unanswered
from bridge.calls.session import Session
from bridge.protocol import results
from bridge.protocol.capabilities import TASKS
from bridge.protocol.errors import Outcome, RpcError, missing_capabilities, overloaded
from bridge.protocol.requests import Caller, Request

# How long a finished task is kept, unless the server names a shorter time.
KEEP = 3600.0
STATUS_WAIT = 1.0


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class TaskCall(Call):
    """A call that asks for a task, then for its result. Some servers send a task's questions only then."""

    def __init__(self, session: Session, request: Request, tasks: "Tasks") -> None:
        super().__init__(session, request)
        self._tasks = tasks
        self._receipt: Fields | None = None
        self.legacy_id: str | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._status: Fields = {}
        self._created = self._updated = _now()
        self._cancelled = self._asked_why = False

    def _params(self) -> Fields:
        return {**super()._params(), "task": raw({})}

    def replied(self, reply: Message | Failure) -> None:
        result = None if isinstance(reply, Failure) else reply.result
        task = None if self.legacy_id else read(result, "task", Fields)
        if task and (legacy_id := read(task, "taskId", str)):
            self._follow(legacy_id, task)
        elif self.legacy_id and result is not None and "content" not in result:
            self._ended_empty(result)
        else:
            super().replied(reply)

    def _ended_empty(self, result: Fields) -> None:
        """The Python SDK gives a failed task an empty result, and the reason in its status alone."""
        if not self._asked_why:
            self._asked_why = True
            self._send("tasks/get", fields(taskId=self.legacy_id))
            return
        self._status = result
        self.finish(RpcError(INTERNAL_ERROR, read(result, "statusMessage", str) or "The task gave no result"))

    def _follow(self, legacy_id: str, task: Fields) -> None:
        self.legacy_id, self._status = legacy_id, task
        self._acted()
        self.session.tasks[legacy_id] = self
        self.session.matcher.stand_by(self, monotonic())
        self.session.settle()
        self._send("tasks/result", fields(taskId=legacy_id))
        if self._cancel_sent:
            self._tell_cancelled()
        elif TASKS in self.request.client.capabilities.kinds and not (self.abandoned or self.parked):
            self._receipt = self._tasks.adopt(self)
            self._park()
            self._wake()

    @property
    def detached(self) -> bool:
        """Its caller has been given the task's id, and waits no longer."""
        return self._receipt is not None

    def verdict(self) -> Outcome | None:
        return self._receipt or super().verdict()

    def update(self, status: Fields) -> None:
        shown = ("status", "statusMessage", "ttl", "pollInterval")
        before, self._status = self._status, status
        self.heard_from()
        if any(before.get(key) != status.get(key) for key in shown):
            self._changed()

    async def refresh(self) -> None:
        """Status notifications are optional, so a poll asks."""
        if self.outcome is None:
            with move_on_after(STATUS_WAIT), suppress(Failure):
                if status := (
                    await self.session.connection.call("tasks/get", fields(taskId=self.legacy_id))
                ).result:
                    self.update(status)

    def deliver(self, answers: dict[str, Fields]) -> None:
        if self.outcome is None:
            self.questions.accept(answers)
            self._set_timer(None)
            self.go()
            self._changed()

    def stop(self) -> None:
        """As for any call, questions are refused first: the Python SDK dies of the other order."""
        if self.outcome is None:
            self._cancelled = True
            self.fail(RpcError(INTERNAL_ERROR, "The task was cancelled"))

    def finish(self, outcome: Outcome) -> None:
        self.session.tasks.pop(self.legacy_id or "", None)
        if self.detached:
            self.questions.dismiss("The task has ended")
        super().finish(outcome)
        self._changed()

    def tell(self, message: Message) -> None:
        if not self.detached:
            super().tell(message)

    def _has_new_question(self) -> None:
        if self.detached:
            self._park()
        else:
            super()._has_new_question()

    def _park(self) -> None:
        if not self.detached:
            super()._park()
        elif self.asking:
            self._pause()
            self._set_timer(self._expire, self.session.server.settings.input_timeout)
            self._changed()

    def _expire(self) -> None:
        if self.asking:  # else the server has withdrawn its question
            self.fail(unanswered())

    def fail(self, error: RpcError) -> None:
        super().fail(error)
        self._changed()

    def _changed(self) -> None:
        self._updated = _now()
        self.on_change()

    def _tell_cancelled(self) -> None:
        if self.legacy_id:
            self.session.connection.request("tasks/cancel", fields(taskId=self.legacy_id), Reply())
        else:
            super()._tell_cancelled()

    @property
    def keep(self) -> float:
        return min(KEEP, (read(self._status, "ttl", float) or KEEP * 1000) / 1000)

    def describe(self, id: str, *, in_detail: bool = True) -> Fields:
        outcome, detail = self.outcome, {}
        if outcome is None:
            status = "input_required" if self.asking else "working"
            detail = fields(inputRequests=self.questions.show()) if self.asking and in_detail else {}
        elif self._cancelled or read(self._status, "status", str) == "cancelled":
            status = "cancelled"
        elif isinstance(outcome, RpcError):
            status, detail = "failed", fields(error=outcome.fields, statusMessage=str(outcome))
        else:
            status, detail = "completed", fields(result=self.session.stamp(outcome))
        interval, ttl = (read(self._status, key, float) for key in ("pollInterval", "ttl"))
        summary = fields(
            taskId=id,
            status=status,
            statusMessage=read(self._status, "statusMessage", str),
            createdAt=self._created,
            lastUpdatedAt=self._updated,
            pollIntervalMs=interval and round(interval),
        )
        return {**summary, "ttlMs": raw(ttl and round(ttl)), **(detail if in_detail else {})}


class Tasks:
    """The tasks that callers hold ids of. The ids are the bridge's own: a server's may be guessable."""

    def __init__(self, limit: int, on_change: Callable[[str, Fields], None]) -> None:
        self._limit, self._on_change = limit, on_change
        self._by_owner: dict[tuple[str, str], dict[str, TaskCall]] = {}

    def identities(self) -> set[str]:
        return {identity for identity, _ in self._by_owner}

    def find(self, caller: Caller, id: str | None) -> TaskCall | None:
        return self._by_owner.get(caller.owner, {}).get(id or "")

    def make_room(self, caller: Caller) -> None:
        own = self._by_owner.get(caller.owner, {})
        if len(own) >= self._limit:
            finished = next((id for id, call in own.items() if call.ended), None)
            if finished is None:
                raise overloaded(f"This caller already has {self._limit} running tasks (--max-parked)", 429)
            del own[finished]

    def adopt(self, call: TaskCall) -> Fields:
        id, owner = secrets.token_urlsafe(16), call.request.caller.owner
        self._by_owner.setdefault(owner, {})[id] = call
        call.request.hang_up()

        def changed() -> None:
            self._on_change(id, call.describe(id))
            if call.ended:
                call.on_change = lambda: None
                asyncio.get_running_loop().call_later(call.keep, self._drop, owner, id)

        call.on_change = changed
        return call.session.stamp(call.describe(id, in_detail=False), results.TASK)

    def _drop(self, owner: tuple[str, str], id: str) -> None:
        own = self._by_owner.get(owner, {})
        own.pop(id, None)
        if not own:
            self._by_owner.pop(owner, None)

    async def serve(self, request: Request) -> Fields:
        if TASKS not in request.client.capabilities.kinds:
            raise missing_capabilities([TASKS])
        call = self.find(request.caller, request.name)
        if call is None:
            raise RpcError(INVALID_PARAMS, "Task not found: it has expired, or is not this caller's")
        call.session.present(request.caller)
        if request.method == "tasks/get":
            await call.refresh()
            return call.session.stamp(call.describe(request.name or ""))
        if request.method == "tasks/update":
            call.deliver(request.answers or {})
        else:
            call.stop()
        return call.session.stamp({})
