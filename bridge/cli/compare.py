"""`mcp-bridge compare`."""

import re
import shlex
import sys
from itertools import takewhile
from typing import Any

import click

from bridge.cli.options import Mistake, format_option, given, mistakes_reported, options
from bridge.cli.visits import CONNECTION, reach, run_visits, verbose_option
from bridge.settings import ServerSettings, SettingsError
from bridge.settings.plan import DEFAULT_NAME, Plan, is_url
from bridge.settings.rules import FOR_URLS

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@click.command()
@click.option("--calls", metavar="FILE", help="Replay this JSON list of calls. They really run, on both.")
@click.option("--fresh", is_flag=True, help="Give NEW a new process or session for every call.")
@click.option("--as-old-client", is_flag=True, help="Open with initialize, though a server speaks both eras.")
@click.option(
    "--ignore", metavar="PATH", multiple=True, help="Skip this path of the diff. * matches anything."
)
@click.option("--mask", metavar="REGEX", multiple=True, help="Skip matching text, such as times and ids.")
@format_option("text", "json")
@verbose_option
@options(ServerSettings, only=(*CONNECTION, "call_timeout", "root"))
@click.argument("old")
@click.argument("new")
def compare(
    old: str,
    new: str,
    calls: str | None,
    fresh: bool,
    as_old_client: bool,
    ignore: tuple[str, ...],
    mask: tuple[str, ...],
    format: str,
    verbose: bool,
    **values: Any,
) -> None:
    """Check that a migrated server behaves like the old one.

    OLD and NEW are each a URL or one quoted command line. Exits with 0 when they match, 1 when they
    differ, and 2 when they could not be compared.

    \b
    Examples:
      mcp-bridge compare 'old/bin/python old.py' 'python new.py' --calls calls.json
      mcp-bridge compare 'node server.js' 'node server.js' --calls calls.json --fresh
    """
    from adapters.link import Failure
    from bridge.audit.output.wording import printable
    from bridge.evidence.compare import Differ, judge, text
    from bridge.evidence.compare.calls import load
    from bridge.evidence.compare.replay import Recording, record
    from bridge.evidence.target import explained
    from bridge.evidence.terminal import as_json, joined

    async def replay(side: str, fresh: bool) -> Recording:
        async with reach(plans[side].servers[DEFAULT_NAME], environment) as target:
            try:
                return await record(target, script, fresh=fresh, as_old_client=as_old_client)
            except Failure as failure:
                raise Mistake(f"{side}: {printable(explained(failure))}") from None

    async def replay_both() -> tuple[Recording, Recording]:
        # One after the other, since they may want the same lock, port or file.
        return await replay("OLD", False), await replay("NEW", fresh)

    with mistakes_reported():
        if fresh and not calls:
            raise SettingsError("--fresh needs --calls")
        differ = Differ(ignore, [_regex(each) for each in mask])
        script = load(calls) if calls else []
        plans = {"OLD": _plan("OLD", old, new, given(values)), "NEW": _plan("NEW", new, old, given(values))}
        # The one that has read the secrets in headers keeps them from the other's process.
        environment = plans["OLD" if is_url(old) else "NEW"].environment
        verdict = judge(*run_visits(replay_both, verbose), differ)
    click.echo(as_json(verdict) if format == "json" else joined(text.describe(verdict)))
    sys.exit(0 if verdict.match else 1 if verdict.differences else 2)


def _regex(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as invalid:
        raise SettingsError(f"--mask {pattern!r} is not a regular expression: {invalid}") from None


def _plan(side: str, line: str, other: str, chosen: dict[str, Any]) -> Plan:
    if is_url(line):
        return Plan.of([line], None, chosen)
    try:
        words = shlex.split(line)
    except ValueError as invalid:
        raise SettingsError(f"{side} is not a command line: {invalid}") from None
    variables = [
        (match[1], match[2]) for match in takewhile(bool, map(_ASSIGNMENT.fullmatch, words)) if match
    ]
    if not (command := words[len(variables) :]):
        raise SettingsError(f"{side} names no command")
    own = {name: value for name, value in chosen.items() if name not in FOR_URLS or not is_url(other)}
    return Plan.of(command, None, {**own, "env": dict(variables)})
