"""Health, metrics, logs, traces and the drain."""

import asyncio
import os
import pty
import subprocess
import time

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.production.operating import at, fetch, metric, refusal_to_start, tokens_file, web_server
from tests.support.clients import accept
from tests.support.processes import alive, eventually
from tests.support.programs import BRIDGE


async def ready(client, path="/readyz"):
    return (await fetch(client, path)).status == 200


async def test_readiness_fails_in_a_crash_loop_and_recovers(stage, puppet):
    client = await stage.serve("--on-lost-state", "continue", *puppet.target)
    for _ in range(3):
        assert await ready(client)
        call = client.call("crash")
        session, _ = await puppet.called()
        session.crash()
        assert "outcome is unknown" in (await call).error["message"]
    await client.process.logged("server ended", status=3, stderr="last words\n")
    assert not await ready(client)
    assert await ready(client, "/healthz")
    puppet.echo()
    assert (await client.call("echo")).text == "ok"
    assert await ready(client)


async def test_a_broken_server_leaves_the_others_ready(stage, puppet, tmp_path):
    config = tmp_path / "bridge.toml"
    config.write_text(f"servers.broken.command = 'no-such-program'\nservers.sound.command = {puppet.command}")
    client = await stage.serve("--config", config)
    for _ in range(3):
        assert "no-such-program" in (await at(client, "/broken/mcp").call("echo")).error["message"]
    readiness = [await ready(client, f"{prefix}/readyz") for prefix in ("/broken", "/sound", "")]
    assert readiness == [False, True, True]
    puppet.echo()
    assert (await at(client, "/sound/mcp").call("echo")).text == "ok"
    assert (await at(client, "/mcp").call("echo")).status == 404


async def test_a_server_that_keeps_crashing_is_restarted_ever_more_slowly(stage, puppet):
    client = await stage.serve("--on-lost-state", "continue", *puppet.target)
    started = time.monotonic()
    for _ in range(5):
        call = client.call("crash")
        session, _ = await puppet.called()
        session.crash()
        await call
    assert time.monotonic() - started > 0.25 + 0.5 + 1


async def test_a_missing_program_or_a_taken_port_is_named(stage, puppet):
    assert "no-such-program" in await refusal_to_start(stage, "--", "no-such-program")
    taken = puppet.command[-1]
    assert f"127.0.0.1:{taken}" in await refusal_to_start(stage, "--port", taken, *puppet.target)


async def test_metrics(stage, puppet):
    client = await stage.serve(*puppet.target)
    assert "mcp_bridge_sessions{" in (await fetch(client, "/metrics")).text
    first = client.call("one")
    session, _ = await puppet.called()
    second = client.call("two")
    await session.receive("tools/call")
    session.elicit("Whose?")
    await asyncio.wait([first.done, second.done], return_when=asyncio.FIRST_COMPLETED)
    for name in ("sessions", "parked_calls", "questions_total", "marked_questions_total"):
        assert await metric(client, name, server="default") == 1
    assert await metric(client, "calls_total", method="tools/call", outcome="input_required") == 1
    assert await metric(client, "call_seconds_count") == await metric(
        client, "call_seconds_bucket", le="600.0"
    )
    assert await metric(client, "call_seconds_sum") > 0

    session.crash()
    await asyncio.gather(first, second)
    assert [await metric(client, name) for name in ("sessions", "lost_sessions_total")] == [0, 1]


async def test_no_caller_can_add_a_label(stage, puppet):
    client = await stage.serve(*puppet.target)
    puppet.echo()
    puppet.routine["chosen/method"] = {}
    chooser = client.but("chosen-token", name="chosen-client")
    await chooser.call("chosen-tool")
    await chooser.request("chosen/method")
    await fetch(chooser, "/chosen-path")
    assert "chosen" not in (await fetch(client, "/metrics")).text
    assert await metric(client, "calls_total", method="other") == 1
    assert await metric(client, "refusals_total", status="404") == 1


async def test_the_admin_port_has_metrics_and_nothing_to_call(stage, puppet, tmp_path):
    client = await stage.serve(
        "--admin-port", 0, "--auth-tokens", tokens_file(tmp_path, "ada"), *puppet.target
    )
    admin = at(client, (await client.process.logged("metrics"))["url"])
    assert [(await fetch(admin, path)).status for path in ("/metrics", "/readyz", "/mcp")] == [200, 200, 404]
    assert (await fetch(client.but("token-of-ada"), "/metrics")).status == 404


