"""The whole call machine, under any order of sound and damaged messages from both sides."""

import asyncio

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from structlog.processors import format_exc_info
from structlog.testing import capture_logs

from bridge.settings import ServerSettings
from tests.fuzz.clock import run_without_waiting
from tests.fuzz.damage import examples, seeds
from tests.fuzz.world import World

# A step that is named more often is taken more often.
STEPS = ["call", "reply", "ask", "retry", "wait"] * 3 + ["request", "notify"] * 2
STEPS += ["other_caller", "old_client", "cancel", "spoil_routine", "crash"]
SETTINGS = {
    "caller": {},
    "migrated": {},
    "roots": {"client_roots": True, "call_timeout": 100, "cancel": "always"},
    "handle": {"sessions": "handle", "list_ttl": 5, "deny_tool": ("hidden",)},
    "pooled": {"sessions": "pooled", "workers": 2},
    "cramped": {"max_sessions": 1, "max_parked": 1, "silence_timeout": 2},
}
# Between steps the loop runs not at all, or until all is quiet, or until questions have been gathered.
PAUSES = [0.03, 0.001, 0.2, None]
step = st.tuples(st.sampled_from(STEPS), st.integers(0, 47), st.just(0) | seeds, st.sampled_from(PAUSES))
# A task asks its caller to open a page, and the caller never comes back.
UNANSWERED_TASK = [("call", 2, 0, 0.2), ("reply", 2, 0, 0.2), ("reply", 5, 0, 0.2)]


async def play(mode, steps):
    settings = ServerSettings(command=("played",), **SETTINGS[mode])
    world, escaped = World(settings, migrated=mode == "migrated"), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: escaped.append(context))
    try:
        for name, index, seed, pause in steps:
            if waiting := getattr(world, name)(index, seed):
                await waiting
            if pause:
                await asyncio.sleep(pause)
        await world.wind_down()
        for context in escaped:
            raise context.get("exception") or AssertionError(context)
        check_nothing_is_left(world)
    finally:
        await world.end()
    return world


def check_nothing_is_left(world):
    for task in world.tasks:
        assert task.done(), "a request has no outcome"
        assert task.cancelled() or task.result() is None
    assert not world.handler.busy
    assert not len(world.handler.rounds)
    assert [each.holds for each in world.handler.pool.occupants.values() if each.holds] == []
    for session in world.sessions:
        if session.alive:
            assert session.sound_questions <= session.answers.keys(), "a question has no answer"


def check_promises(world):
    heard = [line for session in world.sessions for line in session.heard]
    for mark, made in () if world.resendable else world.calls_made.items():
        assert sum(mark.encode() in line and b'"method"' in line for line in heard) <= made, (
            "a call ran twice"
        )
    for session in world.sessions:
        assert all(session.answers[id] <= 1 for id in session.question_ids[1:])
        strangers = [inbox for name, inbox in world.inboxes.items() if name != session.owner]
        for inbox in () if world.handler.settings.sessions == "pooled" else strangers:
            assert not any(session.secret.encode() in line for line in inbox.lines)
    assert all(world.inboxes["old"].replies[mark] <= 1 for mark in world.calls_made)


@pytest.mark.parametrize("mode", SETTINGS)
@examples(150)
@example(steps=UNANSWERED_TASK)
@given(steps=st.lists(step, min_size=10, max_size=40))
def test_every_request_ends_once_and_nothing_crosses_or_stays(mode, steps):
    with capture_logs([format_exc_info]) as log:
        world = run_without_waiting(play(mode, steps))
    for entry in log:
        assert "exception" not in entry, entry["exception"]
    check_promises(world)
