"""`mcp-bridge audit`."""

import gc
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

if TYPE_CHECKING:
    from bridge.audit import Report
    from bridge.audit.rules import Severity

CLEAN, BLOCKED, NOT_ANALYSED = 0, 1, 2

_FILE = click.Path(dir_okay=False, path_type=Path)


class Failure(click.ClickException):
    exit_code = NOT_ANALYSED


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "sarif", "github", "markdown", "html"], case_sensitive=False),
    default="text",
    show_default=True,
)
@click.option("-o", "--output", type=_FILE, help="Write the report to this file.")
@click.option(
    "--fail-on",
    type=click.Choice(["error", "warning", "deprecated", "note", "never"], case_sensitive=False),
    default="error",
    show_default=True,
    help="Exit 1 on a finding this grave or graver.",
)
@click.option("--baseline", type=_FILE, help="Set aside the findings recorded in this file.")
@click.option("--write-baseline", type=_FILE, help="Record today's findings in this file, and exit 0.")
@click.option("--explain", metavar="RULE", help="Describe a rule, and exit.")
@click.option("--diff", is_flag=True, help="Show the port of a Python server to SDK 2.x.")
@click.option("--fix", is_flag=True, help="Write that port.")
def audit(
    paths: tuple[Path, ...],
    output_format: str,
    output: Path | None,
    fail_on: "Severity | Literal['never']",
    baseline: Path | None,
    write_baseline: Path | None,
    explain: str | None,
    diff: bool,
    fix: bool,
) -> None:
    """Find what breaks under MCP 2026-07-28 in a server's source.

    Reads Python, TypeScript and JavaScript, and never runs it. Each PATH is one server; the default is the
    current folder. Exits 0 when nothing blocks, 1 on findings at --fail-on, and 2 when a PATH holds no server
    that could be analysed.

    \b
    Examples:
      mcp-bridge audit .
      mcp-bridge audit servers/* --format html -o audit.html
      mcp-bridge audit --explain implicit-state
    """
    servers = list(paths) or [Path()]
    if explain is not None:
        _explain(explain)
        return
    if diff or fix:
        if (diff and fix) or output_format != "text" or output or baseline or write_baseline:
            raise click.UsageError("--diff and --fix each take paths and no other option.")
        raise SystemExit(import_module("bridge.audit.port").run(servers, write=fix))
    if baseline and write_baseline:
        raise click.UsageError("Give either --baseline or --write-baseline.")

    try:
        reports = _audit(servers, baseline)
        is_analysed = all(report.verdict != "unknown" for report in reports)
        if write_baseline and is_analysed:
            _record(write_baseline, reports)
            return
        _show(reports, output_format, output)
    except OSError as error:
        raise Failure(str(error)) from error
    if fail_on != "never" and any(
        finding.reaches(fail_on)
        for report in reports
        if report.verdict != "unknown"
        for finding in report.findings
    ):
        raise SystemExit(BLOCKED)
    raise SystemExit(CLEAN if is_analysed else NOT_ANALYSED)


def _audit(servers: list[Path], baseline: Path | None) -> "list[Report]":
    from bridge.audit import audit, suppress
    from bridge.audit.output.progress import progress_bar

    try:
        known = suppress.read_baseline(baseline) if baseline else None
    except suppress.BadBaseline as error:
        raise Failure(str(error)) from error
    gc.disable()
    with progress_bar() as advance:
        reports = audit(servers, advance)
    gc.freeze()  # The process is about to end, and collecting the analysis would add a fifth to its time.
    gc.enable()
    if known:
        suppress.apply_baseline(known, reports)
    return reports


def _show(reports: "list[Report]", output_format: str, output: Path | None) -> None:
    module = "terminal" if output_format == "text" else output_format
    rendered: str = import_module(f"bridge.audit.output.{module}").render(reports)
    if output:
        output.write_text(f"{click.unstyle(rendered)}\n", encoding="utf-8")
    else:
        click.echo(rendered if output_format == "text" else rendered.encode())


def _record(path: Path, reports: "list[Report]") -> None:
    from bridge.audit.output.wording import count
    from bridge.audit.suppress import write_baseline

    click.echo(
        f"Recorded {count(write_baseline(path, reports), 'finding')} in {click.format_filename(path)}."
    )


def _explain(name: str) -> None:
    from bridge.audit.output.terminal import explain
    from bridge.audit.rules import RULES

    if not (rule := RULES.get(name.strip().lower())):
        raise Failure(f"There is no rule {name!r}. The rules are: {', '.join(RULES)}.")
    click.echo(explain(rule))
