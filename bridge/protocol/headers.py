"""The HTTP headers that mirror a request's body. A gateway may act on them, so they must agree with it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import msgspec
from msgspec import Raw

from adapters.messages import Fields, read, to_fields
from adapters.revisions import from_header, to_header
from bridge.protocol.errors import HEADER_MISMATCH, RpcError

TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# A header's name, and the path of keys to the argument that it mirrors.
Mirror = tuple[str, tuple[str, ...]]


def _mismatch(name: str, fault: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"Header mismatch: {name} {fault}")


def _value(headers: Mapping[str, str], name: str) -> str:
    value = headers.get(name.lower())
    if value is None:
        raise _mismatch(name, "is missing")
    try:
        return from_header(value)
    except ValueError:
        raise _mismatch(name, "is neither plain ASCII nor valid base64") from None


def require(headers: Mapping[str, str], name: str, expected: str) -> None:
    given = headers.get(name.lower())
    if given == expected and given.isascii() and "=?" not in given:
        return
    # Only names and parameters may come in base64.
    if _value(headers, name) != expected or (
        given != expected and name in ("Mcp-Method", "MCP-Protocol-Version")
    ):
        raise _mismatch(name, "does not match the body")


def mirrors(schema: Fields | None, path: tuple[str, ...] = ()) -> Iterator[Mirror]:
    """The `x-mcp-header` parameters of an input schema."""
    if path and (name := read(schema, "x-mcp-header", str)):
        yield f"Mcp-Param-{name}", path
    properties = read(schema, "properties", Fields) or {}
    for key in properties:
        yield from mirrors(read(properties, key, Fields), (*path, key))


def _argument(arguments: Raw | None, path: tuple[str, ...]) -> bytes | None:
    try:
        for key in path:
            arguments = to_fields(arguments or b"{}")[key]
    except (KeyError, msgspec.DecodeError):
        return None
    text = bytes(arguments or b"")
    return None if text.startswith((b"null", b"{", b"[")) else text


def mirroring(mirrored: tuple[Mirror, ...], arguments: Raw | None) -> dict[str, str]:
    """The headers that a client on stdio could not send."""
    values = {name: _argument(arguments, path) for name, path in mirrored}
    return {
        name: to_header(msgspec.json.decode(value) if value.startswith(b'"') else value.decode())
        for name, value in values.items()
        if value and TOKEN.fullmatch(name)
    }


def require_mirrored(
    headers: Mapping[str, str] | None, mirrored: tuple[Mirror, ...], arguments: Raw | None
) -> None:
    if headers is None:
        return
    for name, path in mirrored:
        argument = _argument(arguments, path)
        if argument is None:
            if name.lower() in headers:
                raise _mismatch(name, "has no value in the body")
        elif argument.startswith(b'"'):
            require(headers, name, msgspec.json.decode(argument))
        else:
            with suppress(InvalidOperation):
                if Decimal(_value(headers, name)) == Decimal(argument.decode()):
                    continue
            require(headers, name, argument.decode())
