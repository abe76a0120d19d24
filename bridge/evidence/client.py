"""A client of either era that talks to the server itself, so that no translation colours what it sees."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from adapters import messages
from adapters.connection import BRIDGE_INFO, Connection, Peer, Reply, Waiter
from adapters.link import Cause, Failure, Headers
from adapters.messages import INTERNAL_ERROR, METHOD_NOT_FOUND, BadMessage, Fields, Message, fields, raw, read
from adapters.revisions import CAPABILITIES, CLIENT_INFO, MODERN, VERSION
from bridge.evidence import CLIENT_NAME
from bridge.protocol.capabilities import Capabilities, runs_tasks
from bridge.protocol.headers import mirroring
from bridge.protocol.questions import ROOTS
from bridge.protocol.tools import ORDINARY, Traits

Json = dict[str, Any]
# From a question's method and parameters to its answer, if there is one.
Answerer = Callable[[str, Json], Json | None]
# For each kind in LISTS, the definitions by name.
Catalogue = dict[str, dict[str, Json]]

INFO = BRIDGE_INFO | {"name": CLIENT_NAME}
EVERYTHING = Capabilities.named(["elicitation.form", "elicitation.url", "sampling.tools", "roots"])
# The key of a list in its result: its method, and the field that names an entry.
LISTS = {
    "tools": ("tools/list", "name"),
    "prompts": ("prompts/list", "name"),
    "resources": ("resources/list", "uri"),
    "resourceTemplates": ("resources/templates/list", "uriTemplate"),
}
# Servers that keep roots ask a little after the handshake, and apply the answer later still.
ASK_WITHIN = 0.6
SETTLE = 0.1
POLL = 0.1


def _check(message: Message) -> None:
    """Refuse what is too deep to walk, or holds a number out of range."""
    try:
        messages.decode(messages.encode(message))
        msgspec.json.decode(raw(message))
    except (BadMessage, msgspec.DecodeError) as bad:
        raise Failure(Cause.BROKEN, f"the server's message is unusable: {bad}") from None


class Client(Peer):
    """Its methods raise Failure."""

    def __init__(self, capabilities: Capabilities, roots: Fields | None) -> None:
        self.connection = Connection(self)
        self.asked_for_roots = asyncio.Event()
        self.logged = False
        self.list_errors: dict[str, str] = {}
        self.meta = {VERSION: MODERN, CAPABILITIES: capabilities.declared, CLIENT_INFO: INFO}
        self._roots = messages.plain(roots) if roots else {"roots": []}
        self._answerer: Answerer = lambda *_: None

    def asked(self, message: Message, origin: Waiter | None) -> None:
        answer = None
        with suppress(Failure):
            _check(message)
            answer = self._answer(message.method or "", messages.plain(message.params or {}))
        self.connection.send(
            messages.error(message.id, INTERNAL_ERROR, "This client has no answer")
            if answer is None
            else messages.success(message.id, fields(**answer))
        )

    def notified(self, message: Message, origin: Waiter | None) -> None:
        self.logged |= message.method == "notifications/message"

    def _answer(self, method: str, params: Json) -> Json | None:
        if method != ROOTS:
            return self._answerer(method, params)
        self.asked_for_roots.set()
        return self._roots

    async def let_server_ask(self) -> None:
        """Give a legacy server the time to fetch roots, and to add the tools that depend on its client."""
        if not self.connection.hello.migrated:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.asked_for_roots.wait(), ASK_WITHIN)
                await asyncio.sleep(SETTLE)

    async def catalogue(self) -> Catalogue:
        return {kind: await self._list(kind) for kind in LISTS}

    async def _list(self, kind: str) -> dict[str, Json]:
        method, naming = LISTS[kind]
        entries: dict[str, Json] = {}
        # An old server may die of a method that it did not offer.
        if not self.connection.hello.offers(method.partition("/")[0]):
            return entries
        cursor = None
        seen: set[str | None] = set()
        while cursor not in seen:
            seen.add(cursor)
            reply = await self._send(method, fields(cursor=cursor))
            if read(reply.error, "code", int) == METHOD_NOT_FOUND:
                break
            page = read(reply.result, kind, list[Json])
            if page is None:
                self.list_errors[kind] = f"{method} failed: {read(reply.error, 'message', str) or 'no list'}"
                break
            entries |= {str(entry.get(naming)): entry for entry in page}
            cursor = read(reply.result, "nextCursor", str) or None
        return entries

    async def call(self, method: str, params: Json, answerer: Answerer, traits: Traits = ORDINARY) -> Message:
        """The final reply, after every question. In the new era an unanswered one is the end."""
        self._answerer = answerer
        hello = self.connection.hello
        if hello.migrated:
            headers = mirroring(traits.mirrored, raw(params.get("arguments")))
            return await self._round_trips(method, fields(**params), headers)
        if traits.task_support != "required" or not runs_tasks(hello):
            return await self._send(method, fields(**params))
        reply = await self._send(method, fields(**params, task={}))
        task = read(read(reply.result, "task", Fields), "taskId", str)
        return await self._send("tasks/result", fields(taskId=task)) if task else reply

    async def _round_trips(self, method: str, params: Fields, headers: Headers) -> Message:
        retry: Fields = {}
        while True:
            reply = await self._send(method, params | retry, headers)
            if read(reply.result, "resultType", str) != "input_required":
                return reply
            questions = read(reply.result, "inputRequests", dict[str, _InputRequest]) or {}
            answers = {key: self._answer(each.method, each.params) for key, each in questions.items()}
            if None in answers.values():
                return reply
            if not questions:
                await asyncio.sleep(POLL)
            state = read(reply.result, "requestState", str)
            retry = fields(inputResponses=answers or None, requestState=state)

    async def _send(self, method: str, params: Fields, headers: Headers | None = None) -> Message:
        if self.connection.hello.migrated:
            params = params | fields(_meta=self.meta)
        reply = Reply()
        self.connection.request(method, params, reply, headers)
        if isinstance(outcome := await reply, Failure):
            raise outcome
        _check(outcome)
        return outcome


class _InputRequest(msgspec.Struct):
    method: str
    params: Json = {}
