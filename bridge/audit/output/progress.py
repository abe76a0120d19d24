"""A progress bar that appears only on a terminal, and only once a run has turned out to be long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from time import monotonic

QUIET_SECONDS = 0.7


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    started = monotonic()
    with ExitStack() as stack:

        @cache
        def bar() -> Callable[..., None]:
            # Importing rich takes longer than auditing a typical server.
            from rich.console import Console
            from rich.progress import Progress

            display = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            task = display.add_task("")
            return lambda **fields: display.update(task, **fields)

        def advance(done: int, total: int) -> None:
            if sys.stderr.isatty() and monotonic() - started > QUIET_SECONDS:
                # Reading is about half of the work.
                bar()(
                    completed=done,
                    total=2 * total,
                    description="Reading" if done < total else "Following data",
                )

        yield advance
