"""Usage logs, read a line at a time. A line that cannot be used is counted and passed over."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from bridge.settings import SettingsError
from bridge.telemetry.usage import LossRecord, QuestionRecord, RequestRecord

AnyRecord = RequestRecord | QuestionRecord | LossRecord

LINE_BYTES = 1024 * 1024
_RECORD_START = re.compile(rb'(?=\{"event")')


class _Envelope(msgspec.Struct):
    v: int
    event: str


_decode = msgspec.json.Decoder(AnyRecord).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_EVENTS = {kind.__struct_config__.tag for kind in (RequestRecord, QuestionRecord, LossRecord)}
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Logs:
    def __init__(self, paths: Iterable[str]) -> None:
        # Overlapping wildcards name a file twice.
        self.paths = list({Path(path).resolve(): path for path in paths}.values())
        self.records = self.damaged = self.newer = 0

    def __iter__(self) -> Iterator[AnyRecord]:
        """Raises SettingsError for a file that cannot be read, or is no usage log."""
        for path in self.paths:
            records, damaged, newer = self.records, self.damaged, self.newer
            try:
                yield from self._read(path)
            except EOFError:  # compressed, and cut short
                self.damaged += 1
            except (OSError, zlib.error) as error:
                raise SettingsError(
                    f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
                ) from None
            if self.records == records and self.newer > newer:
                raise SettingsError(f"{path} was written by a later mcp-bridge: use that one")
            if self.records == records and self.damaged > damaged + 1:  # a log's only line may be torn
                raise SettingsError(f"{path} is not a usage log: give the UTF-8 lines that --usage-log wrote")

    def _read(self, path: str) -> Iterator[AnyRecord]:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rb") as file:
            for line in iter(partial(file.readline, LINE_BYTES), b""):
                try:
                    yield _decode(line)
                except _UNREADABLE:
                    yield from self._salvage(line)
                else:
                    self.records += 1

    def _salvage(self, line: bytes) -> Iterator[AnyRecord]:
        """A whole record may follow a byte order mark, or the torn line of another writer."""
        for piece in _RECORD_START.split(line.removeprefix(codecs.BOM_UTF8)):
            try:
                envelope = _decode_envelope(piece)
                if envelope.v == 1 and envelope.event in _EVENTS:
                    yield _decode(piece)
                    self.records += 1
                else:
                    self.newer += 1
            except _UNREADABLE:
                self.damaged += bool(piece.strip())
