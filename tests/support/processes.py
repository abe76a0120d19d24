"""Processes that a test starts, and waiting for things to happen."""

import asyncio
import inspect
import json
import os
import re
import signal
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

PATIENCE = 30
LINE_LIMIT = 2**27


async def eventually(condition):
    """For what has no event to wait on. Returns the condition's first true value."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await asyncio.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def paused(process):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


class Process:
    """`log` holds the JSON lines of its standard error, and `stderr` all of it."""

    @classmethod
    async def start(cls, command, env=None, cwd=None):
        self = cls()
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            *map(str, command),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            limit=LINE_LIMIT,
        )
        self.pid, self.log, self.stderr = self.process.pid, [], bytearray()
        self._reader = asyncio.create_task(self._read_stderr())
        return self

    async def _read_stderr(self):
        while line := await self.process.stderr.readline():
            self.stderr += line
            if line.startswith(b"{"):
                with suppress(ValueError):
                    self.log.append(json.loads(line))

    async def logged(self, event, **fields):
        def found():
            wanted = {"event": event, **fields}.items()
            entry = next((entry for entry in self.log if wanted <= entry.items()), None)
            assert entry or not self._reader.done(), self.stderr.decode()
            return entry

        return await eventually(found)

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def peak_memory(self):
        status = Path(f"/proc/{self.pid}/status")
        if not status.exists():
            pytest.skip("a process's peak memory is read from /proc")
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024

    async def exited(self):
        await eventually(lambda: self.process.returncode is not None)
        await asyncio.wait([self._reader], timeout=1)
        return self.process.returncode

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.exited()

    async def stop(self):
        """Two signals, so that a bridge does not drain."""
        with suppress(ProcessLookupError):
            for _ in range(100):
                self.process.terminate()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.process.wait(), 0.1)
        await self.kill()
        self.process.stdin.close()
