"""Errors on their way to a caller."""

from collections.abc import Iterable, Mapping

from adapters.messages import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    Fields,
    Id,
    Message,
    fields,
    read,
    success,
)
from bridge.protocol.capabilities import Capabilities

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
RESOURCE_NOT_FOUND = -32002
URL_REQUIRED = -32042

STATUS = {
    PARSE_ERROR: 400,
    INVALID_REQUEST: 400,
    INVALID_PARAMS: 400,
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
    METHOD_NOT_FOUND: 404,
}


class RpcError(Exception):
    """A JSON-RPC error. Its HTTP status is 200 unless the specification or `status` says otherwise."""

    def __init__(
        self,
        code: int,
        text: str,
        data: object = None,
        *,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(text)
        self.code = code
        self.fields = fields(code=code, message=text, data=data)
        self.status = status or STATUS.get(code, 200)
        self.headers = headers or {}

    @classmethod
    def relayed(cls, error: Fields) -> "RpcError":
        """A server's error, with every field kept."""
        code = read(error, "code", int)
        relayed = cls(INTERNAL_ERROR if code is None else code, read(error, "message", str) or "")
        relayed.fields = {**error, **relayed.fields}
        if relayed.code in (INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR):
            relayed.status = 200  # the HTTP request was sound; clients drop the connection on some 400s
        return relayed


Outcome = Fields | RpcError


def reply_to(id: Id | None, outcome: Outcome) -> Message:
    return Message("2.0", id, error=outcome.fields) if isinstance(outcome, RpcError) else success(id, outcome)


def unknown_method(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:100]}")


def missing_capabilities(kinds: Iterable[str]) -> RpcError:
    names = sorted(kinds)
    required = {"requiredCapabilities": Capabilities.named(names).declared}
    return RpcError(
        MISSING_CAPABILITY, f"This call needs a client that declares {', '.join(names)}", required
    )


def overloaded(text: str, status: int = 503) -> RpcError:
    return RpcError(INTERNAL_ERROR, text, status=status, headers={"retry-after": "1"})
