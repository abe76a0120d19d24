"""The project as users get it: from a wheel or from git, beside an old SDK, outside the checkout."""

import subprocess
import sys

import pytest

from tests.support.clients import EVERYTHING, Client, StdioWire
from tests.support.programs import ROOT, program

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_it_runs_in_one_environment_with_the_old_sdk(stage, tmp_path, source):
    if source == "wheel":
        subprocess.run([*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif program("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", tmp_path / "venv", package, "mcp==1.30.0"], check=True)
    bridge, python, server = (
        tmp_path / "venv/bin/mcp-bridge",
        tmp_path / "venv/bin/python",
        tmp_path / "old.py",
    )
    server.write_bytes((ROOT / "examples/old_server.py").read_bytes())

    client = Client(
        StdioWire(await stage.process([bridge, "wrap", "--", python, server], cwd=tmp_path)), EVERYTHING
    )
    asked = await client.call("clear_notes")
    assert (await asked.answer({"action": "accept", "content": {"sure": True}})).text == "Deleted."
    for options, expected in [(["--format", "html"], "clear_notes"), (["--diff"], "blocked")]:
        audit = subprocess.run(
            [bridge, "audit", *options, server], cwd=tmp_path, capture_output=True, text=True
        )
        assert expected in audit.stdout + audit.stderr
