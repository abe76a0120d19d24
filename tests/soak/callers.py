"""Callers, well and badly behaved. Each checks its replies, and keeps a record of each call."""

import asyncio
import itertools
import random
from dataclasses import dataclass
from time import monotonic

from adapters.messages import INVALID_PARAMS
from benchmarks.callers import META, Caller, expect
from benchmarks.wires import HttpWire, WrongReply
from bridge.protocol.questions import ASKED_BY
from tests.support.clients import accept
from tests.support.processes import PATIENCE

# How many of every 200 calls behave in each way. Each is a method of `Play`.
POLITE = {"echo": 163, "work": 8, "ask": 12, "ask_twice": 2, "ask_late": 1, "resend": 2, "steal": 2}
POLITE |= {"read_slowly": 1}
RUDE = {"abandon": 2, "cancel": 1, "drop": 3, "drop_half_sent": 1, "drop_retry": 2}
AT_ONCE = 3
MOST_ROUNDS = 20
# Longer than any run, so that a cancellation that never reaches the server shows as a leak.
FOR_EVER = 86_400
AFTER_FAILURE = 0.05


def answer_to(call):
    return f"yes to {call}"


def identity_of(call):
    return call.partition("/")[0]


@dataclass(slots=True)
class Record:
    """A call has a `session` if it succeeded, a `failure` if it failed, and neither if its caller left."""

    call: str
    behaviour: str
    started: float
    ended: float = 0
    session: str | None = None
    failure: str | None = None
    refused: bool = False  # its question got no answer
    left: bool = False  # its caller closed a connection, or ignored a question
    violation: str | None = None


