"""The parts of `compare` that need no server."""

import pytest

from bridge.evidence.compare import Differ, judge
from bridge.evidence.compare.calls import Call, Dialogue, load
from bridge.evidence.compare.normal import normal
from bridge.evidence.compare.replay import Recording
from bridge.evidence.compare.text import describe
from bridge.settings import SettingsError


def verdict(old, new):
    def recording(version, outcome):
        return Recording(version, None, {}, {}, {"1:t": {key: normal(each) for key, each in outcome.items()}})

    return judge(recording("2025-11-25", old), recording("2026-07-28", new), Differ())


def schema(**keywords):
    return {"inputSchema": keywords}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"isError": False, "description": None}, {"resultType": "complete", "ttlMs": 0, "description": ""}),
        ({}, {"_meta": {"io.modelcontextprotocol/serverInfo": {"name": "x"}}}),
        ({"structuredContent": {"n": 1}}, {"structuredContent": {"n": 1.0}}),
        (schema(required=["a", "b"]), schema(required=["b", "a"])),
        (schema(title="addArguments", properties={"a_b": {"title": "A B"}}), schema(properties={"a_b": {}})),
    ],
)
def test_what_means_nothing_to_a_user(old, new):
    assert verdict({"result": old}, {"result": new}).match


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"isError": True}, {}),
        ({"annotations": {"destructiveHint": False}}, {"annotations": {}}),
        ({"_meta": {"ui": "a"}}, {"_meta": {"ui": "b"}}),
        ({"structuredContent": {"n": 1}}, {"structuredContent": {"n": True}}),
        ({"structuredContent": {"n": None}}, {"structuredContent": {}}),
        ({"structuredContent": {"ttlMs": 1}}, {"structuredContent": {"ttlMs": 2}}),
        ({"content": [{"text": "a"}, {"text": "b"}]}, {"content": [{"text": "b"}, {"text": "a"}]}),
        (schema(properties={"a": {"title": "Your age"}}), schema(properties={"a": {}})),
        (schema(properties={"title": {"type": "string"}}), schema(properties={})),
        (schema(default={"required": [1, 2]}), schema(default={"required": [2, 1]})),
    ],
)
def test_what_a_user_could_notice(old, new):
    assert verdict({"result": old}, {"result": new}).differences


@pytest.mark.parametrize(("code", "match"), [(0, True), (-32002, True), (7, False)])
def test_only_codes_that_had_to_change_may(code, match):
    old, new = ({"error": {"code": each, "message": "no"}} for each in (code, -32602))
    assert verdict(old, new).match is match


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_long_text_is_shown_where_it_differs(separator):
    old, new = (
        {"result": {"text": separator.join([*["same"] * 9000, word, "end"])}} for word in ("fig", "jam")
    )
    text = "\n".join(describe(verdict(old, new)))
    assert "fig" in text and "jam" in text and len(text) < 600


def test_each_kind_of_question_takes_its_own_answers(tmp_path):
    path = tmp_path / "calls.json"
    path.write_bytes(b'\xef\xbb\xbf[\r\n\r\n{"tool": "t", "answers": ["text", {"action": "decline"}]}]\r\n')
    (call,) = load(str(path))
    dialogue = Dialogue(call)
    assert dialogue.answer("elicitation/create", {}) == {"action": "decline"}
    assert dialogue.answer("sampling/createMessage", {})["content"] == {"type": "text", "text": "text"}
    assert (dialogue.answer("elicitation/create", {}), dialogue.unanswered) == (None, "elicitation")
    assert Call(resource="a://b?key=hush").label == "resource"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"tool": "a"},\n]', "line "),
        ('{"tool": "a"}\n{"tool": "b"}', "one JSON list"),
        ('[{"tool": "a", "args": {}}]', "unknown field `args`"),
        ('[{"tool": "a", "prompt": "b"}]', "exactly one"),
        ('[{"prompt": "a", "arguments": {"n": 1}}]', "must be strings"),
        ('[{"tool": "a", "answers": [{"content": {"sure": true}}]}]', "action"),
        ("[]", "lists no call"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_mistake_in_the_calls_file_is_named(tmp_path, text, message):
    (tmp_path / "calls.json").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load(str(tmp_path / "calls.json"))
