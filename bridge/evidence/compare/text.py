"""A verdict as a diff for people."""

import difflib
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import UNSET

from bridge.audit.output.wording import count, listing
from bridge.evidence.compare import Difference, Verdict
from bridge.evidence.terminal import inventory

WIDTH = 200
LEAD = 40
LINES_SHOWN = 40
# Matching lines takes quadratic time.
LINES_MATCHED = 500


def _shown(value: Any) -> str:
    return "" if value is UNSET else json.dumps(value, ensure_ascii=False)


def _cut(text: str, start: int = 0) -> str:
    return "..." * bool(start) + text[start : start + WIDTH] + "..." * (len(text) > start + WIDTH)


def _alike(old: Sequence[str], new: Sequence[str]) -> int:
    """The length of their common beginning."""
    unlike = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(unlike, min(len(old), len(new)))


def _by_line(old: list[str], new: list[str]) -> Iterator[str]:
    alike = _alike(old, new)
    window = slice(max(alike - 1, 0), alike + LINES_MATCHED)
    lines = islice(difflib.unified_diff(old[window], new[window], n=1), 3, None)
    for line in islice(lines, LINES_SHOWN):
        yield "  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}"
    if next(lines, None):
        yield "  ..."


def _change(difference: Difference) -> Iterator[str]:
    old, new = difference.old, difference.new
    if isinstance(old, str) and isinstance(new, str) and "\n" in old and "\n" in new:
        lines = list(_by_line(old.split("\n"), new.split("\n")))
        if lines and max(map(len, lines)) <= WIDTH:
            yield from lines
            return
    old, new = _shown(old), _shown(new)
    start = max(_alike(old, new) - LEAD, 0) if max(len(old), len(new)) > WIDTH else 0
    yield f"- {_cut(old, start) or '(absent)'}"
    yield f"+ {_cut(new, start) or '(absent)'}"


def describe(verdict: Verdict) -> Iterator[str]:
    for difference in verdict.differences:
        yield difference.path
        yield from (f"  {line}" for line in _change(difference))
        yield ""
    for path, reason in verdict.unfinished.items():
        yield f"{path} finished on neither server: {reason}"
    if verdict.failed_on_both:
        yield f"Failed on both servers: {listing(verdict.failed_on_both)}"
    eras = f"OLD spoke {verdict.old_version}, NEW {verdict.new_version}"
    yield f"Compared {inventory(verdict.compared) or 'empty lists'}. {eras}."
    if verdict.differences:
        yield f"{count(len(verdict.differences), 'difference')} (- OLD, + NEW)."
    elif verdict.unfinished:
        yield "No verdict."
    else:
        yield "They match." + ("" if verdict.compared["calls"] else " To compare behaviour too, add --calls.")
