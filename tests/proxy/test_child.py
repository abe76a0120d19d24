"""The child process: how it starts, what it may print, and how it ends."""

import asyncio
import json
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from adapters.process.windows import Family
from tests.support.clients import EVERYTHING, Client
from tests.support.processes import alive, eventually
from tests.support.programs import BRIDGE, program

# Says that it is up, then ignores both SIGTERM and the end of its input.
STUBBORN = "import os, signal; signal.signal(15, signal.SIG_IGN); {}; os.write(1, b'up\\n'); signal.pause()"


def behind_shell(before, puppet):
    return ["--", "sh", "-c", f"{before}\n{shlex.join(puppet.command)}"]


async def test_the_child_has_our_surroundings_less_our_secrets(stage, front, puppet, tmp_path):
    env = {"API_KEY": "the child's", "MCP_BRIDGE_SECRET": "ours", "MCP_BRIDGE_LOG_LEVEL": "info"}
    client = await stage.bridge(front, *puppet.target, "--flag", "two words", env=env, cwd=tmp_path)
    await client.request("server/discover")
    about = puppet.sessions[0].about
    assert (about["cwd"], about["argv"]) == (str(tmp_path), ["--flag", "two words"])
    assert about["env"]["API_KEY"] == "the child's"
    assert not [name for name in about["env"] if name.startswith("MCP_BRIDGE")]


async def test_a_start_of_45_seconds_works(stage, puppet):
    puppet.echo()
    client = await stage.wrap(*behind_shell("sleep 45", puppet))
    call = client.call("t")
    await call.done
    assert call.text == "ok"


async def test_noise_does_no_harm(stage, puppet):
    client = await stage.wrap(*puppet.target, env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    call = client.call("t")
    session, request = await puppet.called()
    session.print(
        b'Server v1 ready!\n\n\r\n{"level":"info"}\n[1]\n\xff\xfe\x00\n42\n{"id":2,"result":1}\nloading... '
    )
    reply = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"text":"世界 😀 \u2028 BAD"}]}}\r\n'
    for byte in reply.replace("ID", str(request["id"])).encode().replace(b"BAD", b"\xff"):
        session.print(bytes([byte]))
        await asyncio.sleep(0)
    assert (await call).text == "世界 😀 \u2028 \ufffd"
    await client.process.logged("ignored server output", text="Server v1 ready!")
    assert client.wire.unclaimed.empty()


def request_line():
    return json.dumps(Client(None, EVERYTHING).envelope("tools/call", name="t")).encode()


async def test_a_stderr_flood_blocks_nothing_even_if_nobody_reads_ours(puppet):
    puppet.echo()
    flood = "head -c 10485760 /dev/zero >&2; yes line | head -n 1000000 >&2"
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*BRIDGE, "wrap", *behind_shell(flood, puppet)], stdin=pipe, stdout=pipe, stderr=pipe
    ) as bridge:
        bridge.stdin.write(request_line() + b"\n")
        bridge.stdin.flush()
        assert b'"ok"' in await asyncio.to_thread(bridge.stdout.readline)
        assert psutil.Process(bridge.pid).memory_info().rss < 100e6
        bridge.stdin.close()
        assert await asyncio.to_thread(bridge.wait) == 0


