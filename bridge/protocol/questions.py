"""A server's request to its client, as an entry of `inputRequests`, and the shape of its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from adapters.messages import INVALID_PARAMS, Fields, Id, raw, read
from bridge.protocol.errors import RpcError
from bridge.protocol.results import RELATED_TASK

ELICITATION, SAMPLING, ROOTS = "elicitation/create", "sampling/createMessage", "roots/list"
# In a question's `_meta`: the calls that may have asked it.
ASKED_BY = "mcp-bridge/askedByOneOf"
NAMES_SHOWN = 8


class _Elicited(Struct):
    action: Literal["accept", "decline", "cancel"]
    content: Fields | None = None


class _Sampled(Struct):
    role: Literal["user", "assistant"]
    content: Fields | list[Fields]
    model: str


class _Root(Struct):
    uri: str


class _Roots(Struct):
    roots: list[_Root]


_ANSWER_SHAPES: dict[str, type[Struct]] = {ELICITATION: _Elicited, SAMPLING: _Sampled, ROOTS: _Roots}
METHODS = frozenset(_ANSWER_SHAPES)


def kind_of(method: str, params: Fields) -> str:
    """The capability that a client needs in order to answer."""
    if method == ELICITATION:
        return "elicitation.url" if read(params, "mode", str) == "url" else "elicitation.form"
    if method == SAMPLING:
        uses_tools = read(params, "tools", list[Raw]) or read(params, "toolChoice", Fields)
        return "sampling.tools" if uses_tools else "sampling"
    return "roots"


def related_task(params: Fields | None) -> str | None:
    return read(read(read(params, "_meta", Fields), RELATED_TASK, Fields), "taskId", str)


@dataclass(slots=True, eq=False)
class Question:
    """`settle` gets the answer or, as text, the reason why there will be none."""

    method: str
    params: Fields
    settle: Callable[[Fields | str], object]
    id: Id | None = None  # None for the bridge's own
    kind: str = ""
    among: tuple[str, ...] = ()  # the calls that may have asked, when that is in doubt
    shown: bool = False

    def __post_init__(self) -> None:
        self.kind = kind_of(self.method, self.params)

    def input_request(self) -> dict[str, object]:
        params = {k: v for k, v in self.params.items() if k not in ("elicitationId", "task", "_meta")}
        meta = read(self.params, "_meta", Fields) or {}
        meta.pop(RELATED_TASK, None)
        if self.among and self.method != ROOTS:
            meta[ASKED_BY] = raw(self.among)
        if self.among and self.method == ELICITATION:
            names = ", ".join(self.among[:NAMES_SHOWN]) + (", ..." if self.among[NAMES_SHOWN:] else "")
            params["message"] = raw(f"[Asked by one of: {names}] {read(params, 'message', str) or ''}")
        return {"method": self.method, "params": {**params, "_meta": meta} if meta else params}

    def check(self, key: str, answer: Fields) -> None:
        try:
            msgspec.json.decode(raw(answer), type=_ANSWER_SHAPES[self.method])
        except msgspec.DecodeError as invalid:
            raise RpcError(INVALID_PARAMS, f"Invalid params: inputResponses[{key}]: {invalid}") from None
