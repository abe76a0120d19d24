"""A server that has migrated. Only ids and progress tokens are rewritten, since callers share the link."""

import asyncio

from adapters.connection import Reply, Waiter
from adapters.link import Failure
from adapters.messages import Fields, Id, Message, fields, notification, raw, read
from adapters.revisions import CAPABILITIES, SUBSCRIPTION_ID
from bridge.calls.catalogue import Catalogue
from bridge.calls.failures import ServerFailed
from bridge.calls.occupant import SHARED, Occupant
from bridge.calls.roots import callers_choose
from bridge.protocol import headers
from bridge.protocol.errors import Outcome, RpcError
from bridge.protocol.requests import HARMLESS, Request


class Relayed(Reply):
    request: Request


def _retagged(params: Fields, id: Id) -> Fields:
    meta = read(params, "_meta", Fields) or {}
    return {**params, "_meta": raw({**meta, SUBSCRIPTION_ID: id})} if SUBSCRIPTION_ID in meta else params


class Passthrough:
    def __init__(self, session: Occupant, catalogue: Catalogue) -> None:
        self._session, self._catalogue = session, catalogue
        self._by_id: dict[bytes, Relayed] = {}

    async def relay(self, request: Request) -> Outcome:
        connection, settings = self._session.connection, self._session.server.settings
        reply = Relayed()
        reply.request = request
        mirrored = await self._mirrored(request)
        id = connection.request(request.method, self._params(request, connection.next_id), reply, mirrored)
        self._by_id[b"%d" % id] = reply
        try:
            message = await reply
        except asyncio.CancelledError:
            if connection.link.transport == "stdio":  # over HTTP, closing the stream says it
                connection.send(notification("notifications/cancelled", fields(requestId=id)))
            connection.forget(id)
            raise
        finally:
            del self._by_id[b"%d" % id]
        if isinstance(message, Failure):
            return ServerFailed(message, settings, None if request.method in HARMLESS else self._session)
        if message.result is None:
            return RpcError.relayed(message.error or {})
        result = _retagged(message.result, request.id)
        return self._session.server.tool_filter.apply(result) if request.method == "tools/list" else result

    async def _mirrored(self, request: Request) -> dict[str, str]:
        if request.headers is not None:
            return {name: value for name, value in request.headers.items() if name.startswith("mcp-param-")}
        if request.method == "tools/list":
            self._catalogue.outdate()
        if request.method != "tools/call" or self._session.connection.link.transport == "stdio":
            return {}
        return headers.mirroring((await self._catalogue.traits(request.name)).mirrored, request.arguments)

    def _params(self, request: Request, id: int) -> Fields:
        params = request.message.params or {}
        meta = read(params, "_meta", Fields) or {}
        if request.progress_token:
            meta["progressToken"] = raw(id)
        if not callers_choose(self._session.server.settings):
            declared = request.client.capabilities.declared
            meta[CAPABILITIES] = raw({name: value for name, value in declared.items() if name != "roots"})
        return {**params, "_meta": raw(meta)}

    def notified(self, message: Message, origin: Waiter | None) -> None:
        params = message.params or {}
        tag = params.get("progressToken") or (read(params, "_meta", Fields) or {}).get(SUBSCRIPTION_ID)
        reply = self._by_id.get(bytes(tag)) if tag else origin or self._sole_call()
        if not isinstance(reply, Relayed) or reply.done():
            return
        request = reply.request
        if request.channel.backlogged:
            if request.method == "subscriptions/listen":
                reply.cancel()  # changes must not be dropped silently: end the stream instead
            return
        if "progressToken" in params and request.progress_token:
            params = {**params, "progressToken": request.progress_token}
        request.channel.send(notification(message.method or "", _retagged(params, request.id)))

    def _sole_call(self) -> Relayed | None:
        calls = [reply for reply in self._by_id.values() if reply.request.method != "subscriptions/listen"]
        return calls[0] if len(calls) == 1 and self._session.key.identity != SHARED else None
