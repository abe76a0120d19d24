"""`--config`: TOML, or the `mcpServers` or `servers` JSON that clients keep."""

import difflib
import os
import re
import shlex
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import json5
from pydantic import ConfigDict, TypeAdapter, ValidationError

from bridge.settings import HttpSettings, ProcessSettings, ServerSettings, SettingsError, read_text
from bridge.settings.environment import Environment

Table = dict[str, Any]

_SETTINGS = {
    each.name: (kind, each.type)
    for kind in (HttpSettings, ProcessSettings, ServerSettings)
    for each in fields(kind)
}
_TOP_KEYS = [*(_SETTINGS.keys() - {"command", "url"}), "servers", "headers"]
_SERVER_KEYS = [
    *(each.name for each in fields(ServerSettings)),
    *("args", "headers", "env_file", "disabled", "enabled"),
]
# What clients call the same things, as `_bare` writes it.
_ALIASES = {
    "mcpservers": "servers",
    **dict.fromkeys(("serverurl", "httpurl"), "url"),
    **dict.fromkeys(("type", "transporttype"), "transport"),
    **dict.fromkeys(("includetools", "enabledtools"), "allow_tool"),
    **dict.fromkeys(("excludetools", "disabledtools"), "deny_tool"),
}
# Clients fall back from "http" to HTTP+SSE, so servers of both kinds are listed under it.
_TRANSPORTS = {"sse": "sse", "streamablehttp": "streamable-http"} | dict.fromkeys(
    ("http", "stdio", "local"), "auto"
)
_PATHS = ("cwd", "ca_file", "auth_tokens", "usage_log", "root")
_LENIENT = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def _bare(name: str) -> str:
    """The same for max_calls, max-calls and maxCalls."""
    return re.sub(r"[-_\s]", "", name).lower()


