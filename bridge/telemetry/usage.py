"""`--usage-log`: JSON lines of what is used, for `mcp-bridge report`."""

import os
from typing import Literal

import msgspec
import structlog

from adapters.pipes import ThreadWriter
from bridge.settings import SettingsError
from bridge.telemetry import Asked, Served, Watcher
from bridge.telemetry.logs import BACKLOG_BYTES, timestamp

log = structlog.get_logger()

LINGER = 0.1


class Record(msgspec.Struct, tag_field="event", kw_only=True, gc=False):
    """Old logs must stay readable: a new field needs a default, and any other change a new `v`."""

    v: Literal[1]
    time: str
    server: str


class RequestRecord(Record, tag="request"):
    """A call's first request. Its retries are not recorded."""

    method: str
    name: str | None
    client: str
    revision: str
    outcome: str


class QuestionRecord(Record, tag="question"):
    """`names` may have asked. One name is certain; none means that no tool or prompt did."""

    kind: str
    method: str | None
    names: tuple[str, ...]


class LossRecord(Record, tag="lost"):
    pass


class _Appender(ThreadWriter):
    """A full disk costs records and nothing else. The line that it tore is ended before the next."""

    torn = False

    def _write_all(self, data: bytes) -> None:
        expected = self._written + len(data)
        try:
            super()._write_all(b"\n" * self.torn + data)
            self.torn = False
        except OSError as error:
            if not self.torn:
                log.error("cannot write the usage log", reason=error.strerror)
            self.torn = True
        self._written = expected


class UsageLog(Watcher):
    def __init__(self, path: str) -> None:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise SettingsError(f"--usage-log: cannot open {path}: {error.strerror}") from None
        self._file = _Appender(descriptor, lambda: os.close(descriptor), LINGER)
        if os.fstat(descriptor).st_size:  # the last run may have ended in mid-line
            os.lseek(descriptor, -1, os.SEEK_END)
            self._file.torn = os.read(descriptor, 1) != b"\n"

    def _append(self, record: Record) -> None:
        if self._file.get_write_buffer_size() < BACKLOG_BYTES:
            self._file.write(msgspec.json.encode(record) + b"\n")

    def served(self, event: Served) -> None:
        if not event.retry:
            what = event.method, event.name, event.client, event.revision, event.ending
            self._append(RequestRecord(*what, v=1, time=timestamp(), server=event.server))

    def asked(self, event: Asked) -> None:
        self._append(
            QuestionRecord(event.kind, event.method, event.names, v=1, time=timestamp(), server=event.server)
        )

    def lost(self, server: str) -> None:
        self._append(LossRecord(v=1, time=timestamp(), server=server))

    def close(self) -> None:
        self._file.close(wait=1)