async def test_the_log_has_a_line_a_call_and_no_secret(stage, tmp_path):
    server = await stage.puppet("streamable-http")
    (tokens := tmp_path / "tokens").write_text("ada=MARKER-token")
    url = server.target[0].replace("//", "//user:MARKER-password@") + "?key=MARKER-query"
    options = ["--header", "X-Key: ${KEY}", "--forward-header", "X-Own", "--auth-tokens", tokens]
    bridge = await stage.serve("--log-level", "debug", *options, url, env={"KEY": "MARKER-variable"})
    client = bridge.but(headers={"authorization": "Bearer MARKER-token", "x-own": "MARKER-header"})
    asking = client.call("ask", password="MARKER-argument")
    session, call = await server.called()
    session.elicit("MARKER-question", via=call)
    retry = (await asking).answer(accept("MARKER-answer"))
    await session.receive(None)
    session.reply(call, "MARKER-result")
    await retry
    await bridge.but("MARKER-wrong").call("ask")
    await fetch(bridge, "/MARKER-path?MARKER")
    await server.stop()
    await client.request("resources/read", uri="file:///MARKER-uri")
    await bridge.process.logged("request", method="resources/read")
    await bridge.process.stop()

    assert b"MARKER" not in bridge.process.stderr
    assert len(bridge.process.log) == len(bridge.process.stderr.splitlines())
    calls = [entry for entry in bridge.process.log if entry.get("method") == "tools/call"]
    assert [(entry["identity"], entry["name"], entry["outcome"]) for entry in calls] == [
        ("token:ada", "ask", "input_required"),
        ("token:ada", "ask", "complete"),
    ]


def test_the_log_is_readable_on_a_terminal():
    screen, terminal = pty.openpty()
    command = [*BRIDGE, "serve", "--port", "0", "--", *BRIDGE]
    with subprocess.Popen(command, stderr=terminal) as bridge, os.fdopen(screen, "rb") as shown:
        os.close(terminal)
        line = shown.readline()
        bridge.terminate()
        bridge.wait()
    assert b"listening" in line
    assert not line.startswith(b"{")


async def test_a_span_joins_the_callers_trace(stage, puppet):
    exports = []

    async def collect(request):
        exports.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response()

    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": await web_server(stage, collect)}
    client = await stage.serve("--otel", *puppet.target, env=env)
    puppet.echo()
    await client.call("echo", text="MARKER", meta={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    client.process.process.terminate()
    assert await client.process.exited() == 0
    (export,) = exports
    (span,) = export.resource_spans[0].scope_spans[0].spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == (
        "tools/call echo",
        "ab" * 16,
        "cd" * 8,
    )
    assert "MARKER" not in str(export)


async def test_sigterm_lets_calls_and_their_round_trips_finish(stage, puppet):
    client = await stage.serve("--drain-timeout", 60, *puppet.target)
    asking = client.call("ask")
    session, call = await puppet.called()
    async with stage.http.get(at(client, "/sse").wire.url):  # a stream that nothing would end
        client.process.process.terminate()
        await client.process.logged("draining")
        assert not await ready(client)
        refused = await client.call("new")
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        session.elicit("Who?")
        retry = (await asking).answer(accept("Ada"))
        await session.receive(None)
        session.reply(call, "done")
        assert (await retry).text == "done"
        assert await client.process.exited() == 0
    assert not alive(session.about["pid"])


@pytest.mark.parametrize(("timeout", "signals"), [(0.2, 1), (600, 2)])
async def test_the_drain_ends_at_its_timeout_or_a_second_signal(stage, puppet, timeout, signals):
    client = await stage.serve("--drain-timeout", timeout, *puppet.target)
    stuck = client.call("stuck")
    session, _ = await puppet.called()
    for _ in range(signals):
        client.process.process.terminate()
        await client.process.logged("draining")
    assert "shutting down" in (await stuck).error["message"]
    assert await client.process.exited() == 0
    await eventually(session.closed.is_set)


async def test_options_that_are_off_load_nothing(stage, puppet):
    client = await stage.serve(*puppet.target, env={"PYTHONPROFILEIMPORTTIME": "1"})
    puppet.echo()
    await client.call("echo")
    await client.process.logged("request")
    loaded = {line.rpartition("|")[2].strip() for line in client.process.stderr.decode().splitlines()}
    assert "uvicorn" in loaded
    assert not loaded & {"aiohttp", "httpx", "jwt", "opentelemetry", "prometheus_client", "pydantic", "redis"}
