"""A live handler between callers and a server that are both played in memory, one step at a time."""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import count

from msgspec.json import encode

from adapters import messages
from adapters.link import Cause, Failure, Link
from adapters.messages import BadMessage, Fields, read
from adapters.revisions import MODERN, routing_headers
from bridge.calls.occupant import Server
from bridge.front.conversation import Conversation
from bridge.front.handler import Handler
from bridge.front.old_clients import OldClients
from bridge.protocol import requests
from bridge.protocol.errors import RpcError, reply_to
from bridge.telemetry import Watcher
from tests.fuzz import samples
from tests.fuzz.damage import damaged, over_the_wire

ROUTINE = {
    "initialize": {"result": samples.hello()},
    "tools/list": {"result": {"tools": samples.TOOLS}},
    "ping": {"result": {}},
}
MIGRATED_ROUTINE = {
    **ROUTINE,
    "initialize": {"error": {"code": -32601, "message": "Method not found"}},
    "server/discover": {"result": {"supportedVersions": [MODERN], "capabilities": samples.OFFERED}},
}
WAITS = [0.001, 0.03, 0.3, 1.1, 3, 61, 1000]


def pick(choices, index):
    return choices[index % len(choices)]


class PlayedLink(Link):
    """`secret` is in all that this session says, and only its `owner` may see it."""

    transport = "stdio"

    def __init__(self, world, owner):
        self.world, self.owner, self.secret = world, owner, f"secret-of-{owner}"
        self.unanswered, self.heard, self.answers = [], [], Counter()
        self.question_ids, self.sound_questions = [0], set()
        self.alive = True

    def send(self, message, headers=None):
        self.heard.append(over_the_wire(message))
        routine = MIGRATED_ROUTINE if self.world.migrated else ROUTINE
        if message.method is None:
            self.answers[message.id] += 1
        elif message.method in routine:
            reply = samples.message(id=message.id, **routine[message.method])
            seed = self.world.routine_damage.pop(message.method, 0)
            asyncio.get_running_loop().call_soon(self.say, damaged(reply, seed))
            if seed:
                self.unanswered.append(message.id)
        elif message.id is not None:
            self.unanswered.append(message.id)

    def say(self, data, via=None):
        if self.alive:
            self._deliver(data, via)

    def end(self, cause):
        self.alive = False
        self._receiver.ended(Failure(cause, "the server has gone"))

    async def close(self):
        self.alive = False


class Inbox:
    backlogged = False

    def __init__(self):
        self.lines, self.replies, self.question_id = [], Counter(), 0

    def send(self, message):
        self.lines.append(over_the_wire(message))
        if message.method is None:
            self.replies[message.id] += 1
        elif message.id is not None:
            self.question_id = message.id


