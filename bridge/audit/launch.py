"""The `mcp-bridge serve` command that suits a server."""

import shlex
import tomllib
from itertools import takewhile
from pathlib import Path

from bridge.audit.checks.server import Server
from bridge.audit.checks.sessions import has_stdio, serves_http
from bridge.audit.report import Verdict
from bridge.audit.source.files import shown
from bridge.audit.source.project import Project


def serve_command(server: Server, verdict: Verdict) -> str | None:
    if verdict == "unknown":
        return None
    # Callers share a pooled server, so state in code that went unread would leak between them.
    is_whole = not server.solver.exhausted and all(each.by_design for each in server.project.skipped)
    mode = "pooled" if verdict == "stateless" and is_whole else "caller"
    target = (
        "SERVER_URL"
        if serves_http(server) and not has_stdio(server)
        else f"-- {shlex.join(_start_command(server))}"
    )
    return f"mcp-bridge serve --sessions {mode} {target}"


def _start_command(server: Server) -> list[str]:
    project = server.project
    if script := _console_script(project):
        return [script]
    for folder, package in project.packages().items():
        entry = package.get("bin") or package.get("main")
        entry = next(iter(entry.values()), None) if isinstance(entry, dict) else entry
        if folder == project.root and isinstance(entry, str):
            return ["node", _argument(folder / entry)]
    starts = server.sdk_calls("run", "connect", "stdio_server", "start", "serveStdio")
    path = (starts[0].site if starts else server.reach.handlers[0].site).path
    if path.suffix == ".py":
        return _python_command(path, project)
    return ["npx", "tsx", _argument(path)] if path.suffix.endswith("ts") else ["node", _argument(path)]


def _console_script(project: Project) -> str | None:
    try:
        scripts = tomllib.loads(project.manifests[project.root / "pyproject.toml"])["project"]["scripts"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    return next(iter(scripts), None) if isinstance(scripts, dict) else None


def _python_command(path: Path, project: Project) -> list[str]:
    """A file in a package is run as a module, or its imports would fail."""
    packages = [*takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)][::-1]
    if not packages:
        return ["python", _argument(path)]
    if (packages[0] / "__main__.py").exists():
        return ["python", "-m", packages[0].name]
    if any("__main__" in line for line in project.lines(path)):
        return ["python", "-m", ".".join([*(each.name for each in packages), path.stem])]
    return ["SERVER_COMMAND"]


def _argument(path: Path) -> str:
    """A path that an interpreter will not take for an option."""
    name = shown(path)
    return f"./{name}" if name.startswith("-") else name
