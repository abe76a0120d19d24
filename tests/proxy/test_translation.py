"""What crosses unchanged, and the few fields that differ between the eras."""

import asyncio
import json

import pytest
from mcp_types.methods import validate_server_result

from adapters.messages import MAX_BYTES
from adapters.revisions import LEGACY, LOG_LEVEL, MODERN, SERVER_INFO
from bridge.protocol import errors
from tests.support.clients import EVERYTHING, TASKS, text_result

STAMP = {"resultType": "complete", "_meta": {SERVER_INFO: {"name": "puppet", "version": "1"}}}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


@pytest.mark.parametrize("revision", LEGACY)
async def test_discovery_describes_the_server(stage, front, puppet, revision):
    apps = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html"]}}
    puppet.hello |= {
        "protocolVersion": revision,
        "instructions": "Be brief.",
        "capabilities": {
            "tools": {"listChanged": True},
            "tasks": {"list": {}},
            "prompts": None,
            "extensions": apps,
        },
    }
    client = await stage.bridge(front, *puppet.target)
    client = client.but(capabilities={"sampling": {}, "extensions": {**apps, **TASKS["extensions"]}})
    result = (await client.request("server/discover")).result
    assert result.pop("_meta")[SERVER_INFO] == {"name": "puppet", "version": "1"}
    assert result == {
        "resultType": "complete",
        "supportedVersions": ["2026-07-28"],
        "instructions": "Be brief.",
        "capabilities": {"tools": {"listChanged": True}, "logging": {}, "extensions": apps},
        **UNCACHED,
    }
    first = puppet.sessions[0].seen[0]
    assert first["method"] == "initialize"
    assert first["params"]["capabilities"] == {"sampling": {}, "extensions": apps}
    assert first["params"]["clientInfo"]["name"] == "tests"
    undeclared = await client.request("prompts/list")
    assert undeclared.error["code"] == -32601


async def test_pages_and_cursors_pass(stage, puppet):
    def page(key):
        pages = {None: ("a", "c 1"), "c 1": ("b", "c=2"), "c=2": ("c", None)}

        def serve(params):
            name, following = pages[params.get("cursor")]
            return {key: [{"name": name}], **({"nextCursor": following} if following else {})}

        return serve

    puppet.routine |= {method: page(key) for method, key in LISTS.items()}
    client = await stage.serve(*puppet.target)
    for method, key in LISTS.items():
        names, cursor = [], {}
        while cursor is not None:
            result = (await client.request(method, **cursor)).result
            assert (STAMP | UNCACHED).items() <= result.items()
            names += [item["name"] for item in result[key]]
            cursor = {"cursor": result["nextCursor"]} if "nextCursor" in result else None
        assert names == ["a", "b", "c"]


async def test_schemas_pass_unjudged_and_in_order(stage, puppet):
    schema = {"type": "object", "z": 1, "$defs": {"n": {"$ref": "#/$defs/n"}}, "a": {"$ref": "#/nowhere"}}
    tool = {
        "name": "t",
        "inputSchema": schema,
        "outputSchema": {"type": 5},
        "_meta": {"ui": {"resourceUri": "ui://t"}},
        "annotations": {"readOnlyHint": True, "invented": 1},
        "invented": {"invented": [None]},
    }
    puppet.tools = [{**tool, "execution": {"taskSupport": "forbidden"}}]
    client = await stage.wrap(*puppet.target)
    assert json.dumps((await client.request("tools/list")).result["tools"]) == json.dumps([tool])
    result = {
        "content": [{"type": "invented", "annotations": {"invented": 1}}],
        "structuredContent": {"a": 1},
    }
    puppet.routine["tools/call"] = result
    assert (await client.call("t", unlisted=1)).result == result | STAMP


async def test_payloads_cross_byte_for_byte(stage, front, transport):
    puppet = await stage.puppet(transport)
    client = await stage.bridge(front, *puppet.target)
    odd = b'{"big":9007199254740993,"huge":%b,"far":1e400,"long":0.10000000000000000001,' % (b"7" * 5000)
    odd += '"half":"cut \\ud83d","low":"\\ude00\\\\ud83d","text":"世界 😀 \u2028"}'.encode()
    passing = {"traceparent": "00-1-2-01", "com.example/key": [1]}
    message = client.envelope(
        "tools/call", name="t", arguments="ODD", invented=1, meta={**passing, LOG_LEVEL: "info"}
    )
    call = client.send(message, body=json.dumps(message).encode().replace(b'"ODD"', odd))
    session, request = await puppet.called()
    assert odd in session.raw[-1]
    assert request["params"].keys() == {"name", "arguments", "invented", "_meta"}
    assert request["params"]["_meta"] == passing
    result = b'{"content":[],"structuredContent":%b,"new":2,"_meta":{"tracestate":"a","%b":"forged"}}'
    reply = b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (request["id"], result % (odd, SERVER_INFO.encode()))
    session.write(reply, request["id"], True)
    assert odd in (await call).raw
    assert call.result["new"] == 2
    assert call.result["_meta"] == {"tracestate": "a", **STAMP["_meta"]}


