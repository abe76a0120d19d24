"""Callers who leave, and the optional limits on time."""

import pytest

from tests.support.clients import accept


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


async def test_a_call_that_waits_for_its_turn_is_never_sent(stage, puppet):
    client = await stage.wrap(*puppet.target)
    await client.request("server/discover")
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
