"""The tables, held against the two SDKs themselves."""

import json
import pkgutil
import subprocess
from pathlib import Path

from mcp import types

from bridge.audit.port import sdk

PYTHON_1X = Path(__file__).parents[3] / ".envs/py-1.30.0/bin/python"
LIST_DEFINITIONS = """
import json, sys, mcp.server.fastmcp
print(json.dumps([
    f"{name}.{member}"
    for name, module in sys.modules.items() if name.startswith("mcp.") and "._" not in name
    for member, value in vars(module).items()
    if member.isidentifier() and member[0] != "_" and getattr(value, "__module__", None) == name
]))
"""


def exists(dotted):
    try:
        pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_1x_definition_is_ported_or_blocks():
    names = json.loads(subprocess.check_output([PYTHON_1X, "-c", LIST_DEFINITIONS]))
    assert "mcp.server.fastmcp.server.FastMCP" in names
    assert [name for name in names if not sdk.removed(name) and not exists(sdk.renamed(name))] == []


def test_fields_are_those_of_2x():
    for name, fields in sdk.FIELDS.items():
        assert fields - {"_meta", "meta"} == getattr(types, name).model_fields.keys() - {
            "meta",
            "result_type",
        }
    aliases = {
        field.alias: name
        for model in vars(types).values()
        for name, field in (
            model.model_fields if isinstance(model, type) and hasattr(model, "model_fields") else {}
        ).items()
    }
    assert {old: aliases[old] for old in sdk.CAMEL_CASE_FIELDS} == {
        old: sdk.snake_case(old) for old in sdk.CAMEL_CASE_FIELDS
    }
