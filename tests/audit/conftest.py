import re
from textwrap import dedent

import pytest
from click.testing import CliRunner

from bridge.audit import audit
from bridge.cli.audit import audit as audit_command

MARK = re.compile(r"(?:#|//) <- ([\w -]+)$")
FILE_HEADING = re.compile(r"^--- (\S+)\n", re.M)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a source into the working directory. A line `--- NAME` starts another file."""
    monkeypatch.chdir(tmp_path)

    def write(source, name="server.py"):
        pieces = [name, *FILE_HEADING.split(dedent(source).lstrip("\n"))]
        files = {name: text for name, text in zip(pieces[::2], pieces[1::2], strict=True) if text}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return files

    return write


@pytest.fixture
def check(write, tmp_path):
    """Audits a source, and asserts that its findings are those marked `# <- rule`, and no others."""

    def check(source, name="server.py", *, sdk=False):
        expected = {
            (file, number, rule)
            for file, text in write(source, name).items()
            for number, line in enumerate(text.split("\n"), 1)
            if (mark := MARK.search(line))
            for rule in mark[1].split()
        }
        [report] = audit([tmp_path])
        found = {
            (finding.path.relative_to(tmp_path).as_posix(), finding.line, finding.rule.id)
            for finding in report.findings
            if sdk or finding.rule.kind != "sdk"
        }
        assert found == expected
        assert [skipped for skipped in report.skipped if not skipped.by_design] == []
        assert report.verdict != "unknown"
        return report

    return check


@pytest.fixture
def cli(write):
    return lambda *arguments: CliRunner().invoke(audit_command, arguments, catch_exceptions=False)


@pytest.fixture
def cart(write):
    """A small server with one piece of state, in server.py."""
    return write("""
        from mcp.server.mcpserver import MCPServer
        mcp = MCPServer("shop")
        cart = []

        @mcp.tool()
        def add(item: str):
            cart.append(item)

        @mcp.tool()
        def checkout():
            return ", ".join(cart)
    """)["server.py"]
