"""Ending a process tree on Linux and macOS."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress


class Family:
    """The child leads a process group. Its descendants are in that one, or in groups that they made."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._groups = {pid}

    @staticmethod
    def check(program: str, arguments: Sequence[str]) -> None:
        """Any argument reaches a POSIX program unchanged."""

    def survey(self) -> None:
        """Note the groups of detached descendants, while their ancestry still shows."""
        import psutil

        with suppress(psutil.Error):
            for descendant in psutil.Process(self._pid).children(recursive=True):
                with suppress(OSError):
                    self._groups.add(os.getpgid(descendant.pid))

    def end(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        self._signal(signal.SIGTERM)
        while self._groups and time.monotonic() < deadline:
            time.sleep(0.01)
            self._signal(0)
        self._signal(signal.SIGKILL)
        self._groups.clear()  # their numbers may be given to strangers now

    def _signal(self, number: int) -> None:
        for group in list(self._groups):
            try:
                os.killpg(group, number)
            except OSError:
                self._groups.discard(group)
