"""Secrets come from the environment, and are kept out of the environment of child processes."""

import os
import re

from adapters.process import SESSION_DIR
from bridge.settings import ServerSettings, SettingsError

PREFIX = "MCP_BRIDGE_"
# ${VAR}, with the ${env:VAR} of VS Code and Cursor and the ${VAR:-default} of Claude Code.
_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
# What a child needs in order to run at all is no secret, even if a setting refers to it.
_PUBLIC = frozenset({"PATH", "HOME", "USER", "PWD", "LANG", "TMPDIR", "TEMP", "USERPROFILE", "APPDATA"})


class Environment:
    def __init__(self) -> None:
        self._read: set[str] = set()

    def expand(self, text: str, where: str) -> str:
        def value(reference: re.Match[str]) -> str:
            name, default = reference.groups()
            if reference[0] == SESSION_DIR:
                return SESSION_DIR
            self._read.add(name)
            found = os.environ.get(name, default)
            if found is None:
                raise SettingsError(f"{where} refers to ${{{name}}}, which is not set")
            return found

        return _REFERENCE.sub(value, text)

    def for_child(self, server: ServerSettings) -> dict[str, str]:
        hidden = self._read - _PUBLIC
        inherited = {k: v for k, v in os.environ.items() if k not in hidden and not k.startswith(PREFIX)}
        return {**inherited, **server.env}
