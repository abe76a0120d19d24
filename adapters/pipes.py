"""Standard streams without blocking: on the event loop where it can poll them, else on a thread."""

import asyncio
import os
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Protocol

CHUNK = 65536
# More would leave the reader idle while the rest are made.
MOST_GATHERED = 32


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    def get_write_buffer_size(self) -> int: ...
    def is_closing(self) -> bool: ...
    def close(self) -> None: ...


class Gathering:
    """Writes of one loop iteration share a system call, which is the main cost of a small message."""

    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self._transport = transport
        self._soon = asyncio.get_running_loop().call_soon
        self._parts: list[bytes] = []
        self.is_closing, self.abort = transport.is_closing, transport.abort
        self.get_write_buffer_size = transport.get_write_buffer_size

    def write(self, data: bytes, /) -> None:
        parts = self._parts
        if not parts:
            self._soon(self._flush)
        parts.append(data)
        if len(parts) == MOST_GATHERED or len(data) > CHUNK:
            self._flush()

    def _flush(self) -> None:
        parts, self._parts = self._parts, []
        if parts and not self.is_closing():
            self._transport.writelines(parts)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class _Callbacks(asyncio.Protocol):
    def __init__(self, on_end: Callable[[], object], on_data: Callable[[bytes], object] = len) -> None:
        self._on_end, self._on_data = on_end, on_data

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()


def _can_poll(file: IO[bytes]) -> bool:
    mode = os.fstat(file.fileno()).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _for_loop(file: IO[bytes]) -> IO[bytes]:
    """uvloop closes a pipe and then its file again, by when a thread may have been given the number."""
    closes_only_the_file = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    with file:
        return os.fdopen(os.dup(file.fileno()), file.mode, buffering=0, closefd=closes_only_the_file)


async def read_from(
    file: IO[bytes], on_data: Callable[[bytes], object], on_end: Callable[[], object]
) -> Callable[[], None]:
    """Start reading. Returns what stops it."""
    loop = asyncio.get_running_loop()
    if _can_poll(file):
        transport, _ = await loop.connect_read_pipe(lambda: _Callbacks(on_end, on_data), _for_loop(file))
        return transport.close
    stopped = threading.Event()
    handled = threading.Semaphore(0)

    def pump() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                while (chunk := os.read(file.fileno(), CHUNK)) and not stopped.is_set():
                    loop.call_soon_threadsafe(on_data, chunk)
                    loop.call_soon_threadsafe(handled.release)
                    handled.acquire()
            loop.call_soon_threadsafe(on_end)

    threading.Thread(target=pump, daemon=True).start()
    return stopped.set


async def write_to(file: IO[bytes], on_end: Callable[[], object]) -> Writer:
    """`on_end` is called when the reader has gone, or all is written after `close`."""
    loop = asyncio.get_running_loop()
    if _can_poll(file):
        transport, _ = await loop.connect_write_pipe(lambda: _Callbacks(on_end), _for_loop(file))
        return Gathering(transport)

    def ended() -> None:
        file.close()
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(on_end)

    return ThreadWriter(file.fileno(), ended)


class ThreadWriter:
    """`linger` gathers writes, which spares a busy event loop from trading the GIL at each one."""

    def __init__(self, descriptor: int, on_end: Callable[[], object], linger: float = 0) -> None:
        self._descriptor, self._on_end, self._linger = descriptor, on_end, linger
        self._queue: deque[bytes] = deque()
        self._queued = self._written = 0
        self._closing = False
        self._work = threading.Event()
        self._thread = threading.Thread(target=self._pump, daemon=True)
        self._thread.start()

    def write(self, data: bytes, /) -> None:
        if not self._closing:
            self._queued += len(data)
            self._queue.append(data)
            if not self._work.is_set():
                self._work.set()

    def get_write_buffer_size(self) -> int:
        return self._queued - self._written

    def is_closing(self) -> bool:
        return self._closing

    def close(self, wait: float = 0) -> None:
        self._closing = True
        self._work.set()
        self._thread.join(wait)

    def _pump(self) -> None:
        with suppress(OSError):
            while self._queue or not self._closing:
                if not self._queue:
                    self._work.wait()
                time.sleep(0 if self._closing else self._linger)
                self._work.clear()
                self._write_all(b"".join([self._queue.popleft() for _ in range(len(self._queue))]))
        self._closing = True
        self._on_end()

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                count = os.write(self._descriptor, rest)
            except BlockingIOError:  # another user of the same pipe has made it non-blocking
                time.sleep(0.01)
            else:
                self._written += count
                rest = rest[count:]
