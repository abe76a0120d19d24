"""The manual's pages, and what they show."""

import re
import shlex

from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for kind, code in _FENCED.findall((ROOT / page).read_text()) if kind == language]


def prose(page):
    return _FENCED.sub("", (ROOT / page).read_text())


def shell_lines(page):
    return [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]


def bridge_arguments(line):
    """Those of a line that runs mcp-bridge, or None."""
    found = re.match(r"(?:\w+=\S+ )*mcp-bridge (.*?)(?: > .*)?$", line)
    return found and shlex.split(found[1], comments=True)
