"""Roots. Servers ask for them outside any call, keep the answer, and may make it their sandbox."""

import asyncio
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from anyio import move_on_after

from adapters.messages import Fields, fields, notification
from bridge.protocol.questions import ROOTS
from bridge.settings import ServerSettings

if TYPE_CHECKING:
    from bridge.calls.call import Call
    from bridge.calls.session import Session

FRESH = 60.0
# Servers ask for roots a little after they are prompted, and apply the answer later still.
ASK_WITHIN = 1.0
SETTLE = 0.1


def fixed_roots(settings: ServerSettings) -> Fields | None:
    paths = [Path(root).resolve() for root in settings.root]
    return fields(roots=[{"uri": path.as_uri(), "name": path.name} for path in paths]) if paths else None


def callers_choose(settings: ServerSettings) -> bool:
    """A remote caller must not choose directories on this host, so `serve` has to opt in for a child."""
    return not settings.root and bool(settings.client_roots or settings.url)


class Roots:
    def __init__(self, session: "Session") -> None:
        self._session = session
        settings = session.server.settings
        self._fixed = fixed_roots(settings)
        self.relayed = callers_choose(settings) and not session.shared
        self.offered = bool(self._fixed) or self.relayed
        self._known = self._fixed or fields(roots=[])
        self._learnt: float | None = None
        self._kept_by_server = False
        self._served = asyncio.Event()
        self._prompted = 0
        self._applied: asyncio.Task[None] | None = None

    def current(self) -> Fields:
        """The answer for a server that cannot be kept waiting. A later call brings a better one."""
        self._kept_by_server = True
        self._served.set()
        return self._known

    def learn(self, answer: Fields) -> None:
        self._known, self._learnt = answer, monotonic()

    def carried_by_a_call(self) -> bool:
        running = [call for call in self._session.calls if not (call.parked or call.abandoned or call.errand)]
        # A list cannot ask, and waiting for a call to do so deadlocks some servers.
        return (
            self.relayed
            and not self._prompted
            and bool(running)
            and all(call.may_ask and not call.has_roots for call in running)
        )

    async def let_server_ask(self) -> None:
        """Before the first call, which must see the roots."""
        with move_on_after(ASK_WITHIN):
            await self._session.connection.call("ping")
        await asyncio.sleep(SETTLE)

    def outdated(self, call: "Call") -> bool:
        if not (self._kept_by_server and self.relayed and "roots" in call.answerable):
            return False
        return bool(self._prompted) or self._learnt is None or monotonic() - self._learnt > FRESH

    async def update(self, call: "Call") -> None:
        """Get the caller's roots to the server before its call is sent."""
        if not self._prompted:
            answer = await call.ask(ROOTS, {})
            if isinstance(answer, str):
                return
            changed = answer.get("roots") != self._known.get("roots")
            self.learn(answer)
            if changed:
                self._prompted += 1
                self._applied = self._session.background.spawn(self._announce())
        call.has_roots = True
        if self._applied:
            await asyncio.shield(self._applied)

    async def _announce(self) -> None:
        self._served.clear()
        self._session.send(notification("notifications/roots/list_changed"))
        with move_on_after(ASK_WITHIN):
            await self._served.wait()
        await asyncio.sleep(SETTLE)
        self._prompted -= 1
