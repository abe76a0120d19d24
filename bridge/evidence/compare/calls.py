"""The calls file: what to replay, and how to answer the questions that come up."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from bridge.audit.output.wording import printable
from bridge.evidence.client import Json
from bridge.protocol.questions import ELICITATION, SAMPLING
from bridge.settings import SettingsError, read_text

_EXAMPLE = '[{"tool": "add", "arguments": {"a": 1}}]'


class Reaction(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What the user does with an elicitation, or what the model says when text is not enough."""

    action: Literal["accept", "decline", "cancel"] | None = None
    content: Json | list[Json] | None = None
    stop_reason: str | None = msgspec.field(default=None, name="stopReason")

    def __post_init__(self) -> None:
        if not self.action and not self.content:
            raise ValueError("An answer needs an `action`, or the model's `content`")
        blocks = self.content if isinstance(self.content, list) else [self.content or {}]
        if not self.action and not all("type" in block for block in blocks):
            raise ValueError('An answer to a form needs `"action": "accept"` beside its `content`')


class Call(Struct, forbid_unknown_fields=True):
    tool: str | None = None
    prompt: str | None = None
    resource: str | None = None
    arguments: Json = {}
    answers: list[str | Reaction] = []

    def __post_init__(self) -> None:
        if sum(map(bool, (self.tool, self.prompt, self.resource))) != 1:
            raise ValueError("A call needs exactly one of `tool`, `prompt` and `resource`")
        if self.resource and self.arguments:
            raise ValueError("A resource takes no `arguments`")
        if self.prompt and not all(isinstance(value, str) for value in self.arguments.values()):
            raise ValueError("A prompt's `arguments` must be strings")

    @property
    def label(self) -> str:
        """A URI is an argument, and may hold a key."""
        return self.tool or self.prompt or "resource"

    @property
    def request(self) -> tuple[str, Json]:
        if self.resource:
            return "resources/read", {"uri": self.resource}
        return "tools/call" if self.tool else "prompts/get", {"name": self.label, "arguments": self.arguments}


class Dialogue:
    """One run of a call. Each kind of question takes its own answers in order, as kinds may change places."""

    def __init__(self, call: Call) -> None:
        self.questions: dict[str, list[Json]] = {}
        self.unanswered: str | None = None
        self._answers: dict[str, list[Json]] = {ELICITATION: [], SAMPLING: []}
        for answer in call.answers:
            if isinstance(answer, str):
                answer = Reaction(content={"type": "text", "text": answer}, stop_reason="endTurn")
            given: dict[str, Any] = msgspec.to_builtins(answer)
            if answer.action:
                self._answers[ELICITATION].append(given)
            else:
                self._answers[SAMPLING].append({"role": "assistant", "model": "scripted", **given})

    def answer(self, method: str, params: Json) -> Json | None:
        kind = method.partition("/")[0]
        self.questions.setdefault(kind, []).append(params)
        if left := self._answers.get(method):
            return left.pop(0)
        self.unanswered = kind
        return None


def load(path: str) -> list[Call]:
    text = read_text(path)
    try:
        json.loads(text)  # for its errors, which name the line
        calls = msgspec.json.decode(text, type=list[Call])
    except RecursionError:
        raise SettingsError(f"{path} is nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as invalid:
        fault = printable(str(invalid))
        raise SettingsError(f"{path}: {fault}. Write one JSON list of calls, such as {_EXAMPLE}") from None
    if not calls:
        raise SettingsError(f"{path} lists no call")
    return calls
