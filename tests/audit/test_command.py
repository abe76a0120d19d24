"""Exit codes, ignores and baselines."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CLEAN = """
    from mcp.server.mcpserver import MCPServer
    mcp = MCPServer("x")
    @mcp.tool()
    async def echo(text, ctx):
        await ctx.info(text)
"""


def report(cli, *arguments):
    return json.loads(cli("--format", "json", *arguments).output)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [((), 0), (("--fail-on", "warning"), 0), (("--fail-on", "deprecated"), 1), (("--fail-on", "never"), 0)],
)
def test_exit_status_follows_the_threshold(write, cli, arguments, status):
    write(CLEAN)
    assert cli(*arguments).exit_code == status


def test_an_error_exits_1(cart, cli):
    assert cli().exit_code == 1


def test_no_server_exits_2_whatever_the_threshold(write, cli):
    write("print('hello')")
    assert cli("--fail-on", "never").exit_code == 2
    assert cli("--write-baseline", "known.json").exit_code == 2
    assert not Path("known.json").exists()


def test_a_fleet_does_not_pass_while_one_server_is_unknown(write, cli):
    write(CLEAN, "good/server.py")
    write("x = 1", "other/x.py")
    result = cli("good", "other")
    assert result.exit_code == 2
    assert [row.split()[:2] for row in result.output.splitlines()[-2:]] == [
        ["good", "stateless"],
        ["other", "unknown"],
    ]


@pytest.mark.parametrize(
    "ignored",
    [
        "cart = []  # mcp-bridge: ignore[implicit-state] one user only",
        "# MCP-Bridge: Ignore[sdk-v1, Implicit-State]: one user only\ncart = []",
    ],
)
def test_an_ignore_with_a_reason_clears_the_finding_and_the_verdict(cart, write, cli, ignored):
    write(cart.replace("cart = []", ignored))
    result = report(cli)
    assert (result["verdict"], result["findings"]) == ("stateless", [])
    assert [finding["reason"] for finding in result["suppressed"]] == ["one user only"]


@pytest.mark.parametrize("comment", ["ignore[implicit-state]", "ignore because", "ignore[implicit] because"])
def test_a_faulty_ignore_is_explained(cart, write, cli, comment):
    write(cart.replace("cart = []", f"cart = []  # mcp-bridge: {comment}"))
    result = cli()
    assert result.exit_code == 1
    assert "server.py:3: an ignore needs a known rule and a reason" in result.output


def test_a_baseline_survives_moved_lines_and_shows_what_is_new(cart, write, cli):
    assert cli("--write-baseline", "known.json").exit_code == 0
    moved = "import os\n\n" + cart.replace("cart = []", "cart: list[str] = []")
    write(moved)
    assert cli("--baseline", "known.json").exit_code == 0
    assert report(cli, "--baseline", "known.json")["verdict"] == "needs-session"
    write(moved + "wishes = []\n@mcp.tool()\ndef wish(item):\n    wishes.append(item)\n    return wishes\n")
    assert [finding["symbol"] for finding in report(cli, "--baseline", "known.json")["findings"]] == [
        "wishes"
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"version": 2, "findings": []}', "not in format version 1"),
        ('{"version": 1,', "line 1"),
        ("[]", "is not a baseline"),
        ('{"version": 1, "findings": [7]}', "is not a baseline"),
    ],
)
def test_a_bad_baseline_is_refused(cart, cli, content, message):
    Path("known.json").write_text(content)
    result = cli("--baseline", "known.json")
    assert result.exit_code == 2
    assert message in result.output


def test_explain(cli):
    assert "Return a handle" in cli("--explain", "implicit-state").output
    unknown = cli("--explain", "nope")
    assert unknown.exit_code == 2
    assert "implicit-state" in unknown.output


def test_the_suggested_command_uses_the_declared_entry_point(cart, write, cli):
    write('[project.scripts]\n"shop; x" = "server:main"', "pyproject.toml")
    assert report(cli)["servers"][0]["command"] == "mcp-bridge serve --sessions caller -- 'shop; x'"


@pytest.mark.parametrize(
    ("ending", "command"),
    [
        ("", "SERVER_COMMAND"),
        ('if __name__ == "__main__": mcp.run()', "python -m shop.server"),
        ("--- shop/__main__.py\nimport shop.server", "python -m shop"),
    ],
)
def test_a_package_is_run_only_by_a_module_that_starts_it(cart, write, cli, ending, command):
    Path("server.py").unlink()
    write(f"--- shop/__init__.py\npass\n--- shop/server.py\n{cart}{ending}")
    assert report(cli)["servers"][0]["command"] == f"mcp-bridge serve --sessions caller -- {command}"


def test_the_code_is_never_run(cart, write, cli):
    write("open('ran', 'w')\n" + cart)
    assert cli().exit_code == 1
    assert not Path("ran").exists()


def test_help_loads_no_parser():
    script = "import sys, bridge.cli.audit; print('bridge.audit' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
