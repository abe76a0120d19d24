"""The outside programs and test servers. A test that needs a missing one skips, and says why."""

import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SERVERS = ROOT / "tests/servers"
NODE_MODULES = ROOT / ".envs/node/node_modules"
BRIDGE = [sys.executable, "-m", "bridge"]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def old_python(version="1.30.0"):
    """An interpreter that has this version of the Python SDK."""
    path = ROOT / f".envs/py-{version}/bin/python"
    return str(path) if path.exists() else pytest.skip(f"SDK {version} is not set up: run `make test`")


def node(script, *arguments):
    """Published servers listen on every interface unless loopback.cjs stops them."""
    if not NODE_MODULES.exists():
        pytest.skip("the Node packages are not set up: install Node and run `make test`")
    return [program("node"), "--require", str(SERVERS / "loopback.cjs"), str(script), *arguments]


def published(name, *arguments):
    return node(NODE_MODULES / f"@modelcontextprotocol/server-{name}/dist/index.js", *arguments)


def sdk_server(sdk, transport="stdio"):
    """The same tools on any SDK, such as `py-1.9.4` or `ts-1.32.3`. Over HTTP it listens on $PORT."""
    language, version = sdk.split("-")
    if language == "py":
        return [old_python(version), str(SERVERS / "python_sdk.py"), transport]
    package = "@modelcontextprotocol/sdk" if version == "1.32.3" else f"sdk-{version}"
    return node(SERVERS / "typescript_sdk.mjs", str(NODE_MODULES / package), transport)
