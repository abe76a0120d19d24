import gzip
import json
import os
from pathlib import Path

import pytest

from bridge.evidence.report import QUIET_AFTER, html, sections, summarise
from bridge.evidence.report.logs import LINE_BYTES
from bridge.evidence.report.tally import MAX_ROWS
from bridge.evidence.terminal import joined
from bridge.settings import SettingsError
from bridge.settings.plan import Plan
from tests.support.clients import accept
from tests.support.processes import eventually
from tests.support.programs import ROOT, sdk_server

# Written by the first release. It must stay readable, so never change it.
SAMPLE = Path(__file__).with_name("usage-v1.jsonl")
LINES = SAMPLE.read_bytes().splitlines(keepends=True)
CALL, QUESTION = json.loads(LINES[1]), json.loads(LINES[3])


@pytest.fixture
def log(tmp_path):
    def write(*lines, name="usage.jsonl"):
        encoded = [each if isinstance(each, bytes) else json.dumps(each).encode() + b"\n" for each in lines]
        (tmp_path / name).write_bytes(b"".join(encoded))
        return str(tmp_path / name)

    return write


def use(name, calls, failed=0, asked=None, perhaps=None, kind="tool"):
    counts = {"calls": calls, "failed": failed, "asked": asked or {}, "mayHaveAsked": perhaps or {}}
    return {"kind": kind, "name": name, **counts, "findings": []}


async def test_a_version_1_log(cli):
    report = (await cli("report", "--format", "json", SAMPLE)).json
    assert (report["records"], report["damagedLines"], report["first"]) == (12, 0, "2027-01-04T09:00:00.000Z")
    old_agent = {"name": "old-agent", "revision": "2025-06-18", "sessions": 1, "requests": 3}
    assert report["servers"]["default"] == {
        "requests": 8,
        "legacyRequests": 3,
        "lostSessions": 1,
        "askedOutsideCalls": {"roots": 1},
        "migrateFirst": [
            use("clear_notes", 1, asked={"elicitation": 1}),
            use("add_note", 3, failed=1, perhaps={"sampling": 1}),
            use("summarise", 1, perhaps={"sampling": 1}),
        ],
        "others": [use("", 1, kind="resource")],
        "findings": [],
        "legacyClients": [{**old_agent, "lastSeen": "2027-01-05T08:01:02.000Z"}],
        "asks": {"clear_notes": True},
    }


async def test_a_probe_is_not_a_legacy_client(stage, cli, tmp_path):
    path = tmp_path / "usage.jsonl"
    client = await stage.serve("--usage-log", path, "--", *sdk_server("ts-1.32.3"))
    assert (await cli("probe", f"{client.wire.base}/mcp")).status == 0
    await eventually(lambda: b"initialize" in path.read_bytes())
    server = (await cli("report", "--format", "json", path)).json["servers"]["default"]
    assert (server["requests"], server["legacyClients"]) == (0, [])


async def test_real_traffic_from_the_log_to_the_report(stage, cli, tmp_path):
    path = tmp_path / "usage.jsonl"
    path.write_bytes(LINES[0][:40])
    client = await stage.serve("--usage-log", path, "--", *sdk_server("ts-1.32.3"))
    asked = await client.call("ask", label="hush-argument")
    assert (await asked.answer(accept("hush-answer"))).text == "hush-answer"
    await client.call("remember", value="hush-state")
    await client.request("resources/read", uri="test://hush-uri")
    for child in client.process.children():
        child.kill()
    await client.process.logged("session ended")
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "old", "version": "1"},
    }
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    assert (await client.send(initialize, {"mcp-protocol-version": None, "mcp-method": None})).result
    await eventually(lambda: b'"initialize"' in path.read_bytes())

    assert b"hush" not in path.read_bytes()
    report = (await cli("report", "--format", "json", path)).json
    server = report["servers"]["default"]
    once = {"elicitation": 1}
    assert server["migrateFirst"] == [use("", 1, asked=once, kind="resource"), use("ask", 1, asked=once)]
    assert (report["damagedLines"], server["lostSessions"], server["others"]) == (1, 1, [use("remember", 1)])
    assert [(each["name"], each["revision"]) for each in server["legacyClients"]] == [("old", "2025-06-18")]


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="this system has no /dev/full")
async def test_a_full_disk_harms_no_call(stage, puppet):
    puppet.echo()
    client = await stage.wrap("--usage-log", "/dev/full", *puppet.target)
    assert (await client.call("echo", text="one")).text == "one"
    await client.process.logged("cannot write the usage log")
    assert (await client.call("echo", text="two")).text == "two"


def test_replicas_logs_are_merged_in_any_order_and_each_once(log):
    one, two = log(*LINES[::2], name="one"), log(gzip.compress(b"".join(LINES[1::2])), name="two.gz")
    merged, whole = summarise([two, one, one]), summarise([str(SAMPLE)])
    assert (merged.servers, merged.first, merged.last) == (whole.servers, whole.first, whole.last)