class World:
    """Each step is a method that takes an index among its choices, and the seed of its damage."""

    def __init__(self, settings, migrated):
        self.migrated = migrated
        self.handler = Handler(Server("fuzzed", settings, self, Watcher()))
        self.sessions, self.tasks, self.routine_damage = [], [], {}
        self.inboxes = {name: Inbox() for name in ("ann", "bob", "old")}
        self.calls_made, self.resendable = Counter(), False  # by mark
        self._retries, self._task_ids, self._handles = [], {}, {}
        self._serials = count(1)
        self._conversation = None

    # As an endpoint

    def links(self, headers, environment):
        self.sessions.append(PlayedLink(self, environment["owner"]))
        yield self.sessions[-1]

    async def close(self):
        pass

    # Callers

    def _mark(self):
        return f"mark-{next(self._serials)}-end"

    def _send(self, name, message, seed):
        self.tasks.append(asyncio.create_task(self._serve(name, message, damaged(message, seed))))

    async def _serve(self, name, sound, data):
        inbox, caller = self.inboxes[name], requests.Caller(name, environment={"owner": name})
        try:
            message = messages.decode(data)
            # Ann comes as over stdio, and Bob as over HTTP.
            headers = None if name == "ann" else {**routing_headers(message), "mcp-param-region": "north"}
            if headers and b'"north"' not in data:
                del headers["mcp-param-region"]
            request = requests.parse(message, caller, inbox, headers)
        except (BadMessage, RpcError):
            return
        self.calls_made[sound["id"]] += request.state is None  # a retry that lost its state is a new call
        outcome = await self.handler.handle(request)
        inbox.send(reply_to(message.id, outcome))
        if not isinstance(outcome, RpcError):
            self._note(name, sound, outcome)

    def _note(self, name, sound, result):
        """Keep what later steps can use."""
        self._task_ids[name] = read(result, "taskId", str) or self._task_ids.get(name, "none")
        if handle := read(read(result, "structuredContent", Fields), "session", str):
            self._handles[name] = handle
        if state := read(result, "requestState", str):
            asked = read(result, "inputRequests", dict[str, Fields]) or {}
            answers = {key: samples.ANSWERS[read(each, "method", str)] for key, each in asked.items()}
            params = {**sound["params"], "inputResponses": answers, "requestState": state}
            self._retries.append((name, {**sound, "params": params}))

    def request(self, index, seed, name="ann", among=None):
        message = pick(samples.requests(name, self._mark(), self._task_ids.get(name, "none"))[:among], index)
        params = message["params"]
        if self.handler.settings.sessions == "handle" and message["method"] == "tools/call":
            if name in self._handles:
                params["arguments"] = {**params.get("arguments", {}), "session": self._handles[name]}
            else:
                params["name"] = "open_session"
        self._send(name, message, seed)

    def call(self, index, seed):
        self.request(index, seed, among=4)

    def other_caller(self, index, seed):
        self.request(index, seed, "bob")

    def retry(self, index, seed):
        if self._retries:
            name, message = pick(self._retries[::-1], index // 8)
            self._send("bob" if index % 8 == 7 else name, message, seed)

    def cancel(self, index, seed):
        if running := [task for task in self.tasks if not task.done()]:
            pick(running, index).cancel()

    def old_client(self, index, seed):
        inbox = self.inboxes["old"]
        message = pick(samples.old_messages(mark := self._mark(), inbox.question_id), index)
        self.calls_made[mark] += 1
        if not self._conversation:
            caller = requests.Caller("old", environment={"owner": "old"})
            self._conversation = Conversation(OldClients(self.handler), caller, inbox, lambda: None)
            message = samples.introduction("old")
        with suppress(BadMessage):
            self._conversation.received(messages.decode(damaged(message, seed)))

    # The server

    def _session(self, index):
        """Most often the newest."""
        live = [session for session in reversed(self.sessions) if session.alive]
        return pick(live, index // 16) if live else None

    def reply(self, index, seed):
        if (session := self._session(index)) and session.unanswered:
            id = pick(session.unanswered, index // 6)
            message = pick(samples.replies(id, session.secret), index)
            self.resendable |= message.get("error", {}).get("code") == -32042
            if not seed:
                session.unanswered.remove(id)
            session.say(damaged(message, seed))

    def ask(self, index, seed):
        if session := self._session(index):
            session.question_ids.append(id := f"question-{next(self._serials)}")
            if not seed and session.owner != "old":
                session.sound_questions.add(id)
            via = pick([None, None, *session.unanswered], index // 7)
            session.say(damaged(pick(samples.questions(id, session.secret), index), seed), via)

    def notify(self, index, seed):
        if session := self._session(index):
            message = pick(samples.notifications(session.question_ids[-1], session.secret), index)
            if message["method"] == "notifications/cancelled":
                session.sound_questions.discard(session.question_ids[-1])
            session.say(damaged(message, seed))

    def spoil_routine(self, index, seed):
        self.routine_damage[pick(["initialize", "tools/list", "server/discover"], index)] = seed

    def crash(self, index, seed):
        if index % 3 == 0 and (session := self._session(index)):
            session.end(Cause.BROKEN)

    def wait(self, index, seed):
        return asyncio.sleep(pick(WAITS, index))

    async def wind_down(self):
        """The server answers all that it was asked, and every timeout passes."""
        for _ in range(len(self.tasks) + 10):
            for session in self.sessions:
                while session.unanswered:
                    session.say(encode(samples.replies(session.unanswered.pop(), session.secret)[0]))
            await asyncio.sleep(WAITS[-1])
            self.handler.pool.listeners.close()

    async def end(self):
        if self._conversation:
            await self._conversation.close()
        await self.handler.pool.close()
