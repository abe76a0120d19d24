"""Is the migrated server the same to its users?"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from msgspec import UNSET, Struct

from bridge.evidence.client import Json
from bridge.evidence.compare.normal import forget_renumbering
from bridge.evidence.compare.replay import Recording

MASK = "<masked>"


class Difference(Struct):
    path: str
    old: Any = UNSET
    new: Any = UNSET


class Verdict(Struct, rename="camel"):
    match: bool
    old_version: str
    new_version: str
    compared: dict[str, int]
    differences: list[Difference]
    # A list or call that neither server finished shows nothing, so it is no match. The values say why.
    unfinished: dict[str, str]
    # These do match, though perhaps only in a misspelt name.
    failed_on_both: list[str]


@dataclass
class Differ:
    """`ignored` are patterns of paths, and `masks` match text that may change from run to run."""

    ignored: Sequence[str] = ()
    masks: Sequence[re.Pattern[str]] = ()

    def ignores(self, path: str) -> bool:
        return any(path == pattern or fnmatchcase(path, pattern) for pattern in self.ignored)

    def between(self, old: Any, new: Any, path: str = "") -> Iterator[Difference]:
        if self.ignores(path):
            return
        if isinstance(old, list) and isinstance(new, list):
            old, new = dict(enumerate(old)), dict(enumerate(new))
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old | new:
                yield from self.between(old.get(key, UNSET), new.get(key, UNSET), f"{path}.{key}".lstrip("."))
            return
        if isinstance(old, str) and isinstance(new, str):
            for mask in self.masks:
                old, new = mask.sub(MASK, old), mask.sub(MASK, new)
        if old != new or isinstance(old, bool) != isinstance(new, bool):  # to Python, true is 1
            yield Difference(path, old, new)


def _failed(outcome: Json) -> bool:
    return "error" in outcome or outcome.get("result", {}).get("isError") is True


def _tree(recording: Recording) -> Json:
    instructions = {"instructions": recording.instructions} if recording.instructions else {}
    return {**instructions, **recording.catalogue, **recording.list_errors, "calls": recording.calls}


def judge(old: Recording, new: Recording, differ: Differ) -> Verdict:
    unfinished = {kind: reason for kind, reason in old.list_errors.items() if kind in new.list_errors}
    failed = []
    for name, before in old.calls.items():
        after, path = new.calls[name], f"calls.{name}"
        if "error" in before and "error" in after:
            forget_renumbering(before["error"], after["error"])
        if "unfinished" in before and "unfinished" in after:
            unfinished[path] = before["unfinished"]
        elif _failed(before) and _failed(after):
            failed.append(path)
    unfinished = {path: reason for path, reason in unfinished.items() if not differ.ignores(path)}
    differences = list(differ.between(_tree(old), _tree(new)))
    compared = {kind: len(listed | new.catalogue[kind]) for kind, listed in old.catalogue.items()}
    compared["calls"] = len(old.calls)
    match = not (differences or unfinished)
    return Verdict(match, old.version, new.version, compared, differences, unfinished, failed)
