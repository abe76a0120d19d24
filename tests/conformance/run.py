"""Runs the official conformance suite against the bridge. Exits with 0 only for full scores."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from tests.support.fixtures import Stage
from tests.support.programs import NODE_MODULES, ROOT, node, old_python

HERE = Path(__file__).parent
SUITE = NODE_MODULES / "@modelcontextprotocol/conformance"
REVISIONS = ("2026-07-28", "2025-11-25")
CLIENT_SCENARIOS = ("initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry")
# Unscored scenarios that the bridge does not pass by design. docs/translation.md gives the reasons.
EXPECTED_TO_FAIL = {"tasks-required-task-error"}


def required(revision):
    listing = (SUITE / f"requirements/{revision}.yaml").read_text()
    return re.findall(
        r"^\s*- (\S+)", listing.partition("\nserver:")[2].partition("\nclient:")[0], re.MULTILINE
    )


async def faults(*arguments):
    """Each scenario that ran, with its failures and warnings."""
    with tempfile.TemporaryDirectory() as folder:
        command = node(SUITE / "dist/index.js", *arguments, "-o", folder)
        await asyncio.to_thread(subprocess.run, command, capture_output=True, cwd=ROOT)
        return {
            re.sub(r"-\d{4}-\d\d-\d\dT.*", "", report.parent.name).removeprefix("server-"): [
                f"{check['status']} {check['id']}: {check.get('errorMessage', '')}"
                for check in json.loads(report.read_text())
                if check["status"] in ("FAILURE", "WARNING")
            ]
            for report in sorted(Path(folder).rglob("checks.json"))
        }


def score(title, scenarios, found):
    failed = {name: found.get(name, ["it did not run"]) for name in scenarios if found.get(name) != []}
    for name, reasons in failed.items():
        print(f"{title}: {name}{' (by design)' if name in EXPECTED_TO_FAIL else ''}", *reasons, sep="\n    ")
    return f"{title}: {len(scenarios) - len(failed)}/{len(scenarios)}", failed.keys() <= EXPECTED_TO_FAIL


async def main():
    version = subprocess.run([node("")[0], "--version"], capture_output=True, text=True).stdout
    if int(version[1:].partition(".")[0]) < 22:
        sys.exit(f"The conformance suite needs Node 22 or later on PATH, not {version.strip()}")
    scored, others = [], []
    async with AsyncExitStack() as stack:
        stage = Stage(stack, None)
        fixture = await stage.http_server([old_python(), HERE / "fixture.py"])
        bridge = await stage.serve("--config", HERE / "settings.toml", f"{fixture.base}/mcp")
        for revision in REVISIONS:
            found = await faults("server", "--url", bridge.wire.url, "--requirements", revision)
            scored.append(score(revision, required(revision), found))
            others.append(score(f"{revision} unscored", sorted(found.keys() - required(revision)), found))
    found, driver = {}, f"{shlex.quote(sys.executable)} -m tests.conformance.driver"
    for scenario in CLIENT_SCENARIOS:
        found |= await faults(
            "client", "--command", driver, "--scenario", scenario, "--spec-version", REVISIONS[1]
        )
    others.append(score("as a legacy client", CLIENT_SCENARIOS, found))
    for scores in (others, scored):
        print(", ".join(line for line, _ in scores))
    return not all(full for _, full in scored + others)


sys.exit(asyncio.run(main()))
