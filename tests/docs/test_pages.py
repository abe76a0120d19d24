"""What the manual names exists."""

import re
import subprocess

import click
import pytest

from bridge.cli import main
from tests.docs.manual import PAGES, bridge_arguments, prose, shell_lines
from tests.support.programs import BRIDGE, ROOT

COMMANDS = {name: main.get_command(click.Context(main), name) for name in main.list_commands(None)}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose("README.md")] == []


@each_page
def test_commands_have_the_options_that_are_shown(page):
    for name, *arguments in filter(None, map(bridge_arguments, shell_lines(page))):
        command = COMMANDS[name]
        _, surplus, _ = command.make_parser(click.Context(command)).parse_args(arguments)
        assert surplus == []


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_an_example(name):
    text = subprocess.check_output([*BRIDGE, *name.split(), "--help"], text=True)
    assert re.search(rf"Examples?:\n +mcp-bridge {name}", text)


def test_troubleshooting_quotes_real_messages():
    source = "".join(
        path.read_text() for each in ("bridge", "adapters") for path in (ROOT / each).rglob("*.py")
    )
    cells = re.findall(r"^\| (`.*?) \|", prose("docs/troubleshooting.md"), re.MULTILINE)
    quoted = [message for cell in cells for message in re.findall("`(.*?)`", cell)]
    assert [message for message in quoted if message not in source] == ["No such option"]  # click's
