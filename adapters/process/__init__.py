"""A server's process and all its descendants.

This package imports little, so that `wrap` can start the server before it loads anything else.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired

if sys.platform == "win32":
    from adapters.process.windows import Family
else:
    from adapters.process.posix import Family

SESSION_DIR = "${session_dir}"
# Clients give the bridge itself about four seconds before they kill it, so these add up to less.
EXIT_GRACE = 1.5
TERMINATE_GRACE = 1.0


def cannot_start(command: Sequence[str], error: OSError) -> str:
    """Arguments often hold keys, so only the program is named."""
    program, *rest = re.split(r"(?<==)|\s", command[0], maxsplit=1)
    if rest and isinstance(error, FileNotFoundError) and error.filename == command[0]:
        return f"cannot start {program}...: no such program; give each argument as a word of its own"
    where = "" if error.filename in (None, command[0]) else f" ({error.filename})"
    return f"cannot start {command[0]}: {error.strerror}{where}"


class Child:
    """Raises OSError when the command cannot start. Other than `__init__`, its methods block."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        directory: str | None,
        verbatim: Mapping[str, str] = {},
    ) -> None:
        """`verbatim` are variables from a caller, in which nothing is expanded."""
        self._folder = None
        if any(SESSION_DIR in text for text in (*command, *environment.values())):
            self._folder = tempfile.TemporaryDirectory(prefix="mcp-bridge-", ignore_cleanup_errors=True)
            command = [word.replace(SESSION_DIR, self._folder.name) for word in command]
            environment = {k: v.replace(SESSION_DIR, self._folder.name) for k, v in environment.items()}
        # Windows finds `npx.cmd` only by its full name.
        program = None if os.sep in command[0] else shutil.which(command[0], path=environment.get("PATH"))
        Family.check(program or command[0], command[1:])
        self._process = Popen(
            [program or command[0], *command[1:]],
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            bufsize=0,
            env={**environment, **verbatim},
            cwd=directory,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.stdin, self.stdout, self.stderr = self._process.stdin, self._process.stdout, self._process.stderr
        self.pid = self._process.pid
        self.family = Family(self.pid)

    def wait(self) -> int:
        return self._process.wait()

    def stop(self) -> None:
        """Give the server time to leave now that its input is closed, then end whatever is left."""
        with suppress(TimeoutExpired):
            self._process.wait(EXIT_GRACE)
        self.family.end(TERMINATE_GRACE)
        self._process.wait()
        if self._folder:
            self._folder.cleanup()
