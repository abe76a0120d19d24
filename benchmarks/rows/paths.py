"""The other paths, each against the default one: HTTP to stdio, 32 connections."""

import asyncio
import json
import secrets
import sys
import time

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks.callers import Caller, OldCaller, expect
from benchmarks.contenders import IDLE, Bridge, Contender, McpProxy
from benchmarks.race import CONNECTIONS, Entry, together
from tests.support.processes import free_port
from tests.support.programs import BRIDGE

LISTENERS = 1000
PUBLIC_URL = "https://bridge.example"


async def _against_default(race, title, program, callers):
    entries = [race.entry(Bridge(), program, callers), await race.enter(Bridge(name="default"), IDLE)]
    return await race.run(title, "calls/s", entries)


def _callers(race, program, token=None, **arguments):
    return [Caller(race.wire(program), token, **arguments) for _ in range(CONNECTIONS)]


async def old_clients(race):
    entries = []
    for contender in race.field([McpProxy()]):
        program = await contender.serve(race, IDLE)
        session = await OldCaller(race.wire(program)).initialize()
        callers = [session.on(race.wire(program)) for _ in range(CONNECTIONS)]
        entries.append(race.entry(contender, program, callers))
    yield await race.run("An old client, 32 connections", "calls/s", entries)


async def handle(race):
    program = await Bridge("--sessions", "handle").serve(race, IDLE)
    opened = json.loads(await Caller(race.wire(program)).call("open_session"))
    yield await _against_default(race, "`--sessions handle`", program, _callers(race, program, **opened))


async def pooled(race):
    program = await Bridge("--sessions", "pooled").serve(race, IDLE)
    yield await _against_default(race, "`--sessions pooled`", program, _callers(race, program))


async def _issue_token(race):
    """Start an issuer. Returns its URL, and a token of its own."""
    key, port = rsa.generate_private_key(65537, 2048), free_port()
    url = f"http://127.0.0.1:{port}"
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    documents = {
        "metadata": {"issuer": url, "jwks_uri": f"{url}/keys"},
        "keys": {"keys": [{**public, "kid": "1"}]},
    }

    async def respond(request):
        return web.json_response(documents["keys" if request.path == "/keys" else "metadata"])

    runner = web.ServerRunner(web.Server(respond))
    await runner.setup()
    race.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()
    claims = {"iss": url, "sub": "user", "aud": f"{PUBLIC_URL}/mcp", "exp": int(time.time()) + 3600}
    return url, jwt.encode(claims, key, "RS256", {"kid": "1"})


async def tokens(race):
    issuer, token = await _issue_token(race)
    options = ["--auth-issuer", issuer, "--public-url", PUBLIC_URL, "--allow-host", "127.0.0.1"]
    program = await Bridge(*options).serve(race, IDLE)
    yield await _against_default(race, "With a JWT on each call", program, _callers(race, program, token))


async def forwarded(race):
    port, secret = free_port(), {"MCP_BRIDGE_SECRET": secrets.token_hex(16)}
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", race.directory]
    await race.listening(redis, port)
    replicas = []
    for own in (free_port(), free_port()):
        options = ["--cluster", f"redis://127.0.0.1:{port}", "--advertise", f"http://127.0.0.1:{own}"]
        replicas.append(await Bridge(*options, env=secret).serve(race, IDLE, own))
    owner, other = replicas
    session = await Caller(race.wire(owner)).call("session")
    expect(await Caller(race.wire(other)).call("session"), session)
    entries = [
        race.entry(Bridge(), other, _callers(race, other)),
        race.entry(Bridge(name="sent to the owner"), owner, _callers(race, owner)),
    ]
    yield await race.run("A call that another replica forwards", "calls/s", entries)


async def _listen(race, program):
    """A new listener, as a queue of the methods that it hears."""
    wire, methods = race.wire(program), asyncio.Queue()
    await wire.connect()
    wire.response.on_message = lambda message: methods.put_nowait(message.get("method"))
    wire.post(*Caller(wire).envelope("subscriptions/listen", {"notifications": {"toolsListChanged": True}}))
    expect(await methods.get(), "notifications/subscriptions/acknowledged")
    return methods


async def listeners(race):
    program = await Bridge().serve(race, IDLE)
    queues = await together(_listen(race, program) for _ in range(LISTENERS))

    async def announce(caller):
        await caller.call("announce")
        for queue in queues:
            expect(await queue.get(), "notifications/tools/list_changed")

    entry = race.entry(Bridge(), program, [Caller(race.wire(program))], announce)
    yield await race.run(f"A change, until {LISTENERS:,} listeners have it", "ms", [entry])
    callers = _callers(race, program, "another")
    yield await _against_default(race, "Plain calls beside those listeners", program, callers)


class Interpreter(Contender):
    name = "Python alone"


async def help(race):
    async def run(command, first_word):
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        expect(output.split()[:1], [first_word])

    entries = [
        Entry(Bridge(), None, [lambda: run([*BRIDGE, "--help"], b"Usage:")]),
        Entry(Interpreter(), None, [lambda: run([sys.executable, "-c", "print('ok')"], b"ok")]),
    ]
    yield await race.run("`mcp-bridge --help`", "ms", entries)
