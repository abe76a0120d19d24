"""A caller's request, validated, with the fields of its era set apart from the payload."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol, get_args

import msgspec
from msgspec import Raw, Struct

from adapters.messages import INVALID_PARAMS, INVALID_REQUEST, Fields, Id, Message, raw, to_fields
from adapters.revisions import CAPABILITIES, CLIENT_INFO, LOG_LEVEL, MODERN, NAMED_BY, VERSION
from bridge.protocol import headers
from bridge.protocol.capabilities import Capabilities
from bridge.protocol.errors import UNSUPPORTED_VERSION, RpcError, unknown_method

Level = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LEVELS: tuple[str, ...] = get_args(Level)

ASKING = frozenset({"tools/call", "prompts/get", "resources/read"})
LISTS = frozenset({"tools/list", "prompts/list", "resources/list", "resources/templates/list"})
CATALOGUE = LISTS | {"server/discover"}
# These change nothing on the server, so they can be sent again.
HARMLESS = CATALOGUE | {"completion/complete", "subscriptions/listen"}
REMOVED = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
    | {"tasks/list", "tasks/result"}
)

ANONYMOUS = "anonymous"
MAX_NAME = 256
# A channel with this much unsent is backlogged.
BACKLOG_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True, repr=False)
class Caller:
    """`variant` is a digest of the header values that part one identity's sessions."""

    identity: str = ANONYMOUS
    variant: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def owner(self) -> tuple[str, str]:
        """What handles, tasks and old clients' sessions are bound to."""
        return self.identity, self.variant


class Channel(Protocol):
    """The way back to a caller. Sending never waits, so a sender of optional news checks `backlogged`."""

    def send(self, message: Message) -> None: ...

    @property
    def backlogged(self) -> bool: ...


class _Closed:
    backlogged = True

    def send(self, message: Message) -> None:
        pass


class Client(NamedTuple):
    version: str
    capabilities: Capabilities
    name: str
    info: Raw | None
    log_level: int | None


class Request(Struct, eq=False):
    id: Id
    method: str
    name: str | None  # of the tool, prompt, resource or task
    params: Fields  # without `_meta`, `inputResponses` and `requestState`
    meta: Fields  # what is left of `_meta` for the server; shared between requests, so never changed
    arguments: Raw | None  # as the caller sent them
    answers: dict[str, Fields] | None
    state: str | None
    progress_token: Raw | None
    client: Client
    caller: Caller
    channel: Channel
    headers: Mapping[str, str] | None  # None on stdio
    message: Message

    __repr__ = object.__repr__  # its fields hold secrets

    def hang_up(self) -> None:
        """Its call outlives it, and must not keep the connection's buffers and the caller's headers."""
        self.channel, self.headers = _Closed(), None

    def legacy_params(self, progress_token: int | None = None) -> Fields:
        meta = self.meta if progress_token is None else {**self.meta, "progressToken": raw(progress_token)}
        return {**self.params, "_meta": raw(meta)} if meta else self.params


class _Info(Struct):
    name: str
    version: str


class _Completed(Struct):
    name: str
    value: str


class _Reference(Struct):
    type: Literal["ref/prompt", "ref/resource"]


class Filter(Struct, rename="camel", omit_defaults=True):
    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: list[str] = []
    task_ids: list[str] = []


def _decoder(kind: object) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, float_hook=float)


_TEXT, _OBJECT, _TOKEN = _decoder(str), _decoder(Fields), _decoder(str | int | float)
_ANSWERS, _TREE = _decoder(dict[str, Fields] | None), _decoder(dict[str, Any])
_INFO, _LEVEL, _MAYBE_TEXT = _decoder(_Info), _decoder(Level), _decoder(str | None)
# The parameters that a server parses before any handler runs. Some servers die of a wrong one.
_REQUIRED = {
    "completion/complete": (("ref", _decoder(_Reference)), ("argument", _decoder(_Completed))),
    "subscriptions/listen": (("notifications", _decoder(Filter)),),
}
_OPTIONAL = {
    "tools/call": ("arguments", _decoder(Fields | None)),
    "prompts/get": ("arguments", _decoder(dict[str, str] | None)),
    **dict.fromkeys(LISTS, ("cursor", _MAYBE_TEXT)),
}


