"""Newline framing, in bounded memory."""

from adapters.messages import LF, MAX_BYTES, BadMessage


class Lines:
    """Cuts chunks into lines. A line over the limit is not kept: one `BadMessage` stands for it."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0
        self._reported = False

    def feed(self, chunk: bytes) -> list[bytes | BadMessage]:
        # Most chunks of a long line have no end in them, and `in` sees that far sooner than `split`.
        *ended, rest = chunk.split(b"\n") if LF in chunk else (chunk,)
        lines: list[bytes | BadMessage] = []
        for line in ended:
            if self._size or len(line) > self._limit:
                self._keep(line)
                line = b"".join(self._parts)
                if self._size > self._limit:
                    if not self._reported:
                        lines.append(BadMessage.too_large(line))
                    line = b""
                self._parts, self._size, self._reported = [], 0, False
            if line and not line.isspace():
                lines.append(line)
        if rest:
            self._keep(rest)
            if self._size > self._limit and not self._reported:
                # An id at the start allows an answer now. One at the end is worth waiting for.
                early = BadMessage.too_large(self._parts[0][: BadMessage.EDGE] + b" ...")
                if early.id is not None:
                    self._reported = True
                    lines.append(early)
        return lines

    def _keep(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._limit:
            edge = BadMessage.EDGE
            head = b"".join(kept[:edge] for kept in self._parts[:edge])[:edge]
            tail = b"".join(kept[-edge:] for kept in self._parts[-edge:])[-edge:]
            overlap = max(0, len(head) + len(tail) - self._size)
            self._parts = [head, tail[overlap:]]
