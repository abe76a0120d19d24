"""A legacy server that writes down what it runs: `python -m tests.soak.server LEDGER [PORT]`."""

import asyncio
import os
import sys
from functools import partial

from msgspec.json import encode

from benchmarks.servers.shell import Session, serve

FLOOD_NOTES, FLOOD_NOTE_BYTES, FLOOD_RESULT_BYTES = 200, 20_000, 1_000_000


class Witness(Session):
    """Each tool takes `call`, which is `IDENTITY/SERIAL`, and names it in all that it says."""

    def __init__(self, ledger, write):
        super().__init__(write)
        self._ledger = ledger
        self._sleeping = {}

    def _record(self, event, call, detail):
        # One unbuffered append, so that neither a kill nor another writer can tear it.
        os.write(self._ledger, encode([event, call, detail]) + b"\n")

    def _finish(self, request, call, **more):
        request.reply({"content": [], "structuredContent": {"call": call, "session": self.id, **more}})

    def _sleep(self, request, seconds, then, confirms_cancel=True):
        def wake():
            del self._sleeping[request.id]
            then()

        timer = asyncio.get_running_loop().call_later(seconds, wake)
        self._sleeping[request.id] = timer, request, confirms_cancel

    def cancelled(self, id):
        """The Python SDK answers a cancelled request, and the TypeScript SDK does not."""
        if id in self._sleeping:
            timer, request, confirms = self._sleeping.pop(id)
            timer.cancel()
            if confirms:
                request.refuse(0, "Request cancelled")

    def _progress(self, request, call, step, padding=0):
        token = request.params["_meta"]["progressToken"]
        request.notify("progress", progressToken=token, progress=step, message=call + " " * padding)

    def tool_echo(self, request, call):
        self._record("ran", call, self.id)
        self._finish(request, call)

    def tool_work(self, request, call, seconds, confirms_cancel=True):
        self._record("ran", call, self.id)
        self._progress(request, call, 1)
        self._sleep(request, seconds, partial(self._finish, request, call), confirms_cancel)

    def tool_flood(self, request, call):
        self._record("ran", call, self.id)
        for step in range(FLOOD_NOTES):
            self._progress(request, call, step, FLOOD_NOTE_BYTES)
        self._finish(request, call, padding="." * FLOOD_RESULT_BYTES)

    def tool_ask(self, request, call, times=1, after=0):
        def answered(left, name):
            self._record("answered", call, name)
            if left and name:
                self.ask(request, call, partial(answered, left - 1))
            else:
                self._finish(request, call, refused=not name)

        self._record("ran", call, self.id)
        self._sleep(request, after, partial(self.ask, request, call, partial(answered, times - 1)))


if __name__ == "__main__":
    ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    serve(partial(Witness, ledger), *map(int, sys.argv[2:]))
