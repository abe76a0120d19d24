"""An event loop on which waiting takes no time, so that every timeout of the bridge can be reached."""

import asyncio
import selectors
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch


class _Skipper(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        # The loop sees a timer as due only once the clock is past it.
        self.now += timeout + 1e-6
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipper = _Skipper()
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.now


def run_without_waiting(work):
    with asyncio.Runner(loop_factory=_Loop) as runner, ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith(("bridge.", "adapters.")) and vars(module).get("monotonic") is time.monotonic:
                patches.enter_context(patch.object(module, "monotonic", runner.get_loop().time))
        return runner.run(work)