class Play:
    """One call, from its first request to its last."""

    def __init__(self, caller, record, chance):
        self._caller, self._wire, self._record, self._chance = caller, caller.wire, record, chance

    def _params(self, tool, **arguments):
        call = self._record.call
        return {
            "name": tool,
            "arguments": {"call": call, **arguments},
            "_meta": {**META, "progressToken": call},
        }

    async def _send(self, params, caller=None):
        await self._wire.connect()
        message, headers = (caller or self._caller).envelope("tools/call", params)
        self._id = message["id"]
        self._wire.post(message, headers)

    async def _reply(self):
        """The request's one outcome, which nothing may follow."""
        await self._wire.response.complete
        messages, call = self._wire.response.messages, self._record.call
        expect([each.get("id") for each in messages], [None] * (len(messages) - 1) + [self._id])
        *notes, reply = messages
        for note in notes:
            expect((note["params"]["progressToken"], note["params"]["message"].rstrip()), (call, call))
        expect(("result" in reply) + ("error" in reply), 1)
        return reply

    async def _request(self, params, caller=None):
        await self._send(params, caller)
        return await self._reply()

    def _retry(self, params, reply):
        """The request that answers a reply's questions, or None if it is final."""
        result, answers = reply.get("result", {}), {}
        if result.get("resultType") != "input_required":
            return None
        for key, question in result.get("inputRequests", {}).items():
            asker = question["params"]["message"].rpartition(" ")[2]
            expect(identity_of(asker), identity_of(self._record.call))
            if ASKED_BY not in question["params"].get("_meta", {}):
                expect(asker, self._record.call)
            answers[key] = accept(answer_to(asker))
        return {**params, "inputResponses": answers, "requestState": result["requestState"]}

    async def _finish(self, params, reply):
        """Any call may be handed a marked question, whatever its own tool does."""
        for _ in range(MOST_ROUNDS):
            if not (retry := self._retry(params, reply)):
                self._conclude(reply)
                return
            reply = await self._request(retry)
        raise WrongReply(f"still no result after {MOST_ROUNDS} rounds")

    def _conclude(self, reply):
        if "error" in reply:
            self._record.failure = reply["error"]["message"]
        elif reply["result"].get("isError"):
            self._record.failure = reply["result"]["content"][0]["text"]
        else:
            content = reply["result"]["structuredContent"]
            expect(content["call"], self._record.call)
            self._record.session, self._record.refused = content["session"], content.get("refused", False)

    async def _call(self, tool, **arguments):
        params = self._params(tool, **arguments)
        await self._finish(params, await self._request(params))

    async def _ask_then(self, meddle):
        """`meddle` gets the first retry, and returns its reply or None to leave the call."""
        params = self._params("ask")
        reply = await self._request(params)
        if retry := self._retry(params, reply):
            reply = await meddle(retry)
        if reply:
            await self._finish(params, reply)

    async def _hang_up(self, within):
        self._record.left = True
        await asyncio.sleep(self._chance.uniform(0, within))
        self._wire.close()

    def echo(self):
        return self._call("echo")

    def work(self):
        return self._call("work", seconds=self._chance.uniform(0, 0.1))

    def ask(self):
        return self._call("ask")

    def ask_twice(self):
        return self._call("ask", times=2)

    def ask_late(self):
        return self._call("ask", after=self._chance.uniform(0.2, 0.4))

    def resend(self):
        async def twice(retry):
            first, second = await self._request(retry), await self._request(retry)
            if "result" in first and "result" in second:
                expect(second["result"], first["result"])
            return second if "result" in first else first

        return self._ask_then(twice)

    def steal(self):
        async def as_another_first(retry):
            reply = await self._request(retry, Caller(self._wire, "thief"))
            expect(reply.get("error", reply).get("code"), INVALID_PARAMS)
            return await self._request(retry)

        return self._ask_then(as_another_first)

    async def read_slowly(self):
        await self._send(params := self._params("flood"))
        self._wire.response.transport.pause_reading()
        await asyncio.sleep(self._chance.uniform(0.1, 0.5))
        self._wire.response.transport.resume_reading()
        await self._finish(params, await self._reply())

    def abandon(self):
        async def ignore(retry):
            self._record.left = True

        return self._ask_then(ignore)

    async def cancel(self):
        await self._send(self._params("work", seconds=FOR_EVER, confirms_cancel=self._chance.random() < 0.7))
        await self._hang_up(within=0.7)

    async def drop(self):
        await self._send(self._params(self._chance.choice(["echo", "ask"])))
        await self._hang_up(within=0.03)

    async def drop_half_sent(self):
        await self._wire.connect()
        request = self._wire.request(*self._caller.envelope("tools/call", self._params("echo")))
        self._wire.response.start(request[: self._chance.randrange(1, len(request))])
        await self._hang_up(within=0.01)

    def drop_retry(self):
        async def again_after_a_drop(retry):
            await self._send(retry)
            await self._hang_up(within=0.005)
            return await self._request(retry)

        return self._ask_then(again_after_a_drop)


class Identity:
    """One who is not `rude` never leaves a call, so nothing but a fault of the server may go wrong for it."""

    def __init__(self, name, url, seed, rude):
        self.name, self.rude, self.records = name, rude, []
        self._url, self._chance = url, random.Random(f"{seed} {name}")
        self._deck = [way for way, count in (POLITE | RUDE if rude else POLITE).items() for _ in range(count)]
        self._steps = self._deal()

    def _deal(self):
        serials = itertools.count()
        while True:
            for behaviour in self._chance.sample(self._deck, len(self._deck)):
                yield f"{self.name}/{next(serials)}", behaviour, random.Random(self._chance.random())

    async def play(self, calls, after_each):
        steps = itertools.islice(self._steps, calls)
        await asyncio.gather(*(self._work_through(steps, after_each) for _ in range(AT_ONCE)))

    async def _work_through(self, steps, after_each):
        caller = Caller(HttpWire(self._url), self.name)
        for call, behaviour, chance in steps:
            self.records.append(record := Record(call, behaviour, monotonic()))
            try:
                async with asyncio.timeout(PATIENCE):
                    await getattr(Play(caller, record, chance), behaviour)()
            except (WrongReply, TimeoutError, OSError) as wrong:
                record.violation = str(wrong) or f"no outcome within {PATIENCE} s"
                break
            finally:
                record.ended = monotonic()
            if record.failure:
                await asyncio.sleep(AFTER_FAILURE)
            await after_each()
        caller.wire.close()
