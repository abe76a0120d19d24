"""Whatever a server says of itself, its tools or an error can be put into the new era's form."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from adapters import messages
from adapters.connection import Hello
from adapters.messages import BadMessage
from adapters.revisions import LEGACY, to_header
from bridge.protocol import headers, results, tools
from bridge.protocol.errors import HEADER_MISMATCH, RpcError, reply_to
from tests.fuzz import samples
from tests.fuzz.damage import NUMBERS, ODD_VALUES, damaged, examples, over_the_wire, seeds


def results_like(result):
    def read(seed):
        with suppress(BadMessage):
            return messages.decode_leniently(damaged(samples.message(id=1, result=result), seed))[0].result

    return seeds.map(read).filter(bool)


def as_sent(result):
    return messages.decode_leniently(over_the_wire(reply_to(1, result)))[0].result


@examples(300)
@given(results_like(samples.hello()))
def test_any_hello_gives_a_discovery(result):
    hello = Hello.of(LEGACY[-1], result)
    discovered = as_sent(results.Stamp(hello)(results.discovery(hello)))
    assert {"supportedVersions", "capabilities", "resultType"} <= discovered.keys()


@examples(500)
@given(results_like({"tools": samples.TOOLS[1:]}))
def test_any_list_keeps_its_tools(result):
    listed = tools.listed(result)
    for tool in listed:
        assert all(name.startswith("Mcp-Param-") for name, _ in tools.Traits.of(tool).mirrored)
    passed = tools.ToolFilter((), ("hidden",)).apply(tools.without_execution(result))
    assert [*map(tools.name_of, tools.listed(as_sent(passed)))] == [*map(tools.name_of, listed)]


@examples(300)
@given(st.sampled_from(ODD_VALUES), st.sampled_from([*map(bytes.decode, NUMBERS), "NaN", "sNaN"]) | st.text())
def test_a_mirrored_argument_passes_or_is_a_mismatch(value, header):
    body = samples.message(id=1, method="tools/call", params={"arguments": {"region": value}})
    with suppress(BadMessage):
        arguments = messages.decode(damaged(body, 0)).params["arguments"]
        try:
            given = {"mcp-param-region": to_header(header)}
            headers.require_mirrored(given, (("Mcp-Param-Region", ("region",)),), arguments)
        except RpcError as refusal:
            assert refusal.code == HEADER_MISMATCH