def _checked(where: str, value: Raw | bytes | None, decoder: msgspec.json.Decoder[Any]) -> Any:
    if value is None:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {where} is missing")
    try:
        return decoder.decode(value)
    except msgspec.DecodeError as invalid:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {where}: {invalid}") from None


def _client(
    version: bytes | None, capabilities: bytes | None, info: bytes | None, level: bytes | None
) -> Client:
    return Client(
        _checked(f"_meta[{VERSION}]", version, _TEXT),
        Capabilities.of(_checked(f"_meta[{CAPABILITIES}]", capabilities, _TREE)),
        _checked(f"_meta[{CLIENT_INFO}]", info, _INFO).name[:MAX_NAME] if info else "",
        Raw(info) if info else None,
        LEVELS.index(_checked(f"_meta[{LOG_LEVEL}]", level, _LEVEL)) if level else None,
    )


def _envelope(text: bytes | None) -> tuple[Client, Raw | None, Fields]:
    """The client, the progress token, and the rest of `_meta`."""
    meta = _checked("_meta", text, _OBJECT)
    describe = _known_client if len(text or b"") < _CACHED_META_BYTES else _client
    client = describe(*[bytes(meta.pop(key)) if key in meta else None for key in _CLIENT_KEYS])
    return client, meta.pop("progressToken", None), meta


# A client repeats its own fields byte for byte on every request, and often the whole of `_meta`.
_known_client, _known_envelope = lru_cache(maxsize=1024)(_client), lru_cache(maxsize=1024)(_envelope)
_CLIENT_KEYS = (VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL)
_CACHED_META_BYTES = 4096


def awaits_reply(message: Message) -> bool:
    """False for notifications and stray replies. What is neither is refused, and so gets a reply too."""
    if message.method is None:
        return message.result is None and message.error is None
    return message.id is not None or not message.method.startswith("notifications/")


def is_modern(message: Message) -> bool:
    try:
        return VERSION in to_fields((message.params or {})["_meta"])
    except (KeyError, msgspec.DecodeError):
        return False


def parse(message: Message, caller: Caller, channel: Channel, http: Mapping[str, str] | None) -> Request:
    """Raises RpcError for the first fault, in the order that the specification ranks them."""
    method = message.method
    if method is None or message.id is None:
        raise RpcError(INVALID_REQUEST, "Invalid request: a request needs a method and an id")
    params = dict(message.params or ())
    given = bytes(params.pop("_meta")) if "_meta" in params else None
    client, token, meta = (_known_envelope if len(given or b"") < _CACHED_META_BYTES else _envelope)(given)

    if http is not None:
        headers.require(http, "MCP-Protocol-Version", client.version)
        headers.require(http, "Mcp-Method", method)
    if client.version != MODERN:
        data = {"supported": [MODERN], "requested": client.version}
        raise RpcError(UNSUPPORTED_VERSION, f"Unsupported protocol version: use {MODERN}", data)
    if method in REMOVED or method.startswith("notifications/"):
        raise unknown_method(method)

    name = None
    if key := NAMED_BY.get(method):
        name = _checked(key, params.get(key), _TEXT)
        if http is not None:
            headers.require(http, "Mcp-Name", name)
    for key, decoder in _REQUIRED.get(method, ()):
        _checked(key, params.get(key), decoder)
    if (optional := _OPTIONAL.get(method)) and optional[0] in params:
        _checked(optional[0], params[optional[0]], optional[1])

    answers = state = None
    if "inputResponses" in params:
        answers = _checked("inputResponses", params.pop("inputResponses"), _ANSWERS)
    if "requestState" in params:
        state = _checked("requestState", params.pop("requestState"), _MAYBE_TEXT)
    if token:
        _checked("_meta[progressToken]", token, _TOKEN)
    params.pop("task", None)  # the legacy way to ask for a task, whose result no modern client can read
    arguments = params.get("arguments")
    return Request(
        message.id,
        method,
        name,
        params,
        meta,
        arguments,
        answers,
        state,
        token,
        client,
        caller,
        channel,
        http,
        message,
    )
