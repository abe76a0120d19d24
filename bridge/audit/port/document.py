"""A file, the edits that are planned for it, and how they reach the disk."""

import difflib
import os
import re
import shutil
import tempfile
import tokenize
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from bridge.audit.source.files import Unreadable, read_text

_LINE_BREAK = re.compile(rb"\r\n?|\n")


class Edit(NamedTuple):
    start: int
    end: int
    utf8: bytes


class Document:
    """Edits are ranges of `source`, which is UTF-8. All that lies outside them is written back as it was."""

    def __init__(self, path: Path) -> None:
        read_text(path)  # Refuses what is huge or binary, and says why.
        self.path = path
        self.before = path.read_bytes()
        try:
            self._encoding, _ = tokenize.detect_encoding(iter(self.before.splitlines(keepends=True)).__next__)
            self._utf8 = self.before.decode(self._encoding).encode()
        except (SyntaxError, UnicodeError) as error:
            raise Unreadable("not in UTF-8") from error
        self.source = _without_lone_returns(self._utf8)
        self._newline = match[0] if (match := _LINE_BREAK.search(self._utf8)) else b"\n"
        self._edits: list[Edit] = []

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append(Edit(start, end, _LINE_BREAK.sub(self._newline, text.encode())))

    def take(self, start: int, end: int) -> str:
        """The edited text of a range that is about to move. Its edits go with it."""
        inside = [edit for edit in self._edits if start <= edit.start and edit.end <= end]
        self._edits = [edit for edit in self._edits if edit not in inside]
        return self._edited(start, end, inside).decode()

    def line_start(self, offset: int) -> int:
        return self.source.rfind(b"\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        """Where the line that holds `offset` ends, before its line break."""
        line_break = _LINE_BREAK.search(self.source, offset)
        return line_break.start() if line_break else len(self.source)

    @property
    def ported_source(self) -> bytes:
        return _without_lone_returns(self._edited(0, len(self._utf8), self._edits))

    @property
    def after(self) -> bytes:
        edited = self._edited(0, len(self._utf8), self._edits)
        return self.before if edited == self._utf8 else edited.decode().encode(self._encoding)

    def _edited(self, start: int, end: int, edits: list[Edit]) -> bytes:
        pieces = []
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            if edit.start < start:
                raise ValueError(f"two rewrites overlap in {self.path}")
            pieces += [self._utf8[start : edit.start], edit.utf8]
            start = edit.end
        return b"".join([*pieces, self._utf8[start:end]])

    def diff(self, name: str) -> Iterator[bytes]:
        """The lines of a patch that `git apply` accepts."""
        before, after = BytesIO(self.before).readlines(), BytesIO(self.after).readlines()
        names = os.fsencode(f"a/{name}"), os.fsencode(f"b/{name}")
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, *names):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _without_lone_returns(utf8: bytes) -> bytes:
    """Python ends a line at a lone CR and tree-sitter does not. No offset moves."""
    return re.sub(rb"\r(?!\n)", b"\n", utf8)


def save(documents: list[Document]) -> None:
    """Write all of the documents or, raising `OSError`, none. No reader sees half a file."""
    with ExitStack() as cleanup:
        staged = [(_stage(d, d.after, cleanup), _stage(d, d.before, cleanup), d.path) for d in documents]
        with ExitStack() as undo:
            for new, old, path in staged:
                new.replace(path.resolve())
                undo.callback(old.replace, path.resolve())
            undo.pop_all()


def _stage(document: Document, content: bytes, cleanup: ExitStack) -> Path:
    target = document.path.resolve()
    if target.read_bytes() != document.before:
        raise OSError(f"{target} changed while it was being ported")
    with tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", delete=False) as file:
        staged = Path(file.name)
        cleanup.callback(staged.unlink, missing_ok=True)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    shutil.copymode(target, staged)
    return staged
