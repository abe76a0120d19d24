"""JSON-RPC messages. Envelopes are parsed; payloads stay as the bytes that arrived."""

import re
import secrets
from array import array
from itertools import accumulate
from types import UnionType
from typing import Any, Literal, TypeVar, overload

import msgspec
from msgspec import Raw

MAX_BYTES = 64 * 1024 * 1024
# The Python SDK's parser gives up at 200 levels, and then never answers.
MAX_DEPTH = 128

# As numbers, because `in` finds a number in bytes several times sooner than it finds bytes.
LF, CR = b"\n\r"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

Id = int | str
Fields = dict[str, Raw]
T = TypeVar("T")


class Message(msgspec.Struct, omit_defaults=True, gc=False):
    jsonrpc: Literal["2.0"]
    id: Id | None = None
    method: str | None = None
    params: Fields | None = None
    result: Fields | None = None
    error: Fields | None = None


def request(id: Id, method: str, params: Fields | None = None) -> Message:
    return Message("2.0", id, method, params)


def notification(method: str, params: Fields | None = None) -> Message:
    return Message("2.0", None, method, params)


def success(id: Id | None, result: Fields) -> Message:
    return Message("2.0", id, None, None, result)


def error(id: Id | None, code: int, text: str) -> Message:
    return Message("2.0", id, error=fields(code=code, message=text))


_to_json = msgspec.json.Encoder().encode
_to_message = msgspec.json.Decoder(Message).decode
to_fields = msgspec.json.Decoder(Fields).decode


def raw(value: object) -> Raw:
    return Raw(_to_json(value))


def fields(**values: object) -> Fields:
    """A JSON object from keywords, without those that are None."""
    return {key: raw(value) for key, value in values.items() if value is not None}


@overload
def read(source: Fields | None, key: str, kind: type[T]) -> T | None: ...
@overload
def read(source: Fields | None, key: str, kind: UnionType) -> Any: ...
def read(source: Fields | None, key: str, kind: Any) -> Any:
    """One field's value, or None when it is absent or of another type."""
    if not source or key not in source:
        return None
    try:
        return msgspec.json.decode(source[key], type=kind)
    except (msgspec.DecodeError, RecursionError):
        return None


def plain(source: Fields) -> dict[str, Any]:
    """Fully decoded fields, for code that inspects a payload and does not relay it."""
    return {key: msgspec.json.decode(value) for key, value in source.items()}


class BadMessage(Exception):
    """Bytes that cannot be used as a message. `id` is known when the ends of the text show it."""

    EDGE = 256
    _ID = rb'"id"\s*:\s*(-?\d{1,40}|"[ !#-\[\]-~]*")\s*'
    _SCALARS = rb'(?:"\w+"\s*:\s*"[^"\\]*"\s*,\s*)*'
    _FIRST = re.compile(rb"\A\s*\{\s*" + _SCALARS + _ID + rb"[,}]")
    _LAST = re.compile(_ID + rb'(?:,\s*"\w+"\s*:\s*"[^"\\]*"\s*)*\}\s*\Z')
    _REPLY = re.compile(rb'\A\s*\{[^{\[]*"(?:result|error)"\s*:')

    def __init__(self, code: int, reason: str, text: bytes) -> None:
        super().__init__(reason)
        self.code = code
        head, tail = text[: self.EDGE], text[-self.EDGE :]
        found = self._FIRST.search(head) or self._LAST.search(tail)
        self.id: Id | None = None
        if found:
            self.id = found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1])
        self.is_rpc = b'"jsonrpc"' in head + tail
        self.is_reply = bool(self._REPLY.match(head))

    @classmethod
    def too_large(cls, text: bytes = b"") -> "BadMessage":
        return cls(INVALID_REQUEST, f"the message is over the limit of {MAX_BYTES >> 20} MiB", text)


# Node sends half of a surrogate pair when it cuts a string inside an emoji, and msgspec refuses that.
# Such an escape crosses the process disguised as plain text, which `encode` turns back.
# It starts with a byte that is rare in text, because one byte is much quicker to search for than many.
_RARE = 0x7F
_DISGUISE = bytes([_RARE]) + secrets.token_hex(12).encode()
# Only a surrogate comes back, so that a caller who learns the disguise can hide nothing else in it.
_DISGUISED = re.compile(_DISGUISE + rb"(?=[dD][89a-fA-F][0-9a-fA-F]{2})")
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|u([dD][89a-fA-F][0-9a-fA-F]{2}))")


def _disguise(escape: re.Match[bytes]) -> bytes:
    return _DISGUISE + escape[1] if escape[1] else escape[0]


def encode(message: Message) -> bytes:
    """The message on one line. In valid JSON a raw line break is only ever white space."""
    data = _to_json(message)
    if _RARE in data:
        data = _DISGUISED.sub(rb"\\u", data)
    return data.replace(b"\n", b" ").replace(b"\r", b" ") if LF in data or CR in data else data


def _parse(data: bytes) -> Message:
    try:
        try:
            return _to_message(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return _to_message(_ESCAPE.sub(_disguise, data.removeprefix(b"\xef\xbb\xbf")))
    except msgspec.ValidationError as invalid:
        raise BadMessage(INVALID_REQUEST, f"not a JSON-RPC message: {invalid}", data) from None
    except msgspec.DecodeError as malformed:
        raise BadMessage(PARSE_ERROR, f"not valid JSON: {malformed}", data) from None
    except RecursionError:
        raise _too_deep(data) from None


def _too_deep(data: bytes) -> BadMessage:
    return BadMessage(INVALID_REQUEST, f"the message is nested deeper than {MAX_DEPTH} levels", data)


_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _depth(json: bytes) -> int:
    structure = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)))


def decode(data: bytes) -> Message:
    """A client's message. Whatever could break a server's reader is refused."""
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as bad:
            raise BadMessage(PARSE_ERROR, f"not valid UTF-8 at byte {bad.start}", data) from None
    message = _parse(data)
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH and _depth(data) > MAX_DEPTH:
        raise _too_deep(data)
    return message


def decode_leniently(data: bytes) -> list[Message]:
    """A server's message, or its batch of them (2025-03-26), with bad bytes replaced."""
    if not data.isascii():
        data = data.decode(errors="replace").encode()
    if data.startswith(b"["):
        try:
            batch = msgspec.json.decode(data, type=list[Raw])
        except (msgspec.DecodeError, RecursionError):
            raise BadMessage(PARSE_ERROR, "not valid JSON", data) from None
        return [_parse(bytes(item)) for item in batch]
    return [_parse(data)]
