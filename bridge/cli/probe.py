"""`mcp-bridge probe`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from bridge.cli.options import format_option, given, mistakes_reported, options
from bridge.cli.visits import CONNECTION, reach, run_visits, verbose_option
from bridge.settings import ServerSettings
from bridge.settings.plan import Plan

if TYPE_CHECKING:
    from bridge.evidence.probe import Profile

AT_ONCE = 8


@click.command()
@format_option("text", "json")
@click.option("--config", metavar="FILE", help="Probe every server in this file, such as a client's.")
@verbose_option
@options(ServerSettings, only=CONNECTION)
@click.argument("target", nargs=-1, metavar="(-- COMMAND... | URL | --config FILE)")
def probe(target: tuple[str, ...], format: str, config: str | None, verbose: bool, **values: Any) -> None:
    """Say what a running server speaks. No tool is called.

    Exits with 1 when a server cannot be reached, or its entry in the file cannot be used.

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
        plan = Plan.of(target, config, chosen := given(values), lenient=True)
        bridging = command.suggest(target, config, chosen)
        profiles = run_visits(lambda: _examine_all(plan, bridging), verbose) | plan.unusable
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
