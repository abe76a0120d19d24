"""Finds what a server's source still needs from sessions, without importing or running it.

source/ reads each language into one small form. flow/ works out what each expression can be, finds the
handlers, and marks the steps that each can reach. state/ picks out what one call leaves for another.
checks/ turns all that into findings, and output/ presents them.
"""

from collections.abc import Callable, Iterable
from os.path import normpath
from pathlib import Path

from bridge.audit.report import Finding, Place, Report

__all__ = ["Finding", "Place", "Report", "audit"]


def audit(
    paths: Iterable[Path], progress: Callable[[int, int], None] = lambda done, total: None
) -> list[Report]:
    """Audit each path, a folder or a file, as one server. `progress` hears of each file that is read."""
    from bridge.audit.engine import audit_server  # The parsers load only when there is something to parse.

    return [audit_server(Path(normpath(path.absolute())), progress) for path in paths]