@pytest.mark.parametrize(
    ("lines", "damaged", "newer"),
    [
        pytest.param(
            [b"\xef\xbb\xbf", *(line[:-1] + b"\r\n\r\n" for line in LINES)], 0, 0, id="saved on Windows"
        ),
        pytest.param([line[:-1] + b"\r" for line in LINES], 0, 0, id="lone carriage returns"),
        pytest.param([*LINES, LINES[0][:50]], 1, 0, id="torn last line"),
        pytest.param([LINES[0][:50], *LINES], 1, 0, id="torn by another writer"),
        pytest.param([b"\0" * 99 + b"\xff\n", b"[" * 9999 + b"\n", *LINES], 2, 0, id="junk"),
        pytest.param([b"x" * (LINE_BYTES + 1) + b"\n", *LINES], 2, 0, id="endless line"),
        pytest.param([{**CALL, "client": 7}, *LINES], 1, 0, id="wrong type"),
        pytest.param([{**CALL, "v": 2}, {**CALL, "event": "new"}, *LINES], 0, 2, id="later release"),
        pytest.param([{**json.loads(line), "more": 1} for line in LINES], 0, 0, id="new field"),
    ],
)
def test_a_bad_line_costs_only_itself(log, lines, damaged, newer):
    report = summarise([log(*lines)])
    assert report.servers == summarise([str(SAMPLE)]).servers
    assert (report.damaged_lines, report.newer_records) == (damaged, newer)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"event":"request","level":"info"}\n' * 2, "is not a usage log"),
        (SAMPLE.read_text().encode("utf-16"), "UTF-8"),
        ({**CALL, "v": 2}, "a later mcp-bridge"),
    ],
    ids=["the bridge's own log", "UTF-16", "version 2"],
)
def test_a_file_without_records_is_refused(log, content, message):
    with pytest.raises(SettingsError, match=message):
        summarise([log(content)])


async def test_an_empty_log_is_fine_and_a_missing_one_is_not(cli, log):
    assert (await cli("report", log())).out == "0 records in 1 log.\n"
    run = await cli("report", "missing.jsonl")
    assert run.status == 2 and "cannot read missing.jsonl" in run.err


def test_made_up_names_take_bounded_room(log):
    report = summarise([log(*({**CALL, "name": f"tool-{n}"} for n in range(MAX_ROWS + 500)))])
    uses = report.servers["default"].others
    assert report.truncated and len(uses) <= MAX_ROWS
    assert sum(each.calls for each in uses) == MAX_ROWS + 500
    assert report.servers["default"].asks == {}


@pytest.mark.parametrize("server", ["default", "my notes"])
def test_the_suggested_settings_are_a_valid_config(log, tmp_path, server):
    odd = 'a.b"\\ \N{ROCKET}'
    records = [{**CALL, "name": name} for name in ("quiet", "in_doubt", "bad\nname")] * QUIET_AFTER
    records += [{**CALL, "name": "unknown", "outcome": "error"}] * QUIET_AFTER
    records += [CALL, {**QUESTION, "names": [odd]}, {**QUESTION, "names": [odd, "in_doubt"]}]
    report = summarise([log(*({**each, "server": server} for each in records))])
    code = sections.sections(server, report.servers[server])[-1].code
    config = tmp_path / "bridge.toml"
    config.write_text(f'[servers."{server}"]\ncommand = "x"\n' + "\n".join(code), "utf-8")
    tools = Plan.of([], str(config), {}).servers[server].tools
    assert {name: tool.asks for name, tool in tools.items()} == {"quiet": False, odd: True}


def test_servers_are_kept_apart(log):
    path = log({**CALL, "server": "one"}, {**CALL, "server": "two"}, {**CALL, "server": "two"})
    assert {name: each.requests for name, each in summarise([path]).servers.items()} == {"one": 1, "two": 2}
    assert list(summarise([path], "two").servers) == ["two"]
    with pytest.raises(SettingsError, match="no record of a server named three"):
        summarise([path], "three")


def test_names_stay_text(log):
    evil = "<img>\x1b[2J\nforged"
    record = {**CALL, **dict.fromkeys(("name", "client", "server", "time", "revision"), evil)}
    report = summarise([log(record)])
    page = html.render(report)
    for text in page, joined(sections.describe(report)):
        assert "\x1b" not in text and "\nforged" not in text and r"\x1b[2J\nforged" in text
    assert "<img" not in page and "<td>&lt;img&gt;" in page


async def test_findings_are_ranked_by_use(cli, log):
    path = log(*[{**CALL, "name": "summarise"}] * QUIET_AFTER, CALL, {**CALL, "name": "unrelated"})
    source = "--source", "examples/old_server.py"
    server = (await cli("report", path, *source, "--format", "json", cwd=ROOT)).json["servers"]["default"]
    ranking = [(each["name"], each["calls"]) for each in server["migrateFirst"]]
    assert ranking == [("summarise", QUIET_AFTER), ("add_note", 1), ("clear_notes", 0)]
    found = {(each["kind"], each["file"]) for each in server["migrateFirst"][0]["findings"]}
    assert found == {("cross-call-state", source[1]), ("server-request", source[1])}
    assert server["others"] == [use("unrelated", 1)]
    assert "sdk" in {each["kind"] for each in server["findings"]}
    assert server["asks"] == {}, "the source shows that summarise can ask"


async def test_the_page_is_the_audits(cli):
    page = (await cli("report", SAMPLE, "--format", "html")).out
    assert page.startswith("<!doctype html>") and "Content-Security-Policy" in page
    assert "<td>old-agent</td>" in page and "clear_notes.asks = true" in page


async def test_a_source_must_be_one_servers(cli, log, tmp_path):
    path = log({**CALL, "server": "one"}, {**CALL, "server": "two"})
    run = await cli("report", path, "--source", ROOT / "examples/old_server.py")
    assert run.status == 2 and "--server" in run.err
    run = await cli("report", path, "--server", "one", "--source", tmp_path)
    assert run.status == 2 and "no Python, TypeScript or JavaScript" in run.err
