import asyncio
import json
from dataclasses import dataclass

import pytest

from tests.support.programs import BRIDGE


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(stage):
    """Runs a command of the bridge to its end."""

    async def run(*arguments, **how):
        process = await stage.process([*BRIDGE, *arguments], **how)
        out = await asyncio.wait_for(process.process.stdout.read(), 100)
        status = await process.exited()
        assert b"Traceback" not in process.stderr, process.stderr.decode()
        return Run(status, out.decode(), process.stderr.decode())

    return run
