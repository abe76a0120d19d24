"""Real Redis, real nginx, and replicas between them."""

import asyncio
import tempfile
from string import Template

from redis.asyncio import Redis

from tests.production.operating import at
from tests.support.processes import eventually, free_port, listens
from tests.support.programs import ROOT, program

SECRET = {"MCP_BRIDGE_SECRET": "shared-by-all-replicas"}
_TEMP_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def _scratch(stage):
    """With a short name, as a socket needs."""
    return stage.stack.enter_context(tempfile.TemporaryDirectory())


class RedisServer:
    """It keeps nothing over a restart."""

    def __init__(self, stage):
        self._stage, self._folder = stage, _scratch(stage)
        self.socket = f"{self._folder}/socket"
        self.url = f"unix://{self.socket}"

    async def start(self):
        command = [program("redis-server"), "--port", 0, "--unixsocket", self.socket, "--save", ""]
        self.process = await self._stage.process(command, cwd=self._folder)
        async for line in self.process.process.stdout:
            if b"ready to accept connections" in line.lower():
                return self
        raise AssertionError("Redis did not start")

    async def command(self, line, separator=" "):
        async with Redis.from_url(self.url) as redis:
            return await redis.execute_command(*line.split(separator))


async def joined(replica, size, after=0):
    """Returns when the replica's latest news, past line `after` of its log, is a cluster of this size."""

    def sizes():
        return [entry["replicas"] for entry in replica.process.log[after:] if entry["event"] == "cluster"]

    await eventually(lambda: sizes()[-1:] == [size])


async def replicas(stage, redis, size, *arguments):
    started = await asyncio.gather(
        *[stage.serve("--cluster", redis.url, *arguments, env=SECRET) for _ in range(size)]
    )
    for replica in started:
        await joined(replica, size)
    return started


async def nginx(stage, bridges):
    """A client of deploy/nginx.conf.template, in strict round-robin."""
    folder, port = _scratch(stage), free_port()
    servers = " ".join(f"server {bridge.wire.url.split('/')[2]} max_fails=0;" for bridge in bridges)
    template = Template((ROOT / "deploy/nginx.conf.template").read_text())
    site = template.safe_substitute(LISTEN=f"127.0.0.1:{port}", BRIDGES=servers)
    paths = " ".join(f"{name}_temp_path {name};" for name in _TEMP_PATHS)
    main = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as config:
        config.write(main)
    await stage.process([program("nginx"), "-p", folder, "-e", "stderr", "-c", config.name])
    await eventually(lambda: listens(port))
    return at(bridges[0], f"http://127.0.0.1:{port}/mcp")
