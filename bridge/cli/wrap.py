"""`mcp-bridge wrap`. The server is started before the bridge has loaded, so that both load at once."""

import signal
import sys
from typing import Any

import click

from adapters.process import Child, cannot_start
from bridge.cli.options import given, mistakes_reported, options
from bridge.settings import ProcessSettings, ServerSettings, SettingsError
from bridge.settings.plan import Plan

# The one client of a wrapped server is the user, who started it.
DEFAULTS = {"client_roots": True, "max_calls": sys.maxsize}


@click.command()
@options(ServerSettings, ProcessSettings)
@click.option("--config", metavar="FILE", envvar="MCP_BRIDGE_CONFIG", help="Read settings from this file.")
@click.argument("target", nargs=-1, metavar="(-- COMMAND... | URL)")
def wrap(target: tuple[str, ...], config: str | None, **values: Any) -> None:
    """Speak 2026-07-28 on stdio, in front of one old server.

    \b
    Examples:
      mcp-bridge wrap -- python old_server.py
      mcp-bridge wrap --header 'Authorization: Bearer ${TOKEN}' https://example.com/mcp
    """
    with mistakes_reported():
        plan = Plan.of(target, config, given(values), DEFAULTS)
        server, *others = plan.servers.values()
        if others:
            raise SettingsError(f"{config} names several servers, and wrap takes one: use serve")
        child = None
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until the event loop takes over
        try:
            if server.command:
                child = Child(server.command, plan.environment.for_child(server), server.cwd)
        except OSError as error:
            raise click.ClickException(cannot_start(server.command, error)) from None
        try:
            sys.exit(_run(plan, child))
        finally:
            if child:
                child.family.end(0)


def _run(plan: Plan, child: Child | None) -> int:
    from bridge.cli import wiring
    from bridge.front.stdio import StdioFront
    from bridge.telemetry import logs

    async def main() -> int:
        async with wiring.handlers(plan, by_client=False, started=child) as handlers:
            front = StdioFront(*handlers.values())
            wiring.on_signal(front.stop)
            await front.run(plan.process.drain_timeout)
        return int(front.server_gone)

    logs.configure(plan.process.log_level)
    return wiring.run(main)
