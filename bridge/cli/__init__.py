"""The `mcp-bridge` command. Each subcommand is imported only when it is used."""

import sys
from importlib import import_module
from io import TextIOWrapper

import click

COMMANDS = {
    "wrap": "Speak 2026-07-28 on stdio, in front of one old server.",
    "serve": "Speak 2026-07-28 over HTTP, in front of old servers.",
    "audit": "Find the state in a server's source, and rewrite what is safe.",
    "probe": "Say what a running server speaks.",
    "report": "Say what real traffic still depends on.",
    "compare": "Check that a migrated server behaves like the old one.",
}


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"bridge.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mcp-legacy-bridge", prog_name="mcp-bridge")
def main() -> None:
    """Speak MCP 2026-07-28 in front of servers that have not migrated.

    \b
    Example:
      mcp-bridge wrap -- python old_server.py
    """
    if isinstance(sys.stdout, TextIOWrapper):  # a redirect on Windows cannot encode every tool's name
        sys.stdout.reconfigure(errors="backslashreplace")
