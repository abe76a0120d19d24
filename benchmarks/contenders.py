"""The bridge and its peers: how each is installed, and started in its fastest fair configuration."""

import base64
import hashlib
import secrets
import subprocess
import sys
from functools import cache
from pathlib import Path

import httpx

from tests.support.processes import free_port
from tests.support.programs import BRIDGE, ROOT

PEERS = ROOT / ".envs/peers"
IDLE = [sys.executable, "-m", "benchmarks.servers.idle"]
BRIDGE_NAME = "mcp-bridge"
_USER_HEADER = "x-user"


@cache
def _installed(package, version, *more):
    """A peer's own environment. `mcp-proxy` is the package on npm, not its namesake on PyPI."""
    home, uv = PEERS / f"{package}-{version}", Path(sys.executable).with_name("uv")
    if package == "mcp-proxy":
        quietly = ["--silent", "--no-package-lock", "--ignore-scripts"]
        steps = [["npm", "install", *quietly, "--prefix", home, f"{package}@{version}"]]
    else:
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", home]
        steps = [
            [uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, home],
            [*install, f"{package}=={version}", *more],
        ]
    if not (home / "ready").exists():
        print(f"Installing {package} {version}", file=sys.stderr)
        home.mkdir(parents=True, exist_ok=True)
        for step in steps:
            subprocess.run(step, check=True)
        (home / "ready").touch()
    return home


class Contender:
    """A `target` is a server's command as a list, or its URL."""

    name = None
    warm_up = 0.5

    def serving(self, port, target):
        """The command and environment of its HTTP front."""
        raise NotImplementedError

    async def serve(self, stage, target, port=None):
        port = port or free_port()
        command, env = self.serving(port, target)
        return await stage.listening(command, port, env)


class Bridge(Contender):
    def __init__(self, *options, name=BRIDGE_NAME, env=None):
        self.name, self._options, self._env = name, options, env

    def _command(self, front, target):
        return [*BRIDGE, *front, *self._options, *([target] if isinstance(target, str) else ["--", *target])]

    def serving(self, port, target):
        return self._command(["serve", "--port", port], target), self._env

    def wrap(self, stage, target):
        return stage.piped(self._command(["wrap"], target))

    async def serve_identities(self, stage, target, count):
        """The program, and a token that it checks for each identity."""
        tokens = [secrets.token_hex(16) for _ in range(count)]
        path = stage.directory / secrets.token_hex(4)
        path.write_text("".join(f"user{n}={token}\n" for n, token in enumerate(tokens)))
        return await Bridge(*self._options, "--auth-tokens", path).serve(stage, target), tokens


class McpProxy(Contender):
    name = "mcp-proxy"
    warm_up = 3  # for V8's optimiser

    def serving(self, port, target):
        program = _installed("mcp-proxy", "6.11.8") / "node_modules/.bin/mcp-proxy"
        options = ["--host", "127.0.0.1", "--port", port, "--server", "stream", "--no-eventStore"]
        return [program, *options, "--", *target], {"NODE_ENV": "production"}


class FastMcp(Contender):
    """`legacy` opens a client for each request. `connected` shares one among all callers."""

    def __init__(self, mode):
        self.name, self._mode = f"FastMCP ({mode})", mode

    def serving(self, port, target):
        python = _installed("fastmcp", "4.2.12", "uvloop", "httptools") / "bin/python"
        script = ROOT / "benchmarks/servers/fastmcp_proxy.py"
        command = [python, script, self._mode, port, *([target] if isinstance(target, str) else target)]
        return command, {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}

    def wrap(self, stage, target):
        return stage.piped(*self.serving("stdio", target))


class McpStdio(Contender):
    name = "mcp-stdio"

    def serving(self, port, target, *options):
        program = _installed("mcp-stdio", "0.45.2") / "bin/mcp-stdio"
        return [program, "serve", "--host", "127.0.0.1", "--port", port, *options, "--", *target], {}

    async def serve_identities(self, stage, target, count):
        """It relays questions only when told to, and only for users of its own OAuth server."""
        port = free_port()
        command, _ = self.serving(port, target, "--enable-oauth", "--trusted-user-header", _USER_HEADER)
        program = await stage.listening(command, port, {"MCP_STDIO_MRTR_REVERSE_ENABLE": "1"})
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
            return program, [_sign_in(http, f"user{n}") for n in range(count)]


def _sign_in(http, user):
    """The authorization code flow. The redirect is read, not followed."""
    callback, verifier = str(http.base_url.join("/callback")), secrets.token_urlsafe(48)
    client = http.post("/register", json={"redirect_uris": [callback]}).raise_for_status().json()
    own = {"client_id": client["client_id"], "redirect_uri": callback}
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    query = {**own, "response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
    redirect = httpx.URL(
        http.get("/authorize", params=query, headers={_USER_HEADER: user}).headers["location"]
    )
    grant = {"grant_type": "authorization_code", "code": redirect.params["code"], "code_verifier": verifier}
    return http.post("/token", data=own | grant).raise_for_status().json()["access_token"]


FASTMCP = FastMcp("connected")
# It comes close only on small calls to stdio. Over HTTP it opens a session for each call.
FASTMCP_LEGACY = FastMcp("legacy")
STDIO_PEERS = [McpProxy(), FASTMCP, McpStdio()]
PEER_NAMES = {peer.name for peer in (*STDIO_PEERS, FASTMCP_LEGACY)}


async def idle_at(stage, path):
    """The URL of a new idle server: `/mcp` for Streamable HTTP, or `/sse`."""
    port = free_port()
    await stage.listening([*IDLE, "--port", port], port)
    return f"http://127.0.0.1:{port}{path}"
