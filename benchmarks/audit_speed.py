"""Time and peak memory of `mcp-bridge audit` on generated servers of growing size.

Run `python benchmarks/audit_speed.py [PATH...]`. Each PATH is measured as well. Needs a POSIX system.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (1_000, 25_000, 50_000, 100_000, 200_000)
RUNS = 3

PYTHON_SHARED = """\
from mcp.server.fastmcp import FastMCP
mcp = FastMCP("generated")
def reply(**fields):
    return {"ok": True, **fields}
"""
PYTHON_UNIT = """\
from shared import mcp, reply
class Shelf@N:
    def __init__(self):
        self.items = {}
        self.pages = {}

    def page(self, url):
        if url not in self.pages:
            self.pages[url] = download(url, timeout=30)
        return self.pages[url]

    def put(self, key, url):
        rows = [row.strip() for row in self.page(url).splitlines() if row]
        self.items[key] = {"rows": rows, "count": len(rows)}

shelf@N = Shelf@N()

@mcp.tool(name="put_@N")
async def put@N(key: str, url: str):
    shelf@N.put(key, url)
    return reply(key=key, text=f"stored {key}")

@mcp.tool(name="get_@N")
async def get@N(key: str):
    return reply(item=shelf@N.items.get(key))
"""
TYPESCRIPT_SHARED = """\
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
export const server = new McpServer({ name: "generated", version: "1" });
export const reply = (fields: object) => ({ content: [{ type: "text", text: JSON.stringify(fields) }] });
"""
TYPESCRIPT_UNIT = """\
import { server, reply } from "./shared.js";
class Shelf@N {
  items = new Map<string, object>();
  private pages = new Map<string, string>();

  async page(url: string): Promise<string> {
    if (!this.pages.has(url)) {
      this.pages.set(url, await download(url, { timeout: 30 }));
    }
    return this.pages.get(url)!;
  }

  async put(key: string, url: string) {
    const rows = (await this.page(url)).split(",").map((row) => row.trim());
    this.items.set(key, { rows, count: rows.length });
  }
}
const shelf@N = new Shelf@N();

server.tool("put_@N", { key: z.string(), url: z.string() }, async ({ key, url }) => {
  await shelf@N.put(key, url);
  return reply({ key, text: `stored ${key}` });
});

server.tool("get_@N", { key: z.string() }, async ({ key }) => reply({ item: shelf@N.items.get(key) }));
"""
LANGUAGES = {".py": (PYTHON_SHARED, PYTHON_UNIT), ".ts": (TYPESCRIPT_SHARED, TYPESCRIPT_UNIT)}


def generate(folder: Path, suffix: str, lines: int) -> None:
    """Each unit has two tools, one piece of state and one cache. A file holds ten."""
    shared, unit = LANGUAGES[suffix]
    (folder / f"shared{suffix}").write_text(shared)
    units = [unit.replace("@N", str(number)) for number in range(lines // unit.count("\n"))]
    for start in range(0, len(units), 10):
        (folder / f"part{start}{suffix}").write_text("".join(units[start : start + 10]))


def run_once(path: Path) -> tuple[float, float, int, int]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "bridge", "audit", "--format", "json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    seconds = time.perf_counter() - started
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    report = json.loads(output)
    state = sum(finding["kind"] == "cross-call-state" for finding in report["findings"])
    return seconds, megabytes, report["servers"][0]["lines"], state


def measure(label: str, path: Path) -> None:
    seconds, megabytes, lines, state = min(run_once(path) for _ in range(RUNS))
    print(f"{label:24} {lines:8,} lines {seconds:6.2f} s {megabytes:5.0f} MB {state:6,} state variables")


def main() -> None:
    for argument in sys.argv[1:]:
        measure(Path(argument).name, Path(argument))
    for suffix in LANGUAGES:
        for lines in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                generate(Path(folder), suffix, lines)
                measure(f"generated {suffix}", Path(folder))


if __name__ == "__main__":
    main()
