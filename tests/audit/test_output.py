"""Each format says the same, and keeps a user's text as text."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from bridge.audit.output import progress

HOSTILE = "<script>alert(1)</script>\x1b[31m|`[x](y)`::%0A"


@pytest.fixture
def hostile(cart, write):
    source = cart.replace("@mcp.tool()", f"@mcp.tool(name='{HOSTILE}')", 1)
    Path("server.py").unlink()
    write(source.replace("cart = []", f"cart = []  # {HOSTILE}"), "a,b c/server.py")


def test_json(cart, cli):
    document = json.loads(cli("--format", "json").output)
    [finding] = document["findings"]
    assert document["verdict"] == "needs-session"
    assert (
        finding.items()
        >= {"kind": "cross-call-state", "file": "server.py", "line": 3, "symbol": "cart"}.items()
    )
    assert [(each["line"], each["note"], each["tools"]) for each in finding["related"]] == [
        (7, "written", ["add"]),
        (11, "read", ["checkout"]),
    ]


def test_sarif(hostile, cli):
    document = json.loads(cli("--format", "sarif").output)
    [run] = document["runs"]
    [result] = run["results"]
    assert (document["version"], result["level"]) == ("2.1.0", "error")
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%2Cb%20c/server.py"},
        "region": {"startLine": 3},
    }
    assert r"\[x\](y)" in result["message"]["text"]


def test_github_annotations(hostile, cli):
    finding, verdict = cli("--format", "github").output.splitlines()
    assert finding.startswith("::error file=a%2Cb c/server.py,line=3,title=implicit-state::`cart` carries")
    assert "::%250A" in finding
    assert verdict.startswith("::notice title=. is needs-session::")


def test_markdown(hostile, cli):
    [row] = [line for line in cli("--format", "markdown").output.splitlines() if "server.py:3" in line]
    assert len(re.findall(r"(?<!\\)\|", row)) == 4
    assert "<script>" not in re.sub(r"(`+).+?\1(?!`)", "", row)


@pytest.mark.parametrize("name", ["text", "json", "sarif", "github", "markdown", "html"])
def test_no_format_passes_on_a_control_character(hostile, cli, name):
    cli("--format", name, "-o", "report")
    assert "\x1b" not in Path("report").read_text(encoding="utf-8")
    assert "[31m" in Path("report").read_text(encoding="utf-8")


def test_the_page_in_a_browser(hostile, cli, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    page = cli("a,b c", "a,b c", "--format", "html").output
    assert "<script" not in page
    assert not re.search(r"\bsrc=|url\(|<link", page)
    # The page forbids scripts, so the probe goes into a copy without that policy.
    probe = """<script>
      const boxes = [...document.querySelectorAll("#diagram-1 rect")].map((b) => b.getBoundingClientRect());
      const labels = [...document.querySelectorAll("#diagram-1 rect + text")];
      const target = document.querySelector(document.querySelector("#diagram-1 a").getAttribute("href"));
      document.body.textContent = "PROBE" + JSON.stringify({
        order: labels.map((label, i) => [boxes[i].x, label.textContent.slice(0, 8)]),
        fit: labels.every((label, i) => label.getBoundingClientRect().width < boxes[i].width),
        links: document.querySelectorAll("#diagram-1 path").length,
        rows: document.querySelector("table").rows.length,
        linked: target.textContent.includes("server.py:3"),
      }).replaceAll("<", "") + "END";
    </script>"""
    Path("page.html").write_text(re.sub("<meta http-equiv.*", "", page) + probe, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--no-first-run", f"--user-data-dir={tmp_path / '.profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run(
        [browser, *flags, (tmp_path / "page.html").as_uri()], capture_output=True, text=True
    )
    seen = json.loads(re.search("PROBE({.*})END", shown.stdout)[1])
    assert [label for _, label in sorted(seen.pop("order"))] == ["script&gt;", "cart", "checkout"]
    assert seen == {"fit": True, "links": 2, "rows": 3, "linked": True}


@pytest.mark.parametrize(("is_terminal", "is_shown"), [(True, True), (False, False)])
def test_a_long_run_shows_progress_on_a_terminal_only(monkeypatch, capsys, is_terminal, is_shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar() as advance:
        advance(1, 4)
    assert ("Reading" in capsys.readouterr().err) == is_shown