async def test_a_pretty_printed_request_reaches_a_child_on_one_line(stage, puppet):
    puppet.echo()
    client = await stage.serve(*puppet.target)
    message = client.envelope("tools/call", name="echo", arguments={"text": "a\nb"})
    body = json.dumps(message, indent=2).replace("\n", "\r\n").encode()
    assert (await client.send(message, body=body)).text == "a\nb"


async def test_ten_megabytes_cross_each_way(stage, front, transport):
    puppet = await stage.puppet(transport)
    puppet.echo()
    client = await stage.bridge(front, *puppet.target)
    text = '{"é[' * 2_500_000
    assert (await client.call("echo", text=text)).text == text


async def test_an_unusable_reply_fails_its_own_call(stage, transport):
    puppet = await stage.puppet(transport)
    client = await stage.wrap(*puppet.target)
    await client.request("server/discover")
    session = await puppet.session()
    for value, naming in [
        (b"NaN", "JSON"),
        (b"[" * 10**5 + b"]" * 10**5, "nested"),
        (b'"%b"' % (b"x" * MAX_BYTES), "64 MiB"),
    ]:
        call = client.call("t")
        id = (await session.receive("tools/call"))["id"]
        session.write(b'{"result":{"content":%b},"jsonrpc":"2.0","id":%d}' % (value, id), id, True)
        assert naming in (await call).error["message"]


async def test_errors_keep_their_shape(stage, puppet):
    client = await stage.serve(*puppet.target)
    await client.request("server/discover")
    session = await puppet.session()

    async def outcome(method, error, **params):
        exchange = client.request(method, **params)
        session.send(id=(await session.receive(method))["id"], error=error)
        return (await exchange).status, exchange.error

    own = {"code": 1234, "message": "mine", "data": {"a": [1]}, "extra": True}
    assert await outcome("tools/call", own, name="t") == (200, own)
    for code, text in [(-32002, "gone"), (0, "Unknown resource: a://b")]:
        expected = {"code": -32602, "message": text, "data": {"uri": "a://b"}}
        assert await outcome("resources/read", {"code": code, "message": text}, uri="a://b") == (
            200,
            expected,
        )
    _, error = await outcome("prompts/list", {"code": -32042, "message": "log in"})
    assert error["code"] == -32603

    call = client.call("t")
    session.reply(await session.receive(), {**text_result("bad"), "isError": True})
    assert (await call).result == {**text_result("bad"), "isError": True, **STAMP}


async def test_completion_reads_and_extension_methods(stage, puppet):
    puppet.routine |= {
        "completion/complete": {"completion": {"values": ["x"]}},
        "resources/read": {"contents": []},
        "com.example/do": lambda params: {"did": params["what"]},
    }
    client = await stage.serve("--list-ttl", 60, *puppet.target)
    completed = await client.request(
        "completion/complete", ref={"type": "ref/prompt", "name": "p"}, argument={"name": "a", "value": ""}
    )
    assert completed.result == {"completion": {"values": ["x"]}, **STAMP}
    assert (await client.request("resources/read", uri="a://b")).result == {
        "contents": [],
        **STAMP,
        **UNCACHED,
    }
    assert (await client.request("com.example/do", what="this")).result == {"did": "this", **STAMP}


async def test_every_result_has_the_shape_that_the_official_types_demand(stage, puppet):
    requests = {
        "server/discover": {},
        **{method: {} for method in LISTS},
        "tools/call": {"name": "t"},
        "prompts/get": {"name": "p"},
        "resources/read": {"uri": "a://b"},
        "completion/complete": {
            "ref": {"type": "ref/prompt", "name": "p"},
            "argument": {"name": "a", "value": ""},
        },
    }
    puppet.routine |= {method: {key: []} for method, key in LISTS.items()} | {
        "tools/call": {"content": []},
        "prompts/get": {"messages": []},
        "resources/read": {"contents": []},
        "completion/complete": {"completion": {"values": []}},
    }
    client = await stage.wrap(*puppet.target)
    for method, params in requests.items():
        validate_server_result(method, MODERN, (await client.request(method, **params)).result)

    del puppet.routine["tools/call"]
    asking = client.call("t")
    session, _ = await puppet.called()
    session.elicit("?")
    validate_server_result("tools/call", MODERN, (await asking).result)
    session.crash()
    await client.process.logged("session ended")
    lost = await client.call("t")
    assert lost.result["isError"]
    validate_server_result("tools/call", MODERN, lost.result)


