"""`subscriptions/listen`. A listener belongs to a topic, so it outlives the sessions that it hears."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import suppress

from adapters.messages import INVALID_PARAMS, Fields, Message, fields, notification, raw, read
from adapters.revisions import SUBSCRIPTION_ID
from bridge.calls.occupant import Key
from bridge.calls.session import Session
from bridge.protocol.errors import RpcError
from bridge.protocol.requests import Filter, Request

UPDATED, TASK_CHANGED = "notifications/resources/updated", "notifications/tasks"
LIST_KINDS = ("tools", "prompts", "resources")
MAX_SUBSCRIPTIONS = 1000
BACKLOG_POLL = 0.05
REOPEN_DELAY = 1.0


def _list_changed(kind: str) -> str:
    return f"notifications/{kind}/list_changed"


class Listener:
    """News that says the same thing twice is kept once, so a slow reader costs bounded memory."""

    def __init__(self, request: Request, wanted: Filter) -> None:
        self.request = request
        self.uris = set(wanted.resource_subscriptions)
        self.methods = {_list_changed(kind) for kind in LIST_KINDS if getattr(wanted, f"{kind}_list_changed")}
        self.orphaned = self.closing = False
        self.wake = asyncio.Event()
        self._pending: dict[tuple[str, str | None], Fields] = {}

    def hear(self, method: str, params: Fields) -> None:
        about = None
        if method == UPDATED:
            about = uri = read(params, "uri", str) or ""
            # An update may be for a part of the resource.
            covering = (root for root in self.uris if uri.startswith(root.removesuffix("/") + "/"))
            if not (whole := uri if uri in self.uris else next(covering, None)):
                return
            if len(self._pending) >= MAX_SUBSCRIPTIONS:
                about, params = whole, fields(uri=whole)
        elif method == TASK_CHANGED:
            about = read(params, "taskId", str)
        elif method not in self.methods:
            return
        self._pending[method, about] = params
        self.wake.set()

    def tagged(self, params: Fields) -> Fields:
        meta = read(params, "_meta", Fields) or {}
        return {**params, "_meta": raw({**meta, SUBSCRIPTION_ID: self.request.id})}

    async def stream(self, reopen: Callable[[], Awaitable[Session]]) -> None:
        channel = self.request.channel
        while not self.closing:
            await self.wake.wait()
            self.wake.clear()
            while self._pending and not self.closing:
                if channel.backlogged:
                    await asyncio.sleep(BACKLOG_POLL)
                else:
                    news = next(iter(self._pending))
                    channel.send(notification(news[0], self.tagged(self._pending.pop(news))))
            while self.orphaned and not self.closing:
                await asyncio.sleep(REOPEN_DELAY)
                with suppress(RpcError):
                    # A server that has migrated meanwhile needs the client's own request.
                    self.closing |= bool((await reopen()).passthrough)
                    self.orphaned = False


class Listeners:
    def __init__(
        self, topic_of: Callable[[Key], Key], sessions_on: Callable[[Key], Iterable[Session]]
    ) -> None:
        self._topic_of, self._sessions_on = topic_of, sessions_on
        self._by_topic: dict[Hashable, set[Listener]] = {}

    def hear(self, topic: Hashable) -> bool:
        return topic in self._by_topic

    def publish(self, topic: Hashable, message: Message) -> None:
        for listener in self._by_topic.get(topic, ()):
            listener.hear(message.method or "", message.params or {})

    def task_changed(self, id: str, task: Fields) -> None:
        self.publish(id, notification(TASK_CHANGED, task))

    def session_ended(self, session: Session, *, reopen: bool) -> None:
        for listener in self._by_topic.get(self._topic_of(session.key), ()):
            listener.orphaned |= reopen
            listener.wake.set()
            for kind in LIST_KINDS if session.has_state else ():  # what calls added to the lists is gone
                listener.hear(_list_changed(kind), {})

    async def restore(self, session: Session) -> None:
        await session.subscriptions.set_to(self._uris(self._topic_of(session.key)))

    def _uris(self, topic: Key) -> set[str]:
        return {uri for listener in self._by_topic.get(topic, ()) for uri in listener.uris}

    async def listen(
        self,
        request: Request,
        wanted: Filter,
        session: Session,
        own: Key,
        reopen: Callable[[], Awaitable[Session]],
    ) -> Fields:
        """Streams until the caller leaves or the bridge closes. `wanted.task_ids` must be the caller's."""
        if len(wanted.resource_subscriptions) > MAX_SUBSCRIPTIONS:
            raise RpcError(
                INVALID_PARAMS, f"Invalid params: more than {MAX_SUBSCRIPTIONS} resourceSubscriptions"
            )
        for kind in LIST_KINDS:  # Python servers announce changes without declaring `listChanged`
            if not session.connection.hello.offers(kind):
                setattr(wanted, f"{kind}_list_changed", False)
        listener, home, stamp = Listener(request, wanted), self._topic_of(own), session.stamp
        topics = {home, self._topic_of(session.key), *wanted.task_ids}
        for topic in topics:
            self._by_topic.setdefault(topic, set()).add(listener)
        try:
            if listener.uris:
                await asyncio.gather(
                    *[self.restore(each) for each in self._sessions_on(home) if each.is_open]
                )
                accepted = session.subscriptions.accepted
                wanted.resource_subscriptions = [
                    uri for uri in wanted.resource_subscriptions if uri in accepted
                ]
            acknowledgement = listener.tagged(fields(notifications=wanted))
            request.channel.send(notification("notifications/subscriptions/acknowledged", acknowledgement))
            await listener.stream(reopen)
            return stamp(listener.tagged({}))
        finally:
            for topic in topics:
                self._by_topic[topic].discard(listener)
                if not self._by_topic[topic]:
                    del self._by_topic[topic]
            for each in self._sessions_on(home) if listener.uris else ():
                if each.is_open:
                    each.background.spawn(self.restore(each))

    def close(self, identity: str | None = None) -> None:
        for listener in set().union(*self._by_topic.values()):
            if identity in (None, listener.request.caller.identity):
                listener.closing = True
                listener.wake.set()
