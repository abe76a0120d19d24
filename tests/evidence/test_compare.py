import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.clients import accept, text_result
from tests.support.programs import BRIDGE, old_python, published, sdk_server

SERVERS = Path(__file__).parent / "servers"
SHOPPING = json.loads(Path(__file__).with_name("calls.json").read_text())


@pytest.fixture
def compare(cli, tmp_path):
    def run(old, new, calls=None, *options, **how):
        lines = [side if isinstance(side, str) else shlex.join(map(str, side)) for side in (old, new)]
        (tmp_path / "calls.json").write_text(json.dumps(calls))
        return cli(
            "compare", *lines, *(["--calls", tmp_path / "calls.json"] if calls else []), *options, **how
        )

    return run


@pytest.fixture
async def shops(cli, tmp_path):
    ported = Path(shutil.copy(SERVERS / "shop.py", tmp_path))
    assert (await cli("audit", "--fix", ported)).status == 0
    return [old_python(), SERVERS / "shop.py"], [sys.executable, ported]


async def puppets(stage, call):
    pair = [await stage.puppet("streamable-http") for _ in range(2)]
    for puppet in pair:
        puppet.hello["capabilities"] = {"tools": {}}
        if call:
            puppet.routine["tools/call"] = call
    return pair


@pytest.mark.parametrize(("options", "revision"), [([], "2026-07-28"), (["--as-old-client"], "2025-11-25")])
async def test_a_ported_server_matches(compare, shops, options, revision):
    run = await compare(*shops, SHOPPING, "--root", SERVERS, "--format", "json", *options)
    assert run.json == {
        "match": True,
        "oldVersion": "2025-11-25",
        "newVersion": revision,
        "compared": {"tools": 4, "prompts": 1, "resources": 1, "resourceTemplates": 0, "calls": 8},
        "differences": [],
        "unfinished": {},
        "failedOnBoth": ["calls.8:resource"],
    }
    assert run.status == 0


async def test_changes_in_a_migration_are_shown(compare, shops):
    ported = shops[1][1]
    source = ported.read_text()
    for edit in ("fruit costs", "fruit is worth"), ("Buy {", "Order {"), ("* default", "+ default"):
        source = source.replace(*edit)
    ported.write_text(source.replace("def greet", "def welcome"))
    run = await compare(*shops, SHOPPING[:2])
    assert run.status == 1
    for change in (
        'tools.price.description\n  - "What a fruit costs."\n  + "What a fruit is worth."\n',
        "calls.1:price.result.structuredContent.result\n  - 3\n  + 4\n",
        'calls.2:buy.elicitation.0.message\n  - "Buy fig?"\n  + "Order fig?"\n',
        "prompts.welcome\n  - (absent)\n",
    ):
        assert change in run.out
    assert run.out.endswith("6 differences (- OLD, + NEW).\n")


@pytest.mark.parametrize("transport", ["stdio", "streamable-http"])
async def test_fresh_shows_hidden_state(stage, compare, transport):
    server = sdk_server("ts-1.32.3", transport)
    if transport != "stdio":
        server = f"{(await stage.http_server(server)).base}/mcp"
    calls = [{"tool": "remember", "arguments": {"value": "kept"}}, {"tool": "recall"}]
    run = await compare(server, server, calls, "--fresh", "--format", "json", "--as-old-client")
    assert run.json["differences"] == [
        {"path": "calls.2:recall.result.content.0.text", "old": "kept", "new": "nothing"}
    ]


async def test_a_tool_that_must_run_as_a_task_is_waited_for(stage, compare):
    old, new = await puppets(stage, text_result("done"))
    old.hello["capabilities"]["tasks"] = {"requests": {"tools": {"call": {}}}}
    old.tools, new.tools = [{"name": "dig", "execution": {"taskSupport": "required"}}], [{"name": "dig"}]
    old.routine |= {"tools/call": {"task": {"taskId": "1"}}, "tasks/result": text_result("done")}
    run = await compare(*old.target, *new.target, [{"tool": "dig"}])
    assert run.status == 0, run.out


