"""Secrets come from the environment, and are kept out of the environment of child processes."""

import os
import re
from collections.abc import Mapping

from adapters.process import SESSION_DIR
from bridge.settings import ServerSettings, SettingsError

PREFIX = "MCP_BRIDGE_"
# ${VAR}, with the ${env:VAR} of VS Code and Cursor, and the ${VAR:-default} of Claude Code.
_REFERENCE = re.compile(
    r"(?P<escaped>\$)?\$\{(?:input:(?P<input>[^}]+)|(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?)\}"
)
# What a child needs in order to run at all is no secret, even if a setting refers to it.
_PUBLIC = frozenset({"PATH", "HOME", "USER", "PWD", "LANG", "TMPDIR", "TEMP", "USERPROFILE", "APPDATA"})


class Environment:
    def __init__(self) -> None:
        self._secrets: set[str] = set()  # in upper case, as Windows has them

    def hide(self, text: str) -> None:
        """Keep the variables that this text refers to from all children."""
        names = {each["name"] for each in _REFERENCE.finditer(text) if each["name"] and not each["escaped"]}
        self._secrets |= set(map(str.upper, names)) - _PUBLIC

    def expand(self, text: str, where: str, predefined: Mapping[str, str] = {}) -> str:
        def value(reference: re.Match[str]) -> str:
            if reference["escaped"]:
                return reference[0][1:]
            if reference[0] == SESSION_DIR:
                return SESSION_DIR
            # VS Code would prompt for an input.
            name = reference["name"] or PREFIX + "INPUT_" + re.sub(r"\W", "_", reference["input"]).upper()
            found = predefined.get(name, os.environ.get(name))
            if reference["default"] is not None:
                return found or reference["default"]
            if found is None:
                raise SettingsError(f"{where} refers to {reference[0]}, which is not set: export {name}")
            return found

        self.hide(text)
        return _REFERENCE.sub(value, text)

    def for_child(self, server: ServerSettings) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name.upper() not in self._secrets and not name.startswith(PREFIX)
        }
        return {**inherited, **server.env}
