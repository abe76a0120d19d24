"""`mcp-bridge probe`."""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from bridge.cli.options import CONNECTION, given, mistakes_reported, options
from bridge.settings import ServerSettings
from bridge.settings.environment import Environment
from bridge.settings.plan import Plan

if TYPE_CHECKING:
    from bridge.evidence.probe import Profile
    from bridge.evidence.target import Target

T = TypeVar("T")

AT_ONCE = 8

verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show the servers' standard error.")
format_option = click.option(
    "--format", type=click.Choice(["text", "json"], case_sensitive=False), default="text", show_default=True
)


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


@click.command()
@format_option
@click.option("--config", metavar="FILE", help="Probe every server in this file, such as a client's.")
@verbose_option
@options(ServerSettings, only=CONNECTION)
@click.argument("target", nargs=-1, metavar="(-- COMMAND... | URL | --config FILE)")
def probe(target: tuple[str, ...], format: str, config: str | None, verbose: bool, **values: Any) -> None:
    """Say what a running server speaks. No tool is called.

    Exits with 1 when a server cannot be reached.

    \b
    Examples:
      mcp-bridge probe -- python old_server.py
      mcp-bridge probe --format json https://example.com/mcp
      mcp-bridge probe --config ~/.cursor/mcp.json
    """
    from bridge.audit.output.wording import printable
    from bridge.evidence.probe import command, text
    from bridge.evidence.terminal import as_json, joined

    with mistakes_reported():
        plan = Plan.of(target, config, chosen := given(values))
        bridging = command.suggest(target, config, chosen)
        profiles = run_visits(lambda: _examine_all(plan, bridging), verbose)
    if target:
        (profile,) = profiles.values()
        if isinstance(profile, str):
            raise click.ClickException(printable(profile))
        click.echo(as_json(profile) if format == "json" else joined(text.describe(profile)))
        return
    entries = {name: {"error": each} if isinstance(each, str) else each for name, each in profiles.items()}
    click.echo(as_json({"servers": entries}) if format == "json" else joined(text.tabulate(profiles)))
    sys.exit(any(isinstance(each, str) for each in profiles.values()))


async def _examine_all(plan: Plan, bridging: str) -> dict[str, "Profile | str"]:
    """Each server's profile, or the reason why there is none."""
    import asyncio

    from adapters.link import Failure
    from bridge.evidence.probe import examine
    from bridge.evidence.target import explained

    room = asyncio.Semaphore(AT_ONCE)

    async def one(server: ServerSettings) -> "Profile | str":
        async with room, reach(server, plan.environment) as target:
            try:
                return await examine(target, bridging)
            except Failure as failure:
                return explained(failure)

    return dict(zip(plan.servers, await asyncio.gather(*map(one, plan.servers.values())), strict=True))
