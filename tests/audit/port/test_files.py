import codecs
import subprocess
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bridge.audit.port import run
from bridge.audit.port.plan import Outcome, plan
from bridge.audit.port.project import Project

SERVERS = [path.read_text() for path in sorted(Path(__file__).with_name("servers").glob("*.py"))]
SAMPLE = "# coding: utf-8\n# café\n" + SERVERS[1]
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin-1": lambda text: text.replace("utf-8", "latin-1").encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_file_keeps_the_form_it_was_saved_in(port, save):
    clean = port(SAMPLE).server
    assert port(save(SAMPLE)).files["server.py"] == save(clean)


def test_utf16_is_refused_by_name(port):
    result = port(SERVERS[0].encode("utf-16"))
    assert result.status == 1
    assert "UTF-8" in result.err


@pytest.mark.parametrize("form", ["crlf", "latin-1", "no final newline"])
def test_diff_is_a_patch_that_gives_the_same_as_fix(port, form):
    original = SAVED_AS[form](SAMPLE + "x: FastMCP")
    subprocess.run(["git", "apply", "-"], input=port(original, write=False).out, check=True)
    assert Path("server.py").read_bytes() == port(original).files["server.py"] != original


def test_keeps_modes_and_links(port, tmp_path):
    real = tmp_path / "real.txt"
    real.write_text("from mcp import McpError\n")
    real.chmod(0o750)
    Path("app").mkdir()
    Path("app/server.py").symlink_to(real)
    assert port(path="app")["real.txt"] == "from mcp import MCPError\n"
    assert Path("app/server.py").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o750


def test_failed_write_is_undone(port, monkeypatch):
    replace = Path.replace

    def fail_on_second(source, target):
        if target.name == "b.py":
            raise OSError("disk full")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_on_second)
    result = port(files=dict.fromkeys(["a.py", "b.py"], "from mcp import McpError\n"))
    assert result.status == 2
    assert "disk full" in result.err


def test_each_path_is_ported_on_its_own(tmp_path):
    for name, source in ("good", "from mcp import McpError"), ("bad", "from mcp.types import Cursor"):
        (tmp_path / f"{name}.py").write_text(source)
    assert run([tmp_path / "bad.py", tmp_path / "good.py"], write=True) == 1
    assert (tmp_path / "good.py").read_text() == "from mcp import MCPError"


def test_deep_nesting(port):
    chain = "".join(f"a{n + 1} = a{n}\n" for n in range(2000))
    result = port(
        f"import mcp\na0 = mcp.Tool()\n{chain}a2000.inputSchema\nx = {'[' * 3000}{']' * 3000}", write=False
    )
    assert result.status == 1
    assert "type annotation" in result.err


@settings(derandomize=True, max_examples=40, deadline=None, database=None, phases=[Phase.generate])
@given(st.sampled_from(SERVERS), st.data())
def test_comments_and_blank_lines_survive_anywhere(tmp_path_factory, source, data):
    lines = source.splitlines()
    places = data.draw(st.lists(st.integers(1, len(lines) - 1), min_size=10, max_size=60, unique=True))
    for place in places:
        lines[place] += data.draw(st.sampled_from(["  # é{}.", "\n# é{}.", "\n\n        # é{}.\n"])).format(
            place
        )
    path = tmp_path_factory.mktemp("comments") / "server.py"
    path.write_text("\n".join(lines), "utf-8")
    project = Project(path)
    assert plan(project) is Outcome.READY
    ported = project.changed[0].after.decode()
    compile(ported, "server.py", "exec")
    assert [ported.count(f"# é{place}.") for place in places] == [1] * len(places)
