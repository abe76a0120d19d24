"""The codemod behind `audit --diff` and `audit --fix`: ports a Python server from SDK 1.x to 2.x.

A `Project` holds the server's files as `Code`, and `Origins` says which expressions are the SDK's. The
`rules` plan edits to byte ranges and record obstacles. Nothing reaches the disk unless there is no obstacle.
"""

import os
import sys
from pathlib import Path

import click

from bridge.audit.port import sdk
from bridge.audit.port.document import save
from bridge.audit.port.plan import Outcome, plan
from bridge.audit.port.project import Obstacle, Project

_NOTHING_TO_DO = {
    Outcome.ALREADY_PORTED: (0, "is already on SDK 2.x."),
    Outcome.STANDALONE_FASTMCP: (
        2,
        "uses the standalone `fastmcp` package, which pins the SDK itself. Upgrade that instead.",
    ),
    Outcome.TYPESCRIPT: (
        2,
        "has no Python server. For TypeScript, run the official codemod in the package's root:\n"
        "  npx @modelcontextprotocol/codemod@latest v1-to-v2 .",
    ),
    Outcome.NO_SDK: (2, "has no Python code that imports the `mcp` package, so there is nothing to port."),
}
_DIFF_COLOURS = {b"+": "green", b"-": "red", b"@": "cyan"}


def run(paths: list[Path], *, write: bool) -> int:
    """Port each path as one server. The diff goes to standard output and all else to standard error.

    Returns 0 if all are ported or can be, 1 if one is blocked, and 2 if one is nothing that this can port.
    """
    return max((_port(path, write) for path in paths), default=0)


def _port(path: Path, write: bool) -> int:
    if not path.exists():
        return _say(2, f"{path} does not exist.")
    project = Project(path.resolve())
    outcome = plan(project)
    if outcome in _NOTHING_TO_DO:
        status, message = _NOTHING_TO_DO[outcome]
        return _say(status, f"{_title(project)} {message}")
    if outcome is Outcome.BLOCKED:
        for obstacle in project.blockers:
            _describe(obstacle, click.style("blocked", fg="red", bold=True), "first")
        return _say(
            1, f"{_title(project)} is unchanged. Until it is ported, `mcp-bridge serve` can front it."
        )
    changed = project.changed
    if not changed:
        return _say(0, f"{_title(project)} needs no change.")
    if write:
        try:
            save(changed)
        except OSError as error:
            return _say(2, f"{_title(project)} is unchanged, because it could not be written: {error}")
    for document in changed:
        if write:
            click.echo(f"rewrote {_relative(document.path)}", err=True)
        else:
            _print_diff(list(document.diff(_relative(document.path))))
    for obstacle in sorted(project.obstacles):
        _describe(obstacle, click.style("not ported", fg="yellow", bold=True), "to do")
    for note in project.notes:
        click.echo(note, err=True)
    if write:
        return _say(
            0, f"{_title(project)} is ported to mcp{sdk.VERSIONS}. Run `mcp-bridge audit` for what is left."
        )
    return _say(0, f"{_title(project)} can be ported to mcp{sdk.VERSIONS}. `--fix` writes these changes.")


def _print_diff(lines: list[bytes]) -> None:
    if not sys.stdout.isatty():
        return click.echo(b"".join(lines), nl=False)
    for line in lines:
        click.secho(line.decode(errors="replace"), fg=_DIFF_COLOURS.get(line[:1]), nl=False)
    return None


def _describe(obstacle: Obstacle, label: str, when: str) -> None:
    place = _relative(obstacle.path) + (f":{obstacle.line}" if obstacle.line else "")
    source = f"  | {obstacle.source}\n" if obstacle.source else ""
    click.echo(f"{place}: {label}: {obstacle.problem}\n{source}  {when}: {obstacle.advice}\n", err=True)


def _title(project: Project) -> str:
    return click.style(project.root.name, bold=True)


def _relative(path: Path) -> str:
    return Path(os.path.relpath(path)).as_posix()


def _say(status: int, message: str) -> int:
    click.echo(message, err=True)
    return status
