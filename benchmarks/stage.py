"""The processes and connections of one measurement, which all end with it."""

import os
import resource
import subprocess
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.wires import HttpWire, StdioWire
from tests.support.processes import eventually, listens
from tests.support.programs import ROOT

MB = 1e6


def raise_descriptor_limit():
    """For this process and the servers that it starts: each parked HTTP call holds a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 16384), hard))


class Program(psutil.Popen):
    """Its figures are those of this one process, without the servers that it starts."""

    log = url = None

    def cpu_seconds(self):
        return sum(self.cpu_times()[:2])

    def megabytes(self):
        return self.memory_info().rss / MB

    def peak_megabytes(self):
        """Only Linux keeps the peak."""
        with suppress(OSError):
            status = Path(f"/proc/{self.pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MB
        return self.megabytes()

    def end(self):
        with suppress(psutil.NoSuchProcess):
            for process in [self, *self.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.wait()


class Stage(AsyncExitStack):
    def __init__(self):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mcp-bridge-")))

    def start(self, command, env=None, *, piped=False):
        """What it prints goes to a file, at no cost to the load generator."""
        with tempfile.NamedTemporaryFile(dir=self.directory, suffix=".log", delete=False) as log:
            program = Program(
                [str(part) for part in command],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                env={**os.environ, "NO_PROXY": "127.0.0.1", **(env or {})},
                cwd=ROOT,
            )
        program.log = Path(log.name)
        self.callback(program.end)
        return program

    async def listening(self, command, port, env=None):
        program = self.start(command, env)
        await eventually(lambda: program.poll() is not None or listens(port))
        if program.poll() is not None:
            raise RuntimeError(f"{command[0]} did not start:\n{program.log.read_text()[-2000:]}")
        program.url = f"http://127.0.0.1:{port}/mcp"
        return program

    async def piped(self, command, env=None):
        """A program, and the wire to its standard input and output."""
        program = self.start(command, env, piped=True)
        wire = await StdioWire.to(program)
        self.callback(wire.close)
        return program, wire

    def wire(self, program):
        wire = HttpWire(program.url)
        self.callback(wire.close)
        return wire
