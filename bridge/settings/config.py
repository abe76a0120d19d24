"""`--config`: TOML, or the `mcpServers` or `servers` JSON that clients keep."""

import difflib
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import json5
from pydantic import TypeAdapter, ValidationError

from bridge.settings import (
    Checked,
    HttpSettings,
    ProcessSettings,
    ServerSettings,
    SettingsError,
    ToolSettings,
    read_text,
)
from bridge.settings.environment import Environment

Table = dict[str, Any]

_NAME = re.compile(r"[^/?#%\x00-\x1f]+")
_TRANSPORTS = {"sse": "sse", "streamablehttp": "streamable-http", "http": "auto", "stdio": "auto"}
_PATHS = ("cwd", "ca_file", "auth_tokens", "usage_log")
_OWN_TABLE_ONLY = ("command", "url")


def _known(*classes: type[Checked]) -> dict[str, Any]:
    return {each.name: each.type for kind in classes for each in fields(kind)}


def load(path: str, environment: Environment) -> tuple[Table, dict[str, Table]]:
    """The settings at the top level, and each server's own."""
    try:
        return _Reader(Path(path), environment).read()
    except RecursionError:
        raise SettingsError(f"{path} is nested too deeply") from None


class _Reader:
    def __init__(self, path: Path, environment: Environment) -> None:
        self._path, self._environment = path, environment
        text = read_text(path)
        self._foreign = text.lstrip().startswith(("{", "/"))
        try:
            self._document = (
                json5.loads(text, allow_duplicate_keys=False) if self._foreign else tomllib.loads(text)
            )
        except ValueError as invalid:
            raise SettingsError(
                f"{path} is not valid {'JSON' if self._foreign else 'TOML'}: {invalid}"
            ) from None

    def _mistake(self, where: str, fix: str) -> SettingsError:
        return SettingsError(f"{self._path}: {where}: {fix}")

    def _table(self, value: object, where: str) -> Table:
        if not isinstance(value, dict):
            raise self._mistake(where, "write a table of names and values")
        return dict(value)

    def read(self) -> tuple[Table, dict[str, Table]]:
        top = self._table(self._document, "the top level")
        if self._foreign and "mcp" in top:  # VS Code's settings.json
            top = self._table(top["mcp"], "mcp")
        section = next((key for key in ("mcpServers", "mcp_servers") if key in top), "servers")
        servers = {}
        for name, entry in self._table(top.pop(section, {}), section).items():
            where = f"{section}.{name}"
            if not _NAME.fullmatch(name):
                raise self._mistake(where, "the name becomes part of a URL, so leave out / ? # and %")
            entry = self._table(entry, where)
            if entry.pop("disabled", False) is not True and entry.pop("enabled", True) is not False:
                servers[name] = self._settings(
                    self._translate(entry, where), _known(ServerSettings), f"{where}."
                )
        known = _known(HttpSettings, ProcessSettings, ServerSettings)
        return self._settings(top, {k: v for k, v in known.items() if k not in _OWN_TABLE_ONLY}, ""), servers

    def _translate(self, entry: Table, where: str) -> Table:
        """The keys that clients use, in the bridge's terms."""
        if "command" in entry or "args" in entry:
            command, arguments = entry.get("command"), entry.pop("args", None)
            if isinstance(command, str):
                whole_line = (
                    arguments is None
                    and " " in command
                    and not Path(command).exists()
                    and "\\" not in command
                )
                command = shlex.split(command) if whole_line else [command]
            if not isinstance(command, list) or not isinstance(arguments, list | None):
                raise self._mistake(where, 'write command = "program" and args = ["its", "arguments"]')
            entry["command"] = [*command, *(arguments or ())]
        for alias in ("serverUrl", "httpUrl"):
            if alias in entry:
                entry["url"] = entry.pop(alias)
        if "headers" in entry:
            headers = self._table(entry.pop("headers"), f"{where}.headers")
            entry["header"] = [f"{name}: {value}" for name, value in headers.items()]
        for key in ("type", "transport"):
            if key in entry:
                kind = str(entry.pop(key))
                entry["transport"] = _TRANSPORTS.get(re.sub("[-_]", "", kind.lower()), kind)
        if "envFile" in entry:
            raise self._mistake(f"{where}.envFile", "export its variables, and name them in env as ${VAR}")
        if self._foreign and isinstance(entry.get("tools"), list):  # Copilot's list of allowed tools
            entry["allow_tool"] = entry.pop("tools")
        if self._foreign and "disabledTools" in entry:
            entry["deny_tool"] = entry.pop("disabledTools")
        return entry

    def _settings(self, table: Table, known: Mapping[str, Any], prefix: str) -> Table:
        settings = {}
        for given, value in table.items():
            key = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", given).lower()
            if key not in known:
                close = difflib.get_close_matches(key, known, 1, 0.85 if self._foreign else 0.6)
                if self._foreign and not close:
                    continue  # a client's own setting
                raise self._mistake(
                    prefix + given, f"no such key{f'; did you mean {close[0]}?' if close else ''}"
                )
            settings[key] = self._value(known[key], self._expand(value, prefix + given), prefix + given)
            if key in _PATHS and settings[key]:
                settings[key] = str(self._path.parent / Path(settings[key]).expanduser())
            elif key == "root":
                settings[key] = tuple(
                    str(self._path.parent / Path(root).expanduser()) for root in settings[key]
                )
        return settings

    def _expand(self, value: Any, where: str) -> Any:
        if isinstance(value, dict):
            return {key: self._expand(each, f"{where}.{key}") for key, each in value.items()}
        if isinstance(value, list):
            return [self._expand(each, where) for each in value]
        if not isinstance(value, str):
            return value
        if "${input:" in value:
            raise self._mistake(
                where, "the bridge cannot prompt for ${input:...}; write ${VAR} and export VAR"
            )
        folder = self._path.resolve().parent
        workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        value = value.replace("${workspaceFolder}", str(workspace)).replace("${userHome}", str(Path.home()))
        return self._environment.expand(value, f"{self._path}: {where}")

    def _value(self, kind: Any, value: Any, where: str) -> Any:
        if kind == tuple[str, ...] and isinstance(value, str):
            value = [value]
        if kind == Mapping[str, str] and isinstance(value, dict):
            value = {
                name: str(each).lower() if isinstance(each, bool) else each for name, each in value.items()
            }
        try:
            return TypeAdapter(
                kind, config={"coerce_numbers_to_str": True, "allow_inf_nan": False}
            ).validate_python(value)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            fix = first["msg"]
            if first["type"] == "unexpected_keyword_argument":
                fix = f"no such key; a tool has {' and '.join(_known(ToolSettings))}"
            raise self._mistake(".".join([where, *map(str, first["loc"])]), fix) from None