@pytest.mark.parametrize("files", [False, True])
async def test_a_piped_request_gets_its_reply_before_the_end(puppet, tmp_path, files):
    """Files are read and written on threads, as every stream is on Windows."""
    puppet.echo()
    (requests := tmp_path / "in").write_bytes(request_line())
    command = shlex.join([*BRIDGE, "wrap", *puppet.target])
    script = f"{command} < {requests} > out && cat out" if files else f"cat {requests} | {command}"
    done = await asyncio.to_thread(
        subprocess.run, script, shell=True, cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(done.stdout)["result"]["content"][0]["text"] == "ok"
    assert not alive(puppet.sessions[0].about["pid"])


ENDINGS = {
    "end of input": lambda process: process.stdin.close(),
    "SIGTERM": lambda process: process.terminate(),
    "SIGHUP": lambda process: process.send_signal(signal.SIGHUP),
    "closed stdout": lambda process: process._transport.get_pipe_transport(1).close(),
}


def with_stubborn_children(puppet):
    scripts = [STUBBORN.format(first) for first in ("pass", "os.setsid()")]
    return behind_shell(
        "\n".join(f"{shlex.join([sys.executable, '-c', each])} &" for each in scripts), puppet
    )


async def stubborn_family(bridge):
    await eventually(lambda: sum(each["event"] == "ignored server output" for each in bridge.log) == 2)
    family = [child.pid for child in bridge.children()]
    assert len(family) >= 3
    return family


@pytest.mark.parametrize(
    ("front", "ending"), [*[("wrap", ending) for ending in ENDINGS], ("serve", "SIGTERM")]
)
async def test_no_descendant_outlives_the_bridge(stage, puppet, front, ending):
    client = await stage.bridge(front, *with_stubborn_children(puppet))
    await client.request("server/discover")
    family = await stubborn_family(client.process)
    ENDINGS[ending](client.process.process)
    assert await client.process.exited() == 0
    await eventually(lambda: not any(map(alive, family)))


@pytest.mark.parametrize("ending", ["eviction", "failed handshake"])
async def test_no_descendant_or_zombie_outlives_its_session(stage, puppet, ending):
    del puppet.routine["initialize"]
    client = await stage.serve("--max-sessions", 1, *with_stubborn_children(puppet))
    discovery = client.request("server/discover")
    session, initialize = await puppet.called("initialize")
    family = await stubborn_family(client.process)
    if ending == "eviction":
        session.reply(initialize, puppet.hello)
        await discovery
        client.but("newcomer").request("server/discover")
    else:
        session.reply(initialize, {"protocolVersion": "1999-01-01"})
        assert "unknown revision" in (await discovery).error["message"]
    await eventually(lambda: not any(map(alive, family)))
    await eventually(lambda: not {child.pid for child in client.process.children()} & set(family))


async def test_a_killed_client_takes_the_bridge_and_the_child_along(stage, puppet):
    holding = "import subprocess as s, sys; s.Popen(sys.argv[1:], stdin=s.PIPE, stdout=s.PIPE).wait()"
    client = await stage.process([sys.executable, "-c", holding, *BRIDGE, "wrap", *puppet.target])
    await puppet.session()
    family = [child.pid for child in client.children()]
    assert len(family) == 2
    await client.kill()
    await eventually(lambda: not any(map(alive, family)))


async def test_nothing_is_left_behind_npx(stage, puppet):
    client = await stage.wrap("--", program("npx"), "--offline", "-c", shlex.join(puppet.command))
    await client.request("server/discover")
    family = [child.pid for child in client.process.children()]
    client.process.process.terminate()
    await client.process.exited()
    assert len(family) >= 2
    await eventually(lambda: not any(map(alive, family)))


async def test_a_crash_fails_calls_at_once_and_the_next_call_restarts(stage, front, puppet):
    client = await stage.bridge(front, *behind_shell("sleep 300 &", puppet))
    calls = [client.but(capabilities={}).call("t") for _ in range(2)]
    session = await puppet.session()
    for _ in calls:
        await session.receive("tools/call")
    family = [child.pid for child in client.process.children()]
    session.crash()
    for call in calls:
        assert "status 3" in (await call).error["message"]
        assert "memory was reset" in call.error["message"]
    assert "last words" in (await client.process.logged("server ended", status=3))["stderr"]
    puppet.echo()
    assert (await client.call("t")).text == "ok"
    assert not any(map(alive, family))


@pytest.mark.parametrize("words", [["no-such-program", "--key=secret"], ["no-such-program --key secret"]])
@pytest.mark.parametrize("command", ["wrap", "serve"])
def test_a_missing_command_is_named_in_one_line(command, words):
    done = subprocess.run([*BRIDGE, command, "--", *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert "no-such-program" in line
    assert "secret" not in line


def test_a_windows_launcher_is_not_given_what_it_would_misread():
    Family.check("npx.CMD", ["-y", "C:\\with space\\dir"])
    Family.check("node.exe", ["a&b"])
    with pytest.raises(OSError, match="launcher"):
        Family.check("npx.CMD", ["https://example.com/?a=1&b=2"])
