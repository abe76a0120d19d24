"""Newline framing, in bounded memory."""

from io import BytesIO

from adapters.messages import LF, MAX_BYTES, BadMessage


class Lines:
    """Cuts chunks into lines. A line over the limit is not kept: one `BadMessage` stands for it."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._limit = limit
        # The unfinished line. Unlike a list of parts, it is taken out with no copy.
        self._start = BytesIO()
        self._size = 0
        self._reported = False

    def feed(self, chunk: bytes) -> list[bytes | BadMessage]:
        # Most chunks of a long line have no end in them, and `in` sees that far sooner than `split`.
        *ended, rest = chunk.split(b"\n") if LF in chunk else (chunk,)
        lines: list[bytes | BadMessage] = []
        for line in ended:
            if self._size or len(line) > self._limit:
                self._keep(line)
                line = self._start.getvalue()
                if self._size > self._limit:
                    if not self._reported:
                        lines.append(BadMessage.too_large(line))
                    line = b""
                self._start, self._size, self._reported = BytesIO(), 0, False
            if line and not line.isspace():
                lines.append(line)
        if rest:
            self._keep(rest)
            if self._size > self._limit and not self._reported:
                # An id at the start allows an answer now. One at the end is worth waiting for.
                early = BadMessage.too_large(self._start.getvalue()[: BadMessage.EDGE] + b" ...")
                if early.id is not None:
                    self._reported = True
                    lines.append(early)
        return lines

    def _keep(self, part: bytes) -> None:
        self._start.write(part)
        self._size += len(part)
        edge = BadMessage.EDGE
        if self._size > self._limit and self._start.tell() > 2 * edge:
            kept, self._start = self._start.getvalue(), BytesIO()
            self._start.write(kept[:edge] + kept[-edge:])
