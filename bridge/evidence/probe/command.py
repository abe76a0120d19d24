"""The command that bridges a server. Output gets pasted and logged, so whatever could be a key is hidden."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from bridge.settings import flag
from bridge.settings.plan import is_url

HIDDEN = "HIDDEN"

_OPTION = re.compile(r"-[A-Za-z]|--[a-z-]*")
# Options of launchers and servers after which no secret comes.
_HARMLESS_OPTION = re.compile(r"-[imuy]|--(|yes|rm|from|with|python|transport|host|port|stdio|log-level)")
# A subcommand, module, package or image, with its version.
_NAME = re.compile(
    r"(@?[a-z]{1,16}|@?([a-z]{1,16}\d{0,2}[/._-])+[a-z]{1,20}\d{0,2})"
    r"((@|==|:)(latest|\d{1,4}(\.\d{1,4})*))?|[\d.]{1,5}"
)
_SECRET_NAME = re.compile(r"secret|token|key|pass|^[prs]k[-_]")
_URL = re.compile(r"(\w[\w+.-]*://)(?:(.*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?.*", re.DOTALL)
_ROUTE = re.compile(r"(mcp|sse|api|http|stream|messages?|servers?|v\d)?")
_VARIABLE = re.compile(r"\s*(Bearer |Basic )?\$\{\w+\}")


def _url(parts: re.Match[str]) -> str:
    scheme, login, host, path, query = parts.groups()
    if login and re.search("[/?#]", login):  # a password with a slash, or a path with an @
        return scheme + HIDDEN
    path = "/".join(step if _ROUTE.fullmatch(step) else HIDDEN for step in path.split("/"))
    return f"{scheme}{f'{HIDDEN}@' if login else ''}{host}{path}{f'?{HIDDEN}' if query else ''}"


def _word(word: str, after: str = "") -> str:
    if _OPTION.fullmatch(word) or os.path.exists(word):  # noqa: PTH110 (Path raises for a long word)
        return word
    name, equals, value = word.partition("=")
    if equals and _OPTION.fullmatch(name):
        return f"{name}={_word(value, name)}"
    if _OPTION.fullmatch(after) and not _HARMLESS_OPTION.fullmatch(after):
        return HIDDEN
    if url := _URL.fullmatch(word):
        return _url(url)
    return word if _NAME.fullmatch(word) and not _SECRET_NAME.search(word) else HIDDEN


def _options(options: Mapping[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        if name == "header":
            for header, _, value in (each.partition(":") for each in given):
                yield from (
                    flag(name),
                    f"{header}: {value.strip() if _VARIABLE.fullmatch(value) else HIDDEN}",
                )
        elif name in ("client_secret", "token_url", "post_path"):
            yield from (flag(name), _word(given) if name == "token_url" else HIDDEN)
        else:
            yield from (flag(name), f"{given:g}" if isinstance(given, float) else given)


def suggest(target: Sequence[str], config: str | None, options: Mapping[str, Any]) -> str:
    words = [*_options(options), *(["--config", config] if config else [])]
    if not target or is_url(target[0]):
        return shlex.join(["mcp-bridge", "serve", *words, *map(_word, target)])
    arguments = [_word(word, after) for after, word in pairwise(target)]
    return shlex.join(["mcp-bridge", "wrap", *words, "--", target[0], *arguments])
