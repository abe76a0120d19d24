"""Sound messages, damaged. A near miss gets far deeper into the code than random bytes do."""

import json
import os
import random
from contextlib import suppress

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from msgspec import Raw
from msgspec.json import decode, encode

from adapters import messages

NUMBERS = [b"0", b"1", b"2", b"-1", b"-0", b"1.0", b"1.5", b"1e308", b"1e999", b"-1e999", b"1e-999"]
NUMBERS += [b"1e" + b"9" * 30, b"18446744073709551616", b"9" * 400, b"9" * 5000]
STRINGS = [b"", b" ", b"1", rb"\u0000", rb"a\r\nb", rb"\ud83d", rb"\\ud83d", rb"\udc00\ud83d", b"\xff"]
STRINGS += ["é😀\u2028".encode(), b"=?base64?!?=", b"%s {0}", b"x" * 5000]
SHAPES = [b"null", b"true", b"false", b"[]", b"{}", b"[null]", b"[{}]", b'{"":{}}', b'{"a":1,"a":2}']
SHAPES += [rb'{"\ud83d":{}}', b"{ \n}", b'{"a":1e999}', b'{"a":{"b":1e999}}']
SHAPES += [b"[" * depth + b"]" * depth for depth in (120, 990, 5000)]
SHAPES += [b'{"properties":{"a":' * depth + b'{"x-mcp-header":"A"}' + b"}}" * depth for depth in (1, 400)]
ODD_VALUES = [Raw(each) for each in NUMBERS + SHAPES] + [Raw(b'"%b"' % each) for each in STRINGS]
SPLINTERS = [*(bytes([each]) for each in b'"\\{}[],:\r\x00\xff'), b"\xef\xbb\xbf", rb"\u"]

seeds = st.integers(0, 2**32)


def examples(count):
    """The same few on every run. FUZZ=N explores instead, with N times as many new ones."""
    factor = int(os.environ.get("FUZZ", 0))
    return settings(
        max_examples=count * (factor or 1),
        derandomize=not factor,
        phases=[Phase.explicit, Phase.generate, *([Phase.shrink] if factor else [])],  # it can take minutes
        suppress_health_check=[HealthCheck.too_slow],
    )


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _copy(value):
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value


def damaged(message, seed):
    """A message's bytes, with a few values replaced or removed. Seed 0 leaves it sound."""
    chance, message = random.Random(seed), _copy(message)
    for _ in range(chance.choice([1, 1, 1, 2, 3]) if seed else 0):
        holder, key = chance.choice(list(_places(message)) or [({0: 0}, 0)])
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(ODD_VALUES)
    data = encode(message)
    if seed and chance.random() < 0.1:
        at = chance.randrange(len(data))
        return data[:at] + chance.choice(SPLINTERS) + data[at + chance.choice([0, 1, 20, len(data)]) :]
    return data


def over_the_wire(message):
    """The bytes of a message that the bridge sends, which must be one line of JSON."""
    line = messages.encode(message)
    assert b"\n" not in line
    assert b"\r" not in line
    with suppress(RecursionError):
        # msgspec refuses a lone surrogate, and JSON does not.
        decode(line.replace(b"\\ud", b"\\u0"), type=Raw)
    return line


def reference(data):
    """What the standard library reads, with numbers as they are spelt. Raises ValueError."""

    def not_json(constant):
        raise ValueError(constant)

    def spelling(number):
        return ("number", number)

    return json.loads(data, parse_int=spelling, parse_float=spelling, parse_constant=not_json)
