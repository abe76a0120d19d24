"""The settings of one run: the config file, the options and the target, merged and checked."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from bridge.settings import Checked, HttpSettings, ProcessSettings, ServerSettings, SettingsError
from bridge.settings.environment import Environment
from bridge.settings.rules import FOR_COMMANDS, FOR_URLS, check_server

Table = dict[str, Any]

DEFAULT_NAME = "default"
# A restriction that is set in one place is not lifted by another being set elsewhere.
_CUMULATIVE = ("deny_tool", "require_scope", "require_claim")


def own(kind: type[Checked], values: Mapping[str, Any]) -> Table:
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def target_of(words: Sequence[str]) -> Table:
    if not is_url(words[0]):
        return {"command": tuple(words)}
    if len(words) > 1:
        raise SettingsError("a URL takes no arguments")
    return {"url": words[0]}


def _merged(*layers: Mapping[str, Any]) -> Table:
    merged = {key: value for layer in layers for key, value in layer.items()}
    for key in _CUMULATIVE:
        merged[key] = tuple(entry for layer in layers for entry in layer.get(key, ()))
    merged["env"] = {name: value for layer in layers for name, value in layer.get("env", {}).items()}
    merged["root"] = tuple(map(os.path.expanduser, merged.get("root", ())))
    return merged


def _server(values: Table) -> ServerSettings:
    server = ServerSettings(**own(ServerSettings, values))
    check_server(server)
    return server


def _named_server(shared: Table, table: Table | SettingsError, where: str) -> ServerSettings:
    if isinstance(table, SettingsError):
        raise table
    unfit = FOR_COMMANDS if table.get("url") else FOR_URLS  # these are meant for the file's other servers
    try:
        return _server(_merged({key: value for key, value in shared.items() if key not in unfit}, table))
    except SettingsError as mistake:
        with_keys = re.sub(r"(?<!\S)--([a-z-]+)", lambda name: name[1].replace("-", "_"), str(mistake))
        raise SettingsError(f"{where}: {with_keys}") from None


@dataclass
class Plan:
    process: ProcessSettings
    http: HttpSettings
    servers: dict[str, ServerSettings]
    environment: Environment = field(default_factory=Environment)
    unusable: dict[str, str] = field(default_factory=dict)  # the mistake in each server that is left out

    @classmethod
    def of(
        cls,
        target: Sequence[str],
        config: str | None,
        options: Mapping[str, Any],
        defaults: Mapping[str, Any] = {},
        *,
        lenient: bool = False,
    ) -> "Plan":
        """From weakest to strongest: `defaults`, the file's top level, `options`, a server's own table.

        With `lenient`, a mistake in a server's table costs only that server.
        """
        environment = Environment()
        top: Table = {}
        tables: dict[str, Table | SettingsError] = {}
        if config:
            from bridge.settings.config import ConfigFile

            top, tables = ConfigFile(config, environment).read()
        if headers := tuple(environment.expand(header, "--header") for header in options.get("header", ())):
            options = {**options, "header": headers}
        shared = _merged(defaults, top, options)
        if target and tables:
            raise SettingsError(f"{config} names servers, so give no command or URL")
        if not (target or tables):
            raise SettingsError(
                f"{config} has no enabled server: add one under servers or mcpServers"
                if config
                else "name the server: a URL, or -- and then its command, or a --config file"
            )
        servers = {DEFAULT_NAME: _server(shared | target_of(target))} if target else {}
        unusable = {}
        for name, table in tables.items():
            try:
                servers[name] = _named_server(shared, table, f"{config}: server {name}")
            except SettingsError as mistake:
                if not lenient:
                    raise
                unusable[name] = str(mistake)
        process = ProcessSettings(**own(ProcessSettings, shared))
        return cls(process, HttpSettings(**own(HttpSettings, shared)), servers, environment, unusable)
