"""Server-sent events, with any line ending and cut at any byte."""

import asyncio
from itertools import pairwise
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from adapters.http.bodies import Events
from tests.fuzz.damage import examples

# With the characters that `str.splitlines` takes for line breaks, and an event stream does not.
lines = st.text('a: {"é😀\u2028\x85\x0b\x1c', max_size=8)
endings = st.sampled_from(["\n", "\r\n", "\r"])
cuts = st.sets(st.integers(1, 120))
fragments = st.sampled_from([b"data:", b"id:", b"retry:", b"event:", b"\r", b"\n", b"\n\n", b":", b"9"])


def read(body, cuts):
    edges = [0, *sorted(cut for cut in cuts if cut < len(body)), len(body)]
    chunks = (body[start:end] for start, end in pairwise(edges))

    async def readany():
        return next(chunks, b"")

    async def collect():
        response = SimpleNamespace(content=SimpleNamespace(readany=readany))
        return [(event.event, event.data, event.id) async for event in Events(response)]

    return asyncio.run(collect())


@examples(200)
@given(st.lists(st.lists(lines, min_size=1, max_size=3), max_size=3), endings, cuts)
def test_data_arrives_as_it_was_sent(events, ending, cuts):
    frames = ["".join(f"data: {line}{ending}" for line in event) + ending for event in events]
    body = f": keep-alive{ending}{ending}".join(frames).encode()
    assert [data for _, data, _ in read(body, cuts)] == ["\n".join(event) for event in events]


@examples(200)
@given(st.lists(fragments | st.binary(max_size=3), max_size=30).map(b"".join), cuts)
def test_events_are_the_same_however_the_bytes_arrive(body, cuts):
    assert read(body, cuts) == read(body, ())
