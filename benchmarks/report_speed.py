"""Time `mcp-bridge report` on made-up usage logs, and watch its memory. Needs Linux."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from bridge.telemetry.logs import timestamp
from bridge.telemetry.usage import QuestionRecord, RequestRecord


def write_log(path: Path, lines: int, tool_of: Callable[[int], str]) -> None:
    """One line in ten is a question, and one request in five comes from a legacy client."""
    chance = random.Random(0)
    with path.open("wb") as log:
        for line in range(lines):
            tool, revision = tool_of(line), "2025-06-18" if chance.random() < 0.2 else "2026-07-28"
            common = {"v": 1, "time": timestamp(), "server": "default"}
            record = (
                QuestionRecord("elicitation.form", "tools/call", (tool,), **common)
                if chance.random() < 0.1
                else RequestRecord("tools/call", tool, f"client-{line % 7}", revision, "complete", **common)
            )
            log.write(msgspec.json.encode(record) + b"\n")


def measure(path: Path, lines: int) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "bridge", "report", "--format", "json", str(path)]
    with tempfile.TemporaryFile() as output:
        _, _, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        assert json.load(output)["records"] == lines
    return f"{seconds:5.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss >> 10} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report_speed", description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000, help="Default: a million.")
    lines = parser.parse_args().lines
    names = {"50 tools": lambda line: f"tool_{line % 50}", "a new name on every line": "tool_{}".format}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "usage.jsonl")
        for label, tool_of in names.items():
            write_log(path, lines, tool_of)
            print(f"{lines:,} lines, {label:24} {measure(path, lines)}", flush=True)


if __name__ == "__main__":
    main()
