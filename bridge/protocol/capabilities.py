"""What a client can do, and what a server is said to do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from adapters.connection import Hello

TASKS = "io.modelcontextprotocol/tasks"
QUESTION_KINDS = frozenset({"elicitation.form", "elicitation.url", "sampling", "sampling.tools", "roots"})
Tree = dict[str, Any]


def _merged(one: Tree, other: Tree) -> Tree:
    both = {key for key in one.keys() & other.keys() if type(one[key]) is type(other[key]) is dict}
    return {**other, **one, **{key: _merged(one[key], other[key]) for key in both}}


def _kinds(declared: Tree) -> Iterator[str]:
    for name, parts in declared.items():
        if not isinstance(parts, dict):
            continue
        if name == "extensions":
            yield from parts
        elif name == "elicitation":
            yield from (f"elicitation.{mode}" for mode in parts.keys() & {"form", "url"} or {"form"})
        else:
            yield name
            if name != "roots":
                yield from (f"{name}.{part}" for part in parts)


@dataclass(frozen=True)
class Capabilities:
    """A client's declaration, and the same as flat names such as `sampling.tools`."""

    declared: Tree = field(compare=False)
    kinds: frozenset[str]

    @cached_property
    def answerable(self) -> frozenset[str]:
        return self.kinds & QUESTION_KINDS

    @classmethod
    def of(cls, declared: Tree) -> "Capabilities":
        return cls(declared, frozenset(_kinds(declared)))

    @classmethod
    def named(cls, kinds: Iterable[str]) -> "Capabilities":
        declared: Tree = {}
        for kind in kinds:
            name, _, part = ("extensions", "", kind) if "/" in kind else kind.partition(".")
            declared = _merged(declared, {name: {part: {}} if part else {}})
        return cls.of(declared)

    def __or__(self, other: "Capabilities") -> "Capabilities":
        union = _merged(self.declared, other.declared)
        if "elicitation.form" in self.kinds | other.kinds and union["elicitation"]:
            union = _merged(union, {"elicitation": {"form": {}}})  # no longer implied by being empty
        return Capabilities.of(union)

    def for_legacy_server(self, *, roots: bool) -> "Capabilities":
        """Tasks are the bridge's own business, and roots may be."""
        declared = {k: v for k, v in self.declared.items() if k not in ("roots", "tasks", "extensions")}
        extensions = self.declared.get("extensions")
        if isinstance(extensions, dict) and extensions.keys() - {TASKS}:
            declared["extensions"] = {name: value for name, value in extensions.items() if name != TASKS}
        return Capabilities.of({**declared, "roots": {"listChanged": True}} if roots else declared)


NONE = Capabilities.of({})


def runs_tasks(hello: Hello) -> bool:
    return hello.offers("tasks", "requests", "tools", "call")


def advertised(hello: Hello) -> Tree:
    """A legacy server's capabilities as they work through the bridge."""
    offered = {name: value for name, value in hello.capabilities.items() if isinstance(value, dict)}
    offered.pop("tasks", None)
    # Python servers log without declaring it.
    return _merged(offered, {"logging": {}, **({"extensions": {TASKS: {}}} if runs_tasks(hello) else {})})
