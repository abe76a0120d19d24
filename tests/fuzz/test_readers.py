"""The code that reads bytes raises only its own errors, and changes nothing that it accepts."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from adapters import messages
from adapters.lines import Lines
from adapters.messages import BadMessage
from adapters.revisions import from_header, routing_headers, to_header
from bridge.protocol import requests
from bridge.protocol.errors import RpcError, reply_to
from bridge.protocol.sealing import Seal, Ticket
from tests.fuzz import samples
from tests.fuzz.damage import damaged, examples, over_the_wire, reference, seeds

from_clients = st.builds(damaged, st.sampled_from(samples.FROM_CLIENTS), seeds)
from_servers = st.builds(damaged, st.sampled_from(samples.FROM_SERVERS), seeds)
batches = st.lists(from_servers, max_size=3).map(lambda items: b"[%b]" % b",".join(items))
header_values = st.text(st.characters(max_codepoint=255), max_size=12)


def payloads(data):
    members = reference(data.decode("utf-8-sig", "replace"))
    return {key: members.get(key) for key in ("method", "params", "result", "error")}


def parsed(data, headers=None):
    return requests.parse(messages.decode(data), requests.Caller(), None, headers)


@examples(500)
@given(from_clients | st.binary())
def test_a_clients_message_is_refused_or_crosses_unchanged(data):
    try:
        message = messages.decode(data)
    except BadMessage as bad:
        assert "error" in reference(over_the_wire(messages.error(bad.id, bad.code, str(bad))))
    else:
        assert payloads(over_the_wire(message)) == payloads(data)


@examples(500)
@given(from_servers | batches | st.binary())
def test_a_servers_message_is_refused_or_crosses_unchanged(data):
    with suppress(BadMessage):
        lines = [over_the_wire(message) for message in messages.decode_leniently(data)]
        with suppress(RecursionError):  # of the reference
            if data.startswith(b"["):
                assert len(lines) == len(reference(data.decode(errors="replace")))
            else:
                assert [payloads(line) for line in lines] == [payloads(data)]


@examples(200)
@given(st.lists(st.binary(max_size=12) | st.just(b"\n")), st.integers(1, 20))
def test_lines_are_the_same_however_the_bytes_arrive(chunks, limit):
    lines = Lines(limit)
    found = [line for chunk in [*chunks, b"\n"] for line in lines.feed(chunk)]
    wanted = [line for line in b"".join(chunks).split(b"\n") if line.strip() or len(line) > limit]
    assert [None if isinstance(line, BadMessage) else line for line in found] == [
        None if len(line) > limit else line for line in wanted
    ]


@examples(500)
@given(from_clients, st.dictionaries(st.sampled_from(["mcp-name", "mcp-method"]), header_values, max_size=1))
def test_a_request_is_refused_or_agrees_with_its_headers(data, altered):
    try:
        headers = routing_headers(messages.decode(data))
        request = parsed(data, headers | altered)
    except BadMessage:
        return
    except RpcError as refusal:
        assert "error" in reference(over_the_wire(reply_to(1, refusal)))
    else:
        for name in altered.keys() & headers.keys():
            assert from_header(altered[name]) == from_header(headers[name])
        sent = reference(over_the_wire(messages.request(1, request.method, request.legacy_params())))[
            "params"
        ]
        assert sent.get("arguments") == payloads(data)["params"].get("arguments")


@examples(100)
@given(st.text())
def test_any_name_survives_a_header(name):
    header = to_header(name)
    assert header.isascii()
    assert header.isprintable()
    assert from_header(header) == name


@examples(300)
@given(from_clients, st.integers(0, 100), st.text(max_size=2))
def test_a_state_opens_only_as_it_was_sealed(data, at, edit):
    try:
        request = parsed(data)
    except (BadMessage, RpcError):
        return
    seal, ticket = Seal(), Ticket(7, 2)
    request.state = state = seal.seal(ticket, request, expires=10)
    assert seal.open(request, now=0) == ticket
    request.state = state[:at] + edit + state[at + 1 :]
    with suppress(RpcError):
        seal.open(request, now=0)
        assert request.state == state
