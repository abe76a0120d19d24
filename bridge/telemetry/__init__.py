"""What the bridge tells its operator. No event holds an argument, a result or an answer."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from adapters.messages import Fields

Ending = Literal["complete", "tool_error", "input_required", "task", "error", "cancelled"]


class Served(Struct, gc=False):
    """One request and how it ended. A call that asks is several requests: all but the first are retries."""

    server: str
    identity: str
    client: str
    revision: str
    method: str
    name: str | None  # of a tool or prompt; a resource's URI is an argument
    retry: bool
    ending: Ending
    seconds: float
    meta: Fields  # for the trace context


class Asked(NamedTuple):
    """A server's question. `names` are the tools or prompts that may have asked: one, unless it is marked."""

    server: str
    kind: str
    method: str | None
    names: tuple[str, ...]
    marked: bool


class Watcher:
    def served(self, event: Served) -> None:
        pass

    def asked(self, event: Asked) -> None:
        pass

    def lost(self, server: str) -> None:
        """A session that had run calls has ended."""

    def close(self) -> None:
        pass


class Watchers(Watcher):
    def __init__(self, watchers: Sequence[Watcher]) -> None:
        self._watchers = watchers

    def served(self, event: Served) -> None:
        for watcher in self._watchers:
            watcher.served(event)

    def asked(self, event: Asked) -> None:
        for watcher in self._watchers:
            watcher.asked(event)

    def lost(self, server: str) -> None:
        for watcher in self._watchers:
            watcher.lost(server)

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.close()
