"""`mcp-bridge serve`."""

from typing import Any

import click

from bridge.cli.options import given, mistakes_reported, options
from bridge.settings import SERVE_IDLE_TIMEOUT, HttpSettings, ProcessSettings, ServerSettings
from bridge.settings.plan import Plan


@click.command()
@options(HttpSettings, ServerSettings, ProcessSettings, serve=True)
@click.option(
    "--config", metavar="FILE", envvar="MCP_BRIDGE_CONFIG", help="Serve this file's servers at /NAME/mcp."
)
@click.argument("target", nargs=-1, metavar="(-- COMMAND... | URL | --config FILE)")
def serve(target: tuple[str, ...], config: str | None, **values: Any) -> None:
    """Speak 2026-07-28 over HTTP at /mcp, in front of old servers.

    \b
    Examples:
      mcp-bridge serve -- python old_server.py
      mcp-bridge serve --port 9000 http://127.0.0.1:3001/mcp
      mcp-bridge serve --config servers.toml
    """
    from bridge.cli import sidecar

    with mistakes_reported():
        sidecar.run(
            Plan.of(target, config, given(values), {"idle_timeout": SERVE_IDLE_TIMEOUT}), named=not target
        )
