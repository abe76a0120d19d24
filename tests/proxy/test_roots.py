"""Roots, which server-filesystem makes its sandbox."""

import pytest

from tests.support.clients import Client
from tests.support.programs import published


@pytest.fixture
def folders(tmp_path):
    for name in ("allowed", "private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "note").write_text(f"in {name}")
    return tmp_path / "allowed", tmp_path / "private"


async def read(client: Client, folder, roots):
    """A client that answers every request for roots."""
    call = await client.but(capabilities={"roots": {}}).call("read_text_file", path=str(folder / "note"))
    while call.result["resultType"] == "input_required":
        call = await call.answer({"roots": [{"uri": root.as_uri()} for root in roots]})
    return call.text


async def test_a_remote_caller_cannot_widen_the_sandbox(stage, folders):
    allowed, private = folders
    client = await stage.serve("--", *published("filesystem", allowed))
    assert "Access denied" in await read(client, private, [private])
    assert await read(client, allowed, [private]) == "in allowed"


async def test_fixed_roots_hold_from_the_first_call(stage, folders):
    allowed, private = folders
    client = await stage.serve("--root", allowed, "--", *published("filesystem"))
    assert await read(client, allowed, [private]) == "in allowed"
    assert "Access denied" in await read(client, private, [private])


async def test_the_first_call_sees_the_callers_roots(stage, front, folders):
    allowed, private = folders
    options = ["--client-roots"] if front == "serve" else []
    client = await stage.bridge(front, *options, "--", *published("filesystem", private))
    assert await read(client, allowed, [allowed]) == "in allowed"
    assert "Access denied" in await read(client, private, [allowed])


async def test_asked_during_a_list_the_server_is_answered_at_once_and_updated_later(stage, puppet):
    client = (await stage.wrap(*puppet.target)).but(capabilities={"roots": {}})
    listing = client.request("prompts/list")
    session, request = await puppet.called("prompts/list")
    session.ask("roots/list")
    assert (await session.receive())["result"] == {"roots": []}
    session.reply(request, {"prompts": []})
    assert (await listing).result["resultType"] == "complete"

    call, roots = await client.call("t"), {"roots": [{"uri": "file:///work"}]}
    assert [question["method"] for question in call.questions.values()] == ["roots/list"]
    retry = call.answer(roots)
    await session.receive("notifications/roots/list_changed")
    session.ask("roots/list")
    assert (await session.receive(None))["result"] == roots
    session.reply(await session.receive("tools/call"), "done")
    assert (await retry).text == "done"
    puppet.echo()
    assert (await client.call("t")).text == "ok"


async def test_a_child_that_asks_although_roots_are_not_offered_is_refused(stage, puppet):
    call = (await stage.serve(*puppet.target)).but(capabilities={"roots": {}}).call("t")
    session, request = await puppet.called()
    assert session.seen[0]["params"]["capabilities"] == {}
    session.ask("roots/list")
    assert (await session.receive())["error"]["code"] == -32601
    session.reply(request, "done")
    assert (await call).text == "done"
