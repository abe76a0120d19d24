"""The settings of one run: the config file, the options and the target, merged and checked."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from bridge.settings import Checked, HttpSettings, ProcessSettings, ServerSettings, SettingsError, flag, pairs
from bridge.settings.environment import Environment

C = TypeVar("C", bound=Checked)

DEFAULT_NAME = "default"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NEVER_FORWARDED = re.compile(
    r"mcp-.*|x-mcp-bridge.*|authorization|cookie|host|connection|content-.*|transfer-encoding|accept.*"
    r"|last-event-id|proxy-.*|te|upgrade|expect|keep-alive",
    re.IGNORECASE,
)
_DECLARABLE = re.compile(r"elicitation(\.form|\.url)?|sampling(\.tools|\.context)?|roots|\S+/\S+")
_URL_ONLY = ("header", "ca_file", "post_path", "token_url", "forward_header", "forward_auth")


def own(kind: type[Checked], values: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: values[each.name] for each in fields(kind) if each.name in values}


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def target_of(words: Sequence[str]) -> dict[str, Any]:
    if not is_url(words[0]):
        return {"command": tuple(words)}
    if len(words) > 1:
        raise SettingsError("a URL takes no arguments")
    return {"url": words[0]}


@dataclass
class Plan:
    process: ProcessSettings
    http: HttpSettings
    servers: dict[str, ServerSettings]
    environment: Environment = field(default_factory=Environment)

    @classmethod
    def of(
        cls,
        target: Sequence[str],
        config: str | None,
        options: Mapping[str, Any],
        defaults: Mapping[str, Any] = {},
    ) -> "Plan":
        """From weakest to strongest: `defaults`, the file's top level, `options`, a server's own table."""
        environment = Environment()
        shared: dict[str, Any] = {}
        tables: dict[str, dict[str, Any]] = {}
        if config:
            from bridge.settings.config import load

            shared, tables = load(config, environment)
        if target:
            if tables:
                raise SettingsError(f"{config} names servers, so give no command or URL")
            tables = {DEFAULT_NAME: target_of(target)}
        if not tables:
            raise SettingsError(
                "name the server: a URL, or -- and then its command, or a --config file with servers"
            )
        headers = tuple(environment.expand(header, "--header") for header in options.get("header", ()))
        values = {**defaults, **shared, **options, **({"header": headers} if headers else {})}
        servers = {}
        for name, table in tables.items():
            inherited = own(ServerSettings, values)
            if not target:  # options for the other kind of server are not meant for this one
                unfit = ("env_from_header",) if table.get("url") else _URL_ONLY
                inherited = {key: value for key, value in inherited.items() if key not in unfit}
            try:
                servers[name] = _checked(ServerSettings(**{**inherited, **table}))
            except SettingsError as mistake:
                raise mistake if target else SettingsError(f"{config}: server {name}: {mistake}") from None
        process, http = (
            ProcessSettings(**own(ProcessSettings, values)),
            HttpSettings(**own(HttpSettings, values)),
        )
        return cls(process, http, servers, environment)


def check_url(name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = is_url(url) and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError(f"{name} must be an http:// or https:// URL with a host")


def _checked(server: ServerSettings) -> ServerSettings:
    if bool(server.command) == bool(server.url):
        raise SettingsError("give either a command or a url")
    for name, url in (("the server's address", server.url), ("--token-url", server.token_url)):
        if url:
            check_url(name, url)
    for name in _URL_ONLY if server.command else ("env_from_header",):
        if getattr(server, name):
            raise SettingsError(
                f"{flag(name)} is for a server {'at a URL' if server.command else 'that is a command'}"
            )
    headers = pairs("header", server.header, ":")
    if not all(_HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in headers.items()):
        raise SettingsError("--header takes NAME: VALUE, with no space in the name and no line break")
    for name in server.forward_header:
        if _NEVER_FORWARDED.fullmatch(name):
            hint = ": see --forward-auth" if name.lower() == "authorization" else ""
            raise SettingsError(f"--forward-header cannot pass {name}{hint}")
    pairs("env_from_header", server.env_from_header, "=")
    pairs("require_claim", server.require_claim, "=")
    if server.token_url and not (server.client_id and server.client_secret):
        raise SettingsError("--token-url needs --client-id and MCP_BRIDGE_CLIENT_SECRET")
    if server.forward_auth and (server.token_url or "authorization" in map(str.lower, headers)):
        raise SettingsError("--forward-auth cannot be used with a credential of the bridge's own")
    if server.forward_auth and server.sessions == "pooled":
        raise SettingsError(
            "--forward-auth cannot be used with --sessions pooled, whose sessions are everyone's"
        )
    for kind in server.declare:
        if not _DECLARABLE.fullmatch(kind):
            raise SettingsError(
                f"--declare {kind}: use elicitation[.url], sampling[.tools], roots or an extension's id"
            )
    for name, path, exists in [("root", root, Path.is_dir) for root in server.root] + [
        ("ca_file", server.ca_file, Path.is_file)
    ]:
        if path and not exists(Path(path).expanduser()):
            raise SettingsError(f"{flag(name)}: {path} does not exist")
    return replace(server, root=tuple(map(os.path.expanduser, server.root)))
