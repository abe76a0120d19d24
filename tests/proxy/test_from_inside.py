"""What shows only in the bridge's own process: its tasks, its objects and its timers."""

import asyncio
import gc
from collections import Counter
from contextlib import asynccontextmanager
from unittest.mock import Mock

from adapters import messages
from bridge.calls import roots
from bridge.cli import wiring
from bridge.protocol import requests
from bridge.protocol.errors import reply_to
from bridge.protocol.sealing import Ticket
from bridge.settings.plan import Plan
from tests.support.clients import EVERYTHING, Client, accept
from tests.support.processes import eventually

DAY = 86_400


class HandlerWire:
    """In place of a front."""

    def __init__(self, handler, tasks):
        self._handler, self._tasks = handler, tasks

    def send(self, exchange, body, headers):
        caller = requests.Caller(headers.get("authorization", requests.ANONYMOUS))
        request = requests.parse(messages.decode(body), caller, Mock(backlogged=False), None)
        self._tasks.create_task(self._serve(exchange, request))

    async def _serve(self, exchange, request):
        exchange.receive(messages.encode(reply_to(request.id, await self._handler.handle(request))))


@asynccontextmanager
async def bridged(puppet, **settings):
    plan = Plan.of([word for word in puppet.target if word != "--"], None, settings)
    async with wiring.handlers(plan, by_client=True) as handlers, asyncio.TaskGroup() as tasks:
        yield Client(HandlerWire(*handlers.values(), tasks), EVERYTHING)


def census():
    """The bridge's live objects, and the tasks that run its code. Tickets are in a cache of bounded size."""
    gc.collect()
    modules = (type(each).__module__ for each in gc.get_objects() if type(each) is not Ticket)
    running = (task.get_coro().cr_frame.f_globals["__name__"] for task in asyncio.all_tasks())
    return Counter(name for name in (*modules, *running) if str(name).startswith(("bridge.", "adapters.")))


async def test_sessions_that_have_gone_leave_no_task_or_object(stage):
    puppet = await stage.puppet("streamable-http")

    async def visit(client, user):
        call = client.but(user).call("t")
        session, request = await puppet.called()
        session.elicit("Who?", via=request)
        retry = (await call).answer(accept(user))
        await session.receive(None)
        session.reply(request, user)
        assert (await retry).text == user

    async with bridged(puppet, max_sessions=2, on_lost_state="continue") as client:
        for number in range(4):
            await visit(client, f"early {number}")
        before = census()
        for number in range(40):
            await visit(client, f"user {number}")
        await eventually(lambda: not census() - before)


async def test_a_server_may_be_silent_for_a_day(stage, monkeypatch):
    streamable, sse = await stage.puppet("streamable-http"), await stage.puppet("sse")
    loop = asyncio.get_running_loop()
    for puppet in (streamable, sse):
        async with bridged(puppet) as client:
            call = client.call("t")
            session, request = await puppet.called()
            await session.sync()
            monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + DAY)
            await session.sync()
            session.reply(request, "at last")
            assert (await call).text == "at last"
            assert puppet.sessions == [session]


async def test_old_roots_are_asked_for_again(puppet, monkeypatch):
    puppet.echo()
    async with bridged(puppet, client_roots=True) as client:
        client = client.but(capabilities={"roots": {}})
        await client.request("tools/list")
        session = await puppet.session()
        session.ask("roots/list")
        await session.receive(None)
        assert (await (await client.call("t")).answer({"roots": []})).text == "ok"
        assert (await client.call("t")).text == "ok"

        monkeypatch.setattr(roots, "FRESH", 0)
        changed = {"roots": [{"uri": "file:///moved"}]}
        retry = (await client.call("t")).answer(changed)
        await session.receive("notifications/roots/list_changed")
        session.ask("roots/list")
        assert (await session.receive(None))["result"] == changed
        assert (await retry).text == "ok"