class ConfigFile:
    def __init__(self, path: str, environment: Environment) -> None:
        self._path, self._environment = path, environment
        self._text = read_text(path)
        self._is_json = path.lower().endswith((".json", ".jsonc")) or self._text.lstrip().startswith(
            ("{", "/")
        )
        self._folder = Path(path).absolute().parent
        workspace = self._folder.parent if self._folder.name in (".vscode", ".cursor") else self._folder
        self._predefined = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),  # noqa: PTH111 (Path.home raises for a user with no home)
            "pathSeparator": os.sep,
        }

    def read(self) -> tuple[Table, dict[str, Table | SettingsError]]:
        """The settings at the top level, and each server's own or the mistake in them."""
        document = self._parse()
        if self._is_json and "mcp" in document:  # VS Code's settings.json
            document = document["mcp"]
        top = self._with_keys(document, _TOP_KEYS, "")
        servers: dict[str, Table | SettingsError] = {}
        section = next((given for given in document if _bare(given) == "mcpservers"), "servers")
        for name, entry in self._table(top.pop("servers", {}), section).items():
            self._environment.hide(str(entry))  # also for a server that is switched off or unusable
            try:
                if (table := self._server(name, entry, f"{section}.{name}")) is not None:
                    servers[name] = table
            except SettingsError as mistake:
                servers[name] = mistake
        return self._settings(top, ""), servers

    def _server(self, name: str, entry: object, where: str) -> Table | None:
        """None for one that is switched off."""
        if not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
            raise self._mistake(where, "choose a name that can be part of a URL")
        table = self._with_keys(entry, _SERVER_KEYS, where)
        disabled = self._valid(bool, table.pop("disabled", False), f"{where}.disabled")
        enabled = self._valid(bool, table.pop("enabled", True), f"{where}.enabled")
        return self._settings(table, where) if enabled and not disabled else None

    def _parse(self) -> Any:
        try:
            if self._is_json:
                return self._table(json5.loads(self._text, allow_duplicate_keys=False), "the top level")
            return tomllib.loads(self._text)
        except (ValueError, RecursionError) as invalid:
            reason = str(invalid).replace("<string>:", "line ")
            raise self._mistake(f"not valid {'JSON' if self._is_json else 'TOML'}", reason) from None

    def _mistake(self, where: str, fix: str) -> SettingsError:
        return SettingsError(f"{self._path}: {where.lstrip('.')}: {fix}")

    def _table(self, value: object, where: str) -> Table:
        if not isinstance(value, dict):
            raise self._mistake(where, "write a table of names and values")
        return {name: each for name, each in value.items() if each is not None}

    def _with_keys(self, table: object, keys: Collection[str], where: str) -> Table:
        """The table, with each key as the bridge spells it."""
        known = {_bare(key): key for key in keys} | {
            bare: key for bare, key in _ALIASES.items() if key in keys
        }
        spelled: Table = {}
        for given, value in self._table(table, where or "mcp").items():
            if key := known.get(_bare(given)):
                if key in spelled and spelled[key] != value:
                    raise self._mistake(f"{where}.{given}", f"{key} is set twice: keep one")
                spelled[key] = value
            elif _bare(given) in map(_bare, (*_TOP_KEYS, *_SERVER_KEYS)):
                place = "at the top level" if where else "in a server's table, under servers"
                raise self._mistake(f"{where}.{given}", f"this key belongs {place}")
            elif close := difflib.get_close_matches(_bare(given), known, 1, 0.85 if self._is_json else 0.6):
                raise self._mistake(f"{where}.{given}", f"no such key; did you mean {known[close[0]]}?")
            elif not self._is_json:  # a client's file also holds the client's own settings
                raise self._mistake(f"{where}.{given}", "no such key; see docs/configuration.md")
        return spelled

    def _settings(self, table: Table, where: str) -> Table:
        self._translate(table, where)
        return {key: self._setting(key, value, f"{where}.{key}") for key, value in table.items()}

    def _translate(self, table: Table, where: str) -> None:
        """Put what clients write in the bridge's terms."""
        if "env_file" in table:
            raise self._mistake(f"{where}.envFile", "export its variables, and name them in env as ${VAR}")
        if "command" in table:
            table["command"] = self._command(table["command"], table.get("args"), where)
        table.pop("args", None)
        if "headers" in table:
            headers = self._table(table.pop("headers"), f"{where}.headers")
            given = self._valid(tuple[str, ...], table.get("header", ()), f"{where}.header")
            table["header"] = [*given, *(f"{name}: {value}" for name, value in headers.items())]
        if "env" in table:
            variables = self._table(table["env"], f"{where}.env").items()
            table["env"] = {name: str(v).lower() if isinstance(v, bool) else v for name, v in variables}
        if isinstance(transport := table.get("transport"), str):
            table["transport"] = _TRANSPORTS.get(_bare(transport), transport)
        # Copilot lists the tools that it allows. All of them is no reason to lift --allow-tool.
        if isinstance(table.get("tools"), list) and (allowed := table.pop("tools")) != ["*"]:
            table["allow_tool"] = allowed
        if table.get("allow_tool") == []:
            raise self._mistake(f"{where}.allow_tool", "name at least one tool, or disable the server")

    def _command(self, command: object, arguments: object, where: str) -> list[object]:
        if isinstance(command, str):
            is_file = os.path.exists(self._expanded(command, f"{where}.command"))  # noqa: PTH110
            whole_line = not (arguments or "\\" in command or is_file)
            try:
                command = shlex.split(command) if whole_line else [command.strip()]
            except ValueError:
                raise self._mistake(f"{where}.command", "close the quotation") from None
        if not (isinstance(command, list) and any(command[:1]) and isinstance(arguments, list | None)):
            raise self._mistake(where, 'write command = "program" and args = ["its", "arguments"]')
        return [*command, *(arguments or ())]

    def _setting(self, key: str, given: Any, where: str) -> Any:
        owner, kind = _SETTINGS[key]
        value = self._valid(kind, self._expanded(given, where), where)
        if key in _PATHS and value:
            value = tuple(map(self._located, value)) if isinstance(value, tuple) else self._located(value)
        try:
            owner(**{key: value})
        except SettingsError as mistake:
            raise self._mistake(where, str(mistake).partition(" ")[2]) from None
        return value

    def _located(self, path: str) -> str:
        return str(self._folder / os.path.expanduser(path))  # noqa: PTH111 (Path raises for an unknown user)

    def _expanded(self, value: Any, where: str) -> Any:
        if isinstance(value, Mapping):
            return {key: self._expanded(each, f"{where}.{key}") for key, each in value.items()}
        if isinstance(value, list):
            return [self._expanded(each, where) for each in value]
        if isinstance(value, str):
            return self._environment.expand(value, f"{self._path}: {where.lstrip('.')}", self._predefined)
        return value

    def _valid(self, kind: Any, value: Any, where: str) -> Any:
        if kind == tuple[str, ...] and isinstance(value, str):
            value = [value]
        try:
            return TypeAdapter(kind, config=_LENIENT).validate_python(value)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            unknown = first["type"] == "unexpected_keyword_argument"
            fix = (
                "no such key; a tool has asks and keys" if unknown else first["msg"].replace("tuple", "list")
            )
            raise self._mistake(".".join([where, *map(str, first["loc"])]), fix) from None
