"""A bridge in front of one transport: its server, its faults, and what it holds."""

import asyncio
import random
import sys
from contextlib import suppress
from time import monotonic

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.contenders import Bridge
from tests.soak.verdict import IDLE_TIMEOUT, INPUT_TIMEOUT, Fault
from tests.support.processes import alive, eventually, free_port

PATHS = {"stdio": None, "streamable-http": "/mcp", "sse": "/sse"}


class Rig:
    def __init__(self, stage, transport, ledger, seed):
        self.transport, self.faults = transport, []
        self._stage, self._chance = stage, random.Random(f"{seed} {transport}")
        self._command = [sys.executable, "-m", "tests.soak.server", ledger]
        self._one_fault_at_a_time = asyncio.Lock()
        self._server = None

    async def start(self):
        target = self._command
        if path := PATHS[self.transport]:
            self._port = free_port()
            await self._start_server()
            target = f"http://127.0.0.1:{self._port}{path}"
        timeouts = ["--input-timeout", INPUT_TIMEOUT, "--idle-timeout", IDLE_TIMEOUT]
        self.bridge = await Bridge(*timeouts).serve(self._stage, target)

    async def _start_server(self):
        self._server = await self._stage.listening([*self._command, self._port], self._port)

    async def inflict_fault(self):
        """Restart the HTTP server, or kill a quarter of the bridge's children."""
        async with self._one_fault_at_a_time:
            started = monotonic()
            if self._server:
                self._server.end()
                await self._start_server()
            else:
                children = self.bridge.children()
                victims = self._chance.sample(children, (len(children) + 3) // 4)
                for victim in victims:
                    with suppress(psutil.NoSuchProcess):
                        victim.kill()
                await eventually(lambda: not any(alive(victim.pid) for victim in victims))
            self.faults.append(Fault(started, monotonic()))

    async def holdings(self):
        async with aiohttp.request("GET", self.bridge.url.replace("/mcp", "/metrics")) as response:
            families = text_string_to_metric_families(await response.text())
            metrics = {sample.name: sample.value for family in families for sample in family.samples}
            # While the connection is open, so that it is counted every time.
            descriptors = self.bridge.num_fds()
        return {
            "sessions": int(metrics["mcp_bridge_sessions"]),
            "parked calls": int(metrics["mcp_bridge_parked_calls"]),
            "processes": len(self.bridge.children(recursive=True)),
            "descriptors": descriptors,
        }

    def internal_errors(self):
        lines = self.bridge.log.read_text(errors="replace").splitlines()
        return [line[:3000] for line in lines if '"exception"' in line or not line.startswith("{")]
