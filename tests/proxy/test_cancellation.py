"""Callers who leave, and the optional limits on time."""

import time

import pytest

from tests.support.clients import accept
from tests.support.processes import eventually, paused


async def test_a_cancel_reaches_the_server_with_its_own_id(stage, front, transport):
    puppet = await stage.puppet(transport)
    client = await stage.bridge(front, *puppet.target)
    call = client.call("t", id="mine")
    session, request = await puppet.called()
    call.cancel()
    assert (await session.receive("notifications/cancelled"))["params"] == {"requestId": request["id"]}
    session.elicit("too late")
    assert "error" in await session.receive()
    session.reply(request, "late")
    puppet.echo()
    assert (await client.call("t", id="mine", text="next")).text == "next"
    assert call.reply is None


@pytest.mark.parametrize(
    ("revision", "policy", "forwarded"),
    [("2025-03-26", "auto", False), ("2025-11-25", "never", False), ("2024-11-05", "always", True)],
)
async def test_the_policy(stage, puppet, revision, policy, forwarded):
    puppet.hello["protocolVersion"] = revision
    client = await stage.wrap("--cancel", policy, *puppet.target)
    call = client.call("t")
    session, _ = await puppet.called()
    call.cancel()
    if forwarded:
        await session.receive("notifications/cancelled")
    else:
        await client.process.logged("cancellation withheld")
        await session.sync()


async def test_a_cancel_is_held_back_until_the_call_has_surely_begun(stage, puppet):
    client = await stage.wrap(*puppet.target)
    await client.request("server/discover")
    started, call = time.monotonic(), client.call("t")
    session, _ = await puppet.called()
    call.cancel()
    await session.receive("notifications/cancelled")
    assert time.monotonic() - started > 0.49


async def test_a_call_that_waits_for_its_turn_is_never_sent(stage, puppet):
    client = await stage.wrap(*puppet.target)
    await client.request("server/discover")
    with paused(client.process):  # so that all three arrive within the first call's turn
        first, second = client.call("first"), client.call("second")
        second.cancel()
    session, request = await puppet.called()
    session.reply(request, "ok")
    await first
    puppet.echo()
    await client.call("third")
    assert [each["params"]["name"] for each in session.seen if each.get("method") == "tools/call"] == [
        "first",
        "third",
    ]


async def test_a_caller_who_gives_up_does_not_stop_the_start(stage, puppet):
    del puppet.routine["initialize"]
    puppet.echo()
    client = await stage.serve(*puppet.target)
    impatient = client.call("t")
    session, initialize = await puppet.called("initialize")
    impatient.cancel()
    await client.process.logged("request", outcome="cancelled")
    patient = client.call("t")
    session.reply(initialize, puppet.hello)
    assert (await patient).text == "ok"
    assert (len(puppet.sessions), session.count("tools/call")) == (1, 1)


@pytest.mark.parametrize("option", ["--call-timeout", "--silence-timeout"])
async def test_a_limit_names_its_option_and_cancels(stage, puppet, option):
    client = await stage.wrap(option, 0.2, *puppet.target)
    call = client.call("t")
    session, _ = await puppet.called()
    assert option in (await call).error["message"]
    await session.receive("notifications/cancelled")


async def test_the_start_has_a_limit_of_its_own(stage, puppet):
    del puppet.routine["initialize"]
    client = await stage.wrap("--start-timeout", 0.2, *puppet.target)
    assert "--start-timeout" in (await client.call("t")).error["message"]


async def test_time_with_the_user_does_not_count(stage, puppet):
    client = await stage.wrap("--call-timeout", 2, *puppet.target)
    asking = client.call("asks")
    session, request = await puppet.called()
    session.elicit("?")
    await asking
    later = client.call("clock")
    await session.receive("tools/call")
    assert "--call-timeout" in (await later).error["message"]
    await session.receive("notifications/cancelled")
    retry = asking.answer(accept("Ada"))
    await session.receive(None)
    session.reply(request, "in time")
    assert (await retry).text == "in time"


async def test_progress_resets_the_limit_on_silence(stage, puppet):
    client = (await stage.wrap("--silence-timeout", 3, *puppet.target)).but(capabilities={})
    reporting = client.call("reporting", meta={"progressToken": 1})
    session, request = await puppet.called()
    silent = client.call("silent")

    def report_until_the_later_call_ends():
        session.notify("progress", progressToken=request["params"]["_meta"]["progressToken"], progress=1)
        return silent.done.done()

    await eventually(report_until_the_later_call_ends)
    assert "--silence-timeout" in silent.error["message"]
    session.reply(request, "alive")
    assert (await reporting).text == "alive"


async def test_a_slow_call_and_a_parked_one_hold_nothing_up(stage, puppet):
    client = await stage.serve(*puppet.target)
    asking = client.call("asks")
    session, _ = await puppet.called()
    session.elicit("?")
    assert (await asking).questions
    slow = client.call("slow")
    request = await session.receive("tools/call")
    puppet.echo()
    assert (await client.request("tools/list")).result["tools"] == []
    assert [(await caller.call("t")).text for caller in (client, client.but("other"))] == ["ok", "ok"]
    slow.cancel()
    assert (await session.receive("notifications/cancelled"))["params"] == {"requestId": request["id"]}
