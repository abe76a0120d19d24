"""Text for a terminal. What came from a server or a log must not steer it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from rich.cells import cell_len

from bridge.audit.output.wording import count, printable


def joined(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def as_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2)  # in ASCII, so with no control character


def inventory(counts: Mapping[str, int]) -> str:
    """From `{"tools": 2, "resourceTemplates": 1}` to `2 tools, 1 resource template`."""
    nouns = (kind.replace("Templates", " template").removesuffix("s") for kind in counts)
    return ", ".join(
        count(number, noun) for noun, number in zip(nouns, counts.values(), strict=True) if number
    )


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
