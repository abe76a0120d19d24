"""`mcp-bridge report`."""

from pathlib import Path

import click

from bridge.cli.options import format_option, mistakes_reported


@click.command()
@click.option(
    "--source",
    type=click.Path(exists=True, path_type=Path),
    help="Audit this source, and rank its findings by use.",
)
@click.option("--server", metavar="NAME", help="Report on one of the servers of a --config file.")
@format_option("text", "json", "html")
@click.argument("logs", nargs=-1, required=True, metavar="USAGE_LOG...")
def report(logs: tuple[str, ...], source: Path | None, server: str | None, format: str) -> None:
    """Say what real traffic still depends on, from the files that --usage-log wrote.

    \b
    Examples:
      mcp-bridge report usage.jsonl
      mcp-bridge report logs/*.jsonl --source . --format html > usage.html
    """
    from bridge.evidence.report import html, sections, summarise
    from bridge.evidence.report.source import audited
    from bridge.evidence.terminal import as_json, joined

    with mistakes_reported():
        summary = summarise(logs, server, audited(source) if source else None)
    if format == "html":
        click.echo(html.render(summary).encode())
    else:
        click.echo(as_json(summary) if format == "json" else joined(sections.describe(summary)))
