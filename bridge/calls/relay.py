"""An old client's session of its own. Messages are relayed both ways, under the bridge's rules."""

from collections import deque
from collections.abc import Callable

from msgspec import Raw

from adapters import messages
from adapters.connection import Reply, Waiter
from adapters.link import Cause, Failure
from adapters.messages import INTERNAL_ERROR, Fields, Id, Message, raw, read
from bridge.calls.failures import ServerFailed
from bridge.calls.occupant import Key, Occupant, Server
from bridge.calls.roots import callers_choose, fixed_roots
from bridge.protocol import questions
from bridge.protocol.errors import Outcome, RpcError
from bridge.protocol.requests import ASKING, HARMLESS, Caller, Channel
from bridge.telemetry import Asked

# What is kept for a client that has no stream open.
BACKLOG = 100
_ABOUT_THE_SESSION = ("/list_changed", "/updated")


class Cancelled(RpcError):
    """The client has cancelled the request, and expects no reply."""


class Pending(Reply):
    message: Message
    channel: Channel
    server_id: int


def _progress_token(params: Fields | None) -> Raw | None:
    return (read(params, "_meta", Fields) or {}).get("progressToken")


class Relay(Occupant):
    """Request ids are rewritten, because some clients use one id for all their requests."""

    def __init__(self, server: Server, key: Key, caller: Caller, initialize: Fields) -> None:
        super().__init__(server, key, caller)
        self.client = read(read(initialize, "clientInfo", Fields), "name", str) or ""
        self.standing: Channel | None = None  # the stream that belongs to no request
        self.on_gone: Callable[[], object] = lambda: None
        self._fixed_roots = fixed_roots(server.settings)
        self._relays_roots = callers_choose(server.settings)
        self._pending: dict[Pending, None] = {}
        self._awaiting_answer: set[Id | None] = set()
        self._backlog: deque[Message] = deque()
        self._greeted = False
        self.introduction = initialize
        if not self._relays_roots:
            declared = read(initialize, "capabilities", Fields) or {}
            declared.pop("roots", None)
            self.introduction = {
                **initialize,
                "capabilities": raw({**declared, "roots": {}} if self._fixed_roots else declared),
            }

    @property
    def watched(self) -> bool:
        return self.standing is not None

    # From the client

    async def request(self, message: Message, channel: Channel) -> Outcome:
        method, tool_filter = message.method or "", self.server.tool_filter
        if method == "initialize":
            return self.connection.hello.result
        if method == "tools/call" and tool_filter:
            tool_filter.check(message.params)
        pending = Pending()
        pending.message, pending.channel = message, channel
        pending.server_id = self.connection.request(method, message.params, pending)
        self.has_state |= method in ASKING
        self._pending[pending] = None
        self.holds += 1
        self.flush()
        try:
            reply = await pending
        finally:
            del self._pending[pending]
            self.connection.forget(pending.server_id)
            self.release()
        if isinstance(reply, Failure):
            failed = ServerFailed(reply, self.server.settings, None if method in HARMLESS else self)
            failed.status = 404 if reply.cause is Cause.EXPIRED else failed.status
            return failed
        if reply is _CANCELLED:
            return Cancelled(INTERNAL_ERROR, "Request cancelled")
        if reply.result is None:
            error = RpcError.relayed(reply.error or {})
            error.status = 200  # to an old client, 404 means that its session is gone
            return error
        return tool_filter.apply(reply.result) if method == "tools/list" else reply.result

    def tell(self, message: Message) -> None:
        """A notification, or an answer to one of the server's requests."""
        method = message.method
        if method is None:
            # Only questions that were put to this client: it must not answer for roots that it was not asked.
            if message.id in self._awaiting_answer:
                self._awaiting_answer.remove(message.id)
                self.send(message)
        elif method == "notifications/initialized":  # the handshake has sent its own
            self.flush()
        elif method == "notifications/cancelled":
            self._cancel(message.params or {})
        elif method.startswith("notifications/") and (self._relays_roots or "/roots/" not in method):
            self.send(message)

    def _cancel(self, params: Fields) -> None:
        for pending in self._pending:
            if raw(pending.message.id) == params.get("requestId") and not pending.done():
                renamed = {**params, "requestId": raw(pending.server_id)}
                self.send(messages.notification("notifications/cancelled", renamed))
                pending.replied(_CANCELLED)
                return

    def flush(self) -> None:
        """The client has shown that it is past the handshake, or has opened a stream."""
        self._greeted = True
        waiting, self._backlog = self._backlog, deque()
        for message in waiting:
            self._pass_on(message, None)

    # From the server

    def asked(self, message: Message, origin: Waiter | None) -> None:
        if message.method == questions.ROOTS and not self._relays_roots:
            if self._fixed_roots:
                self.send(messages.success(message.id, self._fixed_roots))
            else:
                super().asked(message, origin)
            return
        if message.method in questions.METHODS:
            self._report(message, [origin] if isinstance(origin, Pending) else list(self._pending))
        self._awaiting_answer.add(message.id)
        self._pass_on(message, origin)

    def _report(self, question: Message, candidates: list[Pending]) -> None:
        calls = [pending.message for pending in candidates if pending.message.method in ASKING]
        names = tuple(dict.fromkeys(name for call in calls if (name := read(call.params, "name", str))))
        kind = questions.kind_of(question.method or "", question.params or {})
        self.server.watcher.asked(
            Asked(self.server.name, kind, calls[0].method if calls else None, names, False)
        )

    def notified(self, message: Message, origin: Waiter | None) -> None:
        if origin is None and (token := (message.params or {}).get("progressToken")):
            origin = next(
                (each for each in self._pending if _progress_token(each.message.params) == token), None
            )
        self._pass_on(message, origin)

    def _pass_on(self, message: Message, origin: Waiter | None) -> None:
        newest = next((pending.channel for pending in reversed(self._pending) if not pending.done()), None)
        if isinstance(origin, Pending):
            channel: Channel | None = origin.channel
        elif (message.method or "").endswith(_ABOUT_THE_SESSION):
            channel = self.standing or newest
        else:
            channel = newest or self.standing
        if channel and self._greeted:
            if message.id is not None or not channel.backlogged:
                channel.send(message)
        elif len(self._backlog) < BACKLOG:
            self._backlog.append(message)
        elif message.id is not None:
            self._awaiting_answer.discard(message.id)
            self.send(messages.error(message.id, INTERNAL_ERROR, "The client has no stream open"))

    def ended(self, failure: Failure) -> None:
        super().ended(failure)
        self.on_gone()


_CANCELLED = messages.success(None, {})
