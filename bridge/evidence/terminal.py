"""Text for a terminal. What came from a server or a log must not steer it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from rich.cells import cell_len

NAMES_SHOWN = 8


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def joined(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def as_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2)  # in ASCII, so with no control character


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def inventory(counts: Mapping[str, int]) -> str:
    """From `{"tools": 2, "resourceTemplates": 1}` to `2 tools, 1 resource template`."""
    nouns = {kind: kind.replace("resourceT", "resource t").removesuffix("s") for kind in counts}
    return ", ".join(counted(count, nouns[kind]) for kind, count in counts.items() if count)


def some(names: Sequence[str]) -> str:
    rest = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def table(rows: Iterable[Sequence[str | int]]) -> Iterator[str]:
    """Columns with numbers go to the right. A row's last cell takes the room that it needs."""
    rows = list(rows)
    numeric = {column for row in rows for column, cell in enumerate(row) if isinstance(cell, int)}
    texts = [[f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in texts:
        for column, text in enumerate(row):
            if column in numeric or column < len(row) - 1:
                widths[column] = max(widths.get(column, 0), cell_len(text))
    for row in texts:
        gaps = [" " * (widths.get(column, 0) - cell_len(text)) for column, text in enumerate(row)]
        cells = (gaps[i] + text if i in numeric else text + gaps[i] for i, text in enumerate(row))
        yield "  ".join(cells).rstrip()
