"""`--auth-tokens`: a file of NAME=TOKEN lines."""

import hashlib
import re

from bridge.settings import SettingsError, read_text

_IGNORED = re.compile(r"\s*(#.*)?")
# Quotes and a comment are as in a .env file. A bare token that ends in == is no entry.
_ENTRY = re.compile(r"""\s*([^=]*[^=\s])\s*=\s*(["']?)(?P<token>(?![="'#])[!-~]+?)\2(\s+#.*|\s*)""")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class StaticTokens:
    """Tokens are looked up by digest, so the time that it takes tells nothing about them."""

    def __init__(self, path: str) -> None:
        self._names: dict[bytes, str] = {}
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if _IGNORED.fullmatch(line):
                continue
            where = f"{path}, line {number}"
            if not (entry := _ENTRY.fullmatch(line)):
                raise SettingsError(f"{where}: write NAME=TOKEN, with an ASCII token and no spaces in it")
            if entry["token"].upper() == "TOKEN":
                raise SettingsError(
                    f"{where}: this is a heading or an example: remove it, or put # before it"
                )
            if self._names.setdefault(_digest(entry["token"]), entry[1]) != entry[1]:
                raise SettingsError(f"{where}: this token already belongs to another name")
        if not self._names:
            raise SettingsError(f"{path} holds no token: write one NAME=TOKEN a line")

    def name_of(self, token: str) -> str | None:
        return self._names.get(_digest(token))
