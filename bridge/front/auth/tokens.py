"""`--auth-tokens`: a file of NAME=TOKEN lines."""

import hashlib

from bridge.settings import SettingsError, read_text


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class StaticTokens:
    """Tokens are looked up by digest, so the time that it takes tells nothing about them."""

    def __init__(self, names: dict[bytes, str]) -> None:
        self._names = names

    @classmethod
    def load(cls, path: str) -> "StaticTokens":
        names: dict[bytes, str] = {}
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            name, _, token = (part.strip() for part in line.partition("="))
            token = token[1:-1] if token[:1] in "'\"" and token.endswith(token[:1]) else token
            if not (name and token.strip("=") and token.isascii() and len(token.split()) == 1):
                raise SettingsError(
                    f"{path}, line {number}: write NAME=TOKEN, with an ASCII token and no spaces in it"
                )
            if names.setdefault(_digest(token), name) != name:
                raise SettingsError(f"{path}, line {number}: this token already belongs to another name")
        if not names:
            raise SettingsError(f"{path} holds no token: write one NAME=TOKEN a line")
        return cls(names)

    def name_of(self, token: str) -> str | None:
        return self._names.get(_digest(token))