async def test_a_bridged_server_matches_itself(compare):
    server = published("everything", "stdio")
    calls = [
        {"tool": "trigger-sampling-request", "arguments": {"prompt": "hi"}, "answers": ["hello"]},
        {"tool": "trigger-elicitation-request", "answers": [accept("Ada")]},
    ]
    run = await compare(server, [*BRIDGE, "wrap", "--", *server], calls)
    assert (run.status, "Failed" in run.out) == (0, False), run.out


async def test_arguments_are_mirrored_in_headers(stage, compare):
    server = await stage.http_server([sys.executable, SERVERS / "migrated.py"])
    url = f"{server.base}/mcp"
    run = await compare(url, url, [{"tool": "locate", "arguments": {"region": "Zürich"}}], "--format", "json")
    assert (run.json["match"], run.json["newVersion"], run.json["failedOnBoth"]) == (True, "2026-07-28", [])


async def test_a_question_without_an_answer_is_no_match(compare):
    server = sdk_server("py-1.30.0")
    calls = [{"tool": "ask", "arguments": {"label": "who", "times": 2}, "answers": [accept("Ada")]}]
    run = await compare(server, server, calls, "--as-old-client")
    assert run.status == 2
    assert (
        "calls.1:ask finished on neither server: the calls file has no answer for its elicitation" in run.out
    )


async def test_a_call_that_hangs_differs_and_the_rest_go_on(stage, compare):
    old, new = await puppets(stage, text_result("ok"))
    del new.routine["tools/call"]
    new.routine["prompts/get"] = old.routine["prompts/get"] = {"messages": []}
    calls = [{"tool": "slow"}, {"prompt": "next"}]
    run = await compare(*old.target, *new.target, calls, "--call-timeout", 1, "--format", "json")
    assert [each["path"] for each in run.json["differences"]] == [
        "calls.1:slow.result",
        "calls.1:slow.unfinished",
    ]
    assert [session.count("tools/call") for session in new.sessions] == [1, 0]


async def test_what_neither_server_can_show_is_no_match(stage, compare):
    old, new = await puppets(stage, {"structuredContent": json.loads("[" * 200 + "]" * 200)})
    old.routine["tools/list"] = new.routine["tools/list"] = {}
    run = await compare(*old.target, *new.target, [{"tool": "deep"}], "--format", "json")
    assert (run.status, list(run.json["unfinished"])) == (2, ["tools", "calls.1:deep"])


async def test_ignore_and_mask(stage, compare):
    old, new = await puppets(stage, text_result("at 10:15 \x1b[2J"))
    new.routine["tools/call"] = text_result("at 10:16 \x1b[2J")
    old.tools, new.tools = ([{"name": "clock", "description": text}] for text in ("one", "two"))
    sides = *old.target, *new.target, [{"tool": "clock"}]
    run = await compare(*sides, "--ignore", "tools.*.description")
    assert run.out.endswith("1 difference (- OLD, + NEW).\n") and "\x1b" not in run.out
    run = await compare(*sides, "--ignore", "tools.*.description", "--mask", r"\d+:\d+")
    assert run.status == 0


async def test_a_credential_goes_to_the_url_and_not_to_the_process(stage, compare, puppet):
    remote, _ = await puppets(stage, None)
    puppet.hello = remote.hello
    options = "--header", "X-Key: ${KEY}", "--as-old-client"
    run = await compare(*remote.target, ["MODE=new", *puppet.command], None, *options, env={"KEY": "hush"})
    assert run.status == 0
    assert remote.sessions[0].about["x-key"] == "hush"
    environment = puppet.sessions[0].about["env"]
    assert (environment["MODE"], environment.get("KEY")) == ("new", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-program --key hush", "x"], "OLD: cannot start no-such-program"),
        (["x", "python 'hush"], "NEW is not a command line"),
        (["x", ""], "NEW names no command"),
        (["x", "y", "--fresh"], "--fresh needs --calls"),
        (["x", "y", "--mask", "("], "not a regular expression"),
    ],
)
async def test_mistakes_are_not_differences(cli, arguments, message):
    run = await cli("compare", *arguments)
    assert run.status == 2 and message in run.err and "hush" not in run.err
