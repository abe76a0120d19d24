"""The stdio transport: a child process, one message a line."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import structlog
from anyio import CapacityLimiter, to_thread

from adapters import messages, pipes
from adapters.lines import Lines
from adapters.link import Cause, Failure, Headers, Link, Receiver
from adapters.messages import BadMessage, Message
from adapters.process import Child, cannot_start

log = structlog.get_logger()

STDERR_TAIL = 2000
STDERR_LINES_PER_READ = 100
# A process's exit and the end of its output come in either order, and each tells part of the story.
LAST_WORDS = 0.2


@dataclass
class Program:
    """A server that the bridge starts. `started` is a child that is already on its way up."""

    command: Sequence[str]
    environment: Mapping[str, str]
    directory: str | None = None
    started: Child | None = None

    def links(self, headers: Headers, environment: Mapping[str, str]) -> Iterator[Link]:
        child, self.started = self.started, None
        try:
            child = child or Child(self.command, self.environment, self.directory, environment)
        except OSError as error:
            raise Failure(Cause.UNREACHED, cannot_start(self.command, error)) from None
        yield StdioLink(child)

    async def close(self) -> None:
        for link in self.links({}, {}) if self.started else ():
            await link.close()


class StdioLink(Link):
    transport = "stdio"

    def __init__(self, child: Child) -> None:
        self._child = child
        self._lines = Lines()
        self._stderr_tail = b""
        self._stdin: pipes.Writer | None = None
        self._readers: list[Callable[[], None]] = []
        self._status: int | None = None
        self._signs_of_life = {"process", "stdout", "stderr"}
        self._over = False

    async def open(self, receiver: Receiver) -> None:
        await super().open(receiver)
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._await_exit, daemon=True).start()
        child = self._child
        self._stdin = await pipes.write_to(child.stdin, lambda: self._lost("stdin"))
        self._readers.append(await pipes.read_from(child.stdout, self._stdout, lambda: self._lost("stdout")))
        self._readers.append(await pipes.read_from(child.stderr, self._stderr, lambda: self._lost("stderr")))

    def send(self, message: Message, headers: Headers | None = None) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(messages.encode(message) + b"\n")

    def _stdout(self, chunk: bytes) -> None:
        for line in self._lines.feed(chunk):
            if isinstance(line, BadMessage):
                self._undeliverable(line)
            else:
                self._deliver(line)

    def _undeliverable(self, bad: BadMessage, data: bytes = b"") -> None:
        # A print with no newline puts its text in front of the next message. Only replies are
        # recovered: a question there may be the server's own log of one that it also sends.
        start = data.find(b'{"')
        if start > 0 and BadMessage(bad.code, "", data[start:]).is_reply:
            self._deliver(data[start:])
        else:
            super()._undeliverable(bad, data)

    def _stderr(self, chunk: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + chunk)[-STDERR_TAIL:]
        for line in chunk.decode(errors="replace").split("\n", STDERR_LINES_PER_READ):
            if line := line[:STDERR_TAIL].rstrip():
                log.info("server stderr", pid=self._child.pid, text=line)

    def _await_exit(self) -> None:
        self._status = self._child.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._lost, "process")

    def _lost(self, sign: str) -> None:
        self._signs_of_life.discard(sign)
        if not self._signs_of_life:
            self._report_end()
        elif sign != "stderr" and not self._over:
            self._loop.call_later(LAST_WORDS, self._report_end)

    def _report_end(self) -> None:
        if self._over:
            return
        self._over = True
        stderr = self._stderr_tail.decode(errors="replace")
        log.error("server ended", pid=self._child.pid, status=self._status, stderr=stderr)
        what = "closed its pipes" if self._status is None else f"exited with status {self._status}"
        self._receiver.ended(Failure(Cause.BROKEN, f"the server {what}"))

    async def close(self) -> None:
        self._over = True
        if self._status is None:
            await to_thread.run_sync(self._child.family.survey)
        (self._stdin or self._child.stdin).close()
        # A limiter of its own, so that at shutdown all children get their grace at the same time.
        await to_thread.run_sync(self._child.stop, limiter=CapacityLimiter(1))
        for stop in self._readers:
            stop()
        for unread in (self._child.stdout, self._child.stderr)[len(self._readers) :]:
            unread.close()
