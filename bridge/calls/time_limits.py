"""The optional limits on a call's time. Neither runs while the caller is being asked."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from adapters.messages import INTERNAL_ERROR
from bridge.protocol.errors import RpcError
from bridge.settings import ServerSettings


class TimeLimits:
    def __init__(self, settings: ServerSettings, fail: Callable[[RpcError], None]) -> None:
        self._settings, self._fail = settings, fail
        self._left = settings.call_timeout or math.inf
        self._since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def run(self) -> None:
        self.pause()
        self._since = monotonic()
        silence = self._settings.silence_timeout or math.inf
        if self._left <= silence:
            text = f"took longer than {self._settings.call_timeout:g} s (--call-timeout)"
        else:
            text = f"was silent for {silence:g} s (--silence-timeout)"
        error = RpcError(INTERNAL_ERROR, f"The server {text}. The call's outcome is unknown.")
        self._timer = asyncio.get_running_loop().call_later(min(self._left, silence), self._fail, error)

    def heard(self) -> None:
        if self._timer:
            self.run()

    def pause(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._left -= monotonic() - self._since