def test_the_bridges_own_error_codes_avoid_the_range_that_sdks_use():
    constants = {name: code for name, code in vars(errors).items() if type(code) is int}
    assert constants.pop("RESOURCE_NOT_FOUND") == -32002  # the bridge only reads this one
    assert [code for code in constants.values() if -32019 <= code <= -32000] == []


async def test_a_hundred_callers_with_one_id_and_one_token_never_mix(stage, puppet):
    client = (await stage.serve(*puppet.target)).but(capabilities={})
    calls = [client.call("t", id=1, meta={"progressToken": 1}, text=str(number)) for number in range(100)]
    session = await puppet.session()
    requests = [await session.receive("tools/call") for _ in calls]
    assert len({request["id"] for request in requests}) == 100
    for request in reversed(requests):
        text, token = request["params"]["arguments"]["text"], request["params"]["_meta"]["progressToken"]
        session.notify("progress", progressToken=token, progress=1, message=text)
        session.reply(request, text)
        session.notify("progress", progressToken=token, progress=2)
    for number, call in enumerate(await asyncio.gather(*calls)):
        assert (call.reply["id"], call.text) == (1, str(number))
        assert (await call.note())["params"] == {"progressToken": 1, "progress": 1, "message": str(number)}
        assert call.notes.empty()


async def test_ids_come_back_with_their_type(stage, front, puppet):
    puppet.echo()
    client = await stage.bridge(front, *puppet.target)
    ids = [0, "0", "", -1, 2**70, "x" * 1000]
    assert [(await call).reply["id"] for call in [client.call("echo", id=id) for id in ids]] == ids


async def test_logs_go_only_to_a_request_that_set_a_level(stage, front, puppet):
    puppet.hello["capabilities"]["logging"] = {}
    puppet.routine["logging/setLevel"] = {}
    client = await stage.bridge(front, *puppet.target)
    await client.request("server/discover")
    session = await puppet.session()
    for meta, expected in [
        ({}, []),
        ({LOG_LEVEL: "warning"}, ["error"]),
        ({LOG_LEVEL: "debug"}, ["info", "error"]),
    ]:
        call = client.call("t", meta=meta)
        request = await session.receive("tools/call")
        for level in ("info", "error"):
            session.notify("message", level=level, data="text")
        session.reply(request, "ok")
        await call
        assert [call.notes.get_nowait()["params"]["level"] for _ in range(call.notes.qsize())] == expected
    levels = [each["params"]["level"] for each in session.seen if each.get("method") == "logging/setLevel"]
    assert levels == ["warning", "debug"]

    calls = [client.but(capabilities={}).call("t", meta={LOG_LEVEL: "debug"}) for _ in range(2)]
    requests = [await session.receive("tools/call") for _ in calls]
    session.notify("message", level="info", data="whose?")
    await client.process.logged("server log", data='"whose?"')
    for request in requests:
        session.reply(request, "ok")
    assert all(call.notes.empty() for call in await asyncio.gather(*calls))


async def test_lists_are_cached_for_each_key_until_they_change(stage, puppet):
    client = await stage.serve("--list-ttl", 60, *puppet.target)
    for _ in range(3):
        result = (await client.request("tools/list")).result
    assert (result["ttlMs"], result["cacheScope"], result["tools"]) == (60_000, "private", [])
    session = await puppet.session()
    assert session.count("tools/list") == 1
    puppet.tools = [{"name": "new"}]
    assert (await client.but("other").request("tools/list")).result["tools"] == puppet.tools
    session.notify("tools/list_changed")
    await session.sync()
    assert (await client.request("tools/list")).result["tools"] == puppet.tools


async def test_a_public_catalogue_starts_one_process_and_shows_nobodys_state(stage, puppet):
    puppet.echo()
    client = await stage.serve("--list-ttl", 60, "--list-scope", "public", *puppet.target)
    lists = [
        client.but(f"user {n}").request(method)
        for n in range(400)
        for method in ("server/discover", "tools/list")
    ]
    assert {(await each).result["cacheScope"] for each in lists} == {"public"}
    assert len(puppet.sessions) == 1

    await client.but("user 1").call("echo")
    puppet.tools = [{"name": "unlocked by the call"}]
    own = (await client.but("user 1").request("tools/list")).result
    assert (own["tools"], own["cacheScope"]) == (puppet.tools, "private")
    assert (await client.but("user 2").request("tools/list")).result["tools"] == []
    await client.but("user 2", capabilities={**EVERYTHING, "roots": {}, "other": {}}).request("tools/list")
    assert len(puppet.sessions) == 3
