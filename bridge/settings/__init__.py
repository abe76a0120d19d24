"""Every setting, once. Each field is an option, a config key and an MCP_BRIDGE_* variable.

These are plain dataclasses so that `wrap` can read its options before it loads anything heavy.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

T = TypeVar("T")

PROCESS_SESSIONS = 64
HTTP_SESSIONS = 2048
SERVE_IDLE_TIMEOUT = 3600.0


class SettingsError(Exception):
    """A mistake of the operator's. The text names it and its fix, and shows no secret."""


def option(default: T, metavar: str | None, help: str, *, serve_only: bool = False, zero: bool = False) -> T:
    """`zero` allows 0 for a number that must otherwise be above it."""
    return field(
        default=default, metadata={"metavar": metavar, "help": help, "serve": serve_only, "zero": zero}
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def pairs(name: str, entries: tuple[str, ...], separator: str) -> dict[str, str]:
    split = [entry.partition(separator) for entry in entries]
    if not all(key.strip() and mark for key, mark, _ in split):
        raise SettingsError(f"{flag(name)} takes NAME{separator}VALUE")
    return {key.strip(): value.strip() for key, _, value in split}


@dataclass(frozen=True, kw_only=True, repr=False)
class Checked:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if type(value) in (int, float) and not (value > 0 or (value == 0 and each.metadata["zero"])):
                raise SettingsError(f"{flag(each.name)} must be above 0, not {value}")
            if value == math.inf:
                raise SettingsError(f"{flag(each.name)} must be a finite number")


@dataclass(frozen=True, kw_only=True)
class ToolSettings(Checked):
    asks: bool | None = None
    keys: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class ServerSettings(Checked):
    command: tuple[str, ...] = ()
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    tools: Mapping[str, ToolSettings] = field(default_factory=dict)

    # Towards a server at a URL
    transport: Literal["auto", "streamable-http", "sse"] = option("auto", None, "The server's transport.")
    header: tuple[str, ...] = option(
        (), "'NAME: VALUE'", "Send this header. ${VAR} is read from the environment."
    )
    ca_file: str | None = option(None, "FILE", "Trust this CA for the server's certificate.")
    post_path: str | None = option(None, "PATH", "HTTP+SSE: send messages here, not where the server says.")
    token_url: str | None = option(None, "URL", "Get the server's token here, with client credentials.")
    client_id: str | None = option(None, "ID", "The bridge's client id at --token-url.")
    client_secret: str | None = option(None, "SECRET", "Its secret. Prefer MCP_BRIDGE_CLIENT_SECRET.")
    token_scope: str | None = option(None, "SCOPES", "The scopes to ask --token-url for.")
    start_timeout: float = option(120, "SECONDS", "How long the server may take to start.")

    # Sessions
    sessions: Literal["caller", "handle", "pooled"] = option("caller", None, "Who shares a session.")
    workers: int = option(4, "N", "The number of shared sessions in pooled mode.")
    max_sessions: int | None = option(
        None, "N", f"Live sessions.  [default: {PROCESS_SESSIONS} processes or {HTTP_SESSIONS} HTTP sessions]"
    )
    max_sessions_per_identity: int | None = option(
        None, "N", "One named identity's share.  [default: half]", serve_only=True
    )
    idle_timeout: float | None = option(
        None, "SECONDS", f"End a session this idle.  [default: {SERVE_IDLE_TIMEOUT:g}; never under wrap]"
    )
    session_header: str | None = option(None, "NAME", "This header joins the session's key.", serve_only=True)
    on_lost_state: Literal["error", "continue"] = option(
        "error", None, "The first call after a session is lost."
    )
    declare: tuple[str, ...] = option(
        (), "CAPABILITY", "Declare this for every session, such as elicitation.url."
    )
    root: tuple[str, ...] = option((), "DIR", "Give the server this fixed root.")
    client_roots: bool = option(False, None, "Let callers choose a child process's roots.", serve_only=True)
    legacy_clients: Literal["allow", "deny"] = option("allow", None, "Clients that open with initialize.")

    # Calls
    cancel: Literal["auto", "always", "never"] = option(
        "auto", None, "When a cancellation reaches the server."
    )
    input_timeout: float = option(900, "SECONDS", "How long a question may stay open.")
    url_timeout: float = option(
        30, "SECONDS", "How long to wait for a URL step to be reported done.", zero=True
    )
    call_timeout: float | None = option(None, "SECONDS", "End a call that has worked this long.")
    silence_timeout: float | None = option(None, "SECONDS", "End a call that reports nothing for this long.")
    max_calls: int = option(1024, "N", "One identity's requests in flight.", serve_only=True)
    max_parked: int = option(10_000, "N", "One identity's parked calls, and its tasks.")
    list_ttl: float = option(0, "SECONDS", "Cache discovery and lists, and tell clients to.", zero=True)
    list_scope: Literal["private", "public"] = option("private", None, "Whether callers share lists.")
    allow_tool: tuple[str, ...] = option((), "PATTERN", "Offer only the tools that match.")
    deny_tool: tuple[str, ...] = option((), "PATTERN", "Hide and refuse the tools that match.")

    # What callers bring
    forward_header: tuple[str, ...] = option((), "NAME", "Pass this header to the server.", serve_only=True)
    forward_auth: bool = option(
        False, None, "Pass the caller's token: see docs/security.md.", serve_only=True
    )
    env_from_header: tuple[str, ...] = option(
        (), "HEADER=VARIABLE", "Give each caller's child this header's value.", serve_only=True
    )
    require_scope: tuple[str, ...] = option((), "SCOPE", "Tokens must carry this scope.", serve_only=True)
    require_claim: tuple[str, ...] = option(
        (), "NAME=VALUE", "Tokens must carry this claim.", serve_only=True
    )

    @property
    def session_limit(self) -> int:
        return self.max_sessions or (HTTP_SESSIONS if self.url else PROCESS_SESSIONS)


@dataclass(frozen=True, kw_only=True, repr=False)
class ProcessSettings(Checked):
    """What both fronts have."""

    log_level: Literal["debug", "info", "warning", "error"] = option(
        "info", None, "The least that is logged."
    )
    usage_log: str | None = option(None, "FILE", "Append what is used to this file, for `report`.")
    otel: bool = option(False, None, "Export a span for each request, as the OTEL_* variables say.")
    drain_timeout: float = option(10, "SECONDS", "How long work may go on at shutdown.", zero=True)


@dataclass(frozen=True, kw_only=True, repr=False)
class HttpSettings(Checked):
    host: str = option("127.0.0.1", "ADDRESS", "The address to listen on.")
    port: int = option(8000, "PORT", "The port to listen on; 0 takes a free one.", zero=True)
    admin_port: int | None = option(None, "PORT", "Serve /metrics here, with no authentication.", zero=True)
    public_url: str | None = option(None, "URL", "Where callers reach the bridge.")
    allow_host: tuple[str, ...] = option((), "HOST[:PORT]", "Accept this Host header.")
    allow_origin: tuple[str, ...] = option((), "ORIGIN", "Accept pages from this origin, with CORS.")
    keep_alive: float = option(15, "SECONDS", "Send a comment on a stream that is quiet this long.")

    auth_tokens: str | None = option(None, "FILE", "Accept the bearer tokens in these NAME=TOKEN lines.")
    auth_issuer: str | None = option(None, "URL", "Accept this OAuth issuer's tokens. Needs --public-url.")
    audience: str | None = option(
        None, "AUDIENCE", "The audience of tokens.  [default: the server's public URL]"
    )
    identity_claim: str = option("sub", "CLAIM", "The claim that names the caller.")
    identity_header: str | None = option(None, "NAME", "Trust a gateway to name the caller in this header.")
    allow_anonymous: bool = option(False, None, "Serve unchecked callers beyond this machine.")

    cluster: str | None = option(
        None, "REDIS_URL", "Share sessions with other replicas. Needs MCP_BRIDGE_SECRET."
    )
    advertise: str | None = option(None, "URL", "Where other replicas reach this one.")
