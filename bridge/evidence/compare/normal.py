"""What a server sent, without the parts that differ between eras or SDKs and mean nothing to a user."""

from typing import Any

from bridge.evidence.client import Json
from bridge.protocol.errors import RESOURCE_NOT_FOUND

_OF_AN_ERA = frozenset({"resultType", "ttlMs", "cacheScope", "execution", "elicitationId", "task"})
_DEFAULTS = {"isError": False, "required": False, "mode": "form", "includeContext": "none"}
_PROTOCOL_META = ("io.modelcontextprotocol/", "mcp-bridge/", "progressToken")
_SCHEMAS = frozenset({"inputSchema", "outputSchema", "requestedSchema"})
_NAMED_SCHEMAS = frozenset({"properties", "$defs", "definitions"})
_VALUES = frozenset({"default", "const", "enum", "examples"})
# The server's own data, in which an empty value differs from none.
_DATA = frozenset({"structuredContent", "data", "input", "metadata"})
# The Python SDK 1.x gives 0 to any exception, and the new revision has withdrawn the other code.
_OLD_CODES = (0, RESOURCE_NOT_FOUND)


def normal(value: Any) -> Any:
    if isinstance(value, list):
        return [normal(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, each in value.items():
        if key in _SCHEMAS:
            each = _schema(each)
        elif key == "_meta" and isinstance(each, dict):
            each = {name: entry for name, entry in each.items() if not name.startswith(_PROTOCOL_META)}
        elif key not in _DATA:
            each = normal(each)
        empty = each is None or (key not in _DATA and each in ("", [], {}))
        if not (empty or key in _OF_AN_ERA or each == _DEFAULTS.get(key)):
            kept[key] = each
    return kept


def _schema(schema: Any, name: str | None = None) -> Any:
    """`name` is that of a field or definition. Made-up titles and the order of `required` say nothing."""
    if isinstance(schema, list):
        return [_schema(each, "") for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    for key, each in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(each, dict):
            kept[key] = {field: _schema(part, field) for field, part in each.items()}
        elif key == "required" and isinstance(each, list):
            kept[key] = sorted(each, key=str)
        elif not (key == "title" and _made_up(str(each), name)):
            kept[key] = each if key in _VALUES else _schema(each, "")
    return kept


def _made_up(title: str, name: str | None) -> bool:
    """Pydantic titles a schema after its class and a field after its name. SDK 2.x leaves those out."""
    if name is None:
        return title.isidentifier()
    return title.lower() == name.lower().replace("_", " ").strip()


def forget_renumbering(old: Json, new: Json) -> None:
    """Of two errors, keep only the text when a migration had to change the code."""
    if old.get("code") in _OLD_CODES and old.get("code") != new.get("code"):
        for error in (old, new):
            error.pop("code", None)
            error.pop("data", None)
