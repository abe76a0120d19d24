"""What `probe` and `compare` share: they visit servers, and leave none behind."""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from bridge.settings import ServerSettings
from bridge.settings.environment import Environment

if TYPE_CHECKING:
    from bridge.evidence.target import Target

T = TypeVar("T")

# The settings that say how to reach a server.
CONNECTION = (
    *("transport", "header", "ca_file", "post_path", "start_timeout"),
    *("token_url", "client_id", "client_secret", "token_scope"),
)

verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show the servers' standard error.")


def run_visits(visits: Callable[[], Coroutine[Any, Any, T]], verbose: bool) -> T:
    """A signal cancels the visits, so that no server is left behind."""
    import asyncio

    from bridge.cli import wiring
    from bridge.telemetry import logs

    async def main() -> T:
        task = asyncio.create_task(visits())
        wiring.on_signal(lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        if task.cancelled():
            sys.exit(130)
        return task.result()

    logs.configure("info" if verbose else "critical")
    return wiring.run(main)


@asynccontextmanager
async def reach(server: ServerSettings, environment: Environment) -> AsyncIterator["Target"]:
    from bridge.cli import wiring
    from bridge.evidence.target import Target

    endpoint = wiring.endpoint(server, environment)
    try:
        yield Target(server, endpoint)
    finally:
        await endpoint.close()
