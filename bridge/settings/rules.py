"""What must hold between settings before anything starts."""

import ipaddress
import os
import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from bridge.settings import HttpSettings, ServerSettings, SettingsError, flag, pairs

FOR_URLS = ("header", "ca_file", "post_path", "token_url", "forward_header", "forward_auth")
FOR_COMMANDS = ("env_from_header",)

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NEVER_FORWARDED = re.compile(
    r"mcp-.*|x-mcp-bridge.*|authorization|cookie|host|connection|content-.*|transfer-encoding|accept.*"
    r"|last-event-id|proxy-.*|te|upgrade|expect|keep-alive",
    re.IGNORECASE,
)
# What a setting, or each of its entries, must look like, and how to say so.
_SHAPES = {
    **dict.fromkeys(
        ("identity_header", "session_header", "forward_header"), (_HEADER_NAME.pattern, "a header's name")
    ),
    "declare": (
        r"elicitation(\.form|\.url)?|sampling(\.tools|\.context)?|roots|\S+/\S+",
        "elicitation[.url], sampling[.tools], roots or an extension's id",
    ),
    "env_from_header": (rf"\s*{_HEADER_NAME.pattern}\s*=\s*\w+\s*", "HEADER=VARIABLE"),
    "require_scope": (r"[ !#-\[\]-~]+", "a scope of ASCII with no quote or backslash"),
    "require_claim": (r"[^=]*[^=\s]\s*=.+", "NAME=VALUE"),
    "allow_host": (r"\*|[\w.:\[\]-]+", "a host, with or without a port, or *"),
    "allow_origin": (r"\*|[\w+.-]+://[\w.:\[\]-]+/?", "an origin such as https://app.example.com, or *"),
}


def hostname_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        return parts.hostname or "" if parts.port != 0 else ""
    except ValueError:
        return ""


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"


def is_tamper_proof(url: str) -> bool:
    return urlsplit(url).scheme == "https" or is_loopback(hostname_of(url))


def _refuse(mistaken: object, text: str) -> None:
    if mistaken:
        raise SettingsError(text)


def _check_spelling(settings: HttpSettings | ServerSettings, *urls: str) -> None:
    for name in urls:
        url = getattr(settings, name)
        what = "the server's url" if name == "url" else flag(name)
        _refuse(
            url is not None and not (hostname_of(url) and urlsplit(url).scheme in ("http", "https")),
            f"{what} must be an http:// or https:// URL with a host",
        )
    for name, (shape, advice) in _SHAPES.items():
        given = getattr(settings, name, None)
        for entry in [given] if isinstance(given, str) else given or ():
            _refuse(not re.fullmatch(shape, entry, re.ASCII), f"{flag(name)} takes {advice}, not {entry!r}")


def _check_command(server: ServerSettings) -> None:
    """What no process can be given."""
    _refuse(any(not name or "=" in name for name in server.env), "a name in env is empty, or has an = in it")
    text = "".join([*server.command, *server.env, *server.env.values(), server.cwd or ""])
    try:
        _refuse(b"\0" in os.fsencode(text), "the command, env or cwd has a NUL character")
    except UnicodeEncodeError as error:
        raise SettingsError(f"the command, env or cwd has a character that {error.encoding} lacks") from None


def check_server(server: ServerSettings) -> None:
    _refuse(bool(server.command) == bool(server.url), "give either a command or a url")
    _check_command(server)
    _check_spelling(server, "url", "token_url")
    unfit, kind = (FOR_COMMANDS, "that is a command") if server.url else (FOR_URLS, "at a URL")
    for name in unfit:
        _refuse(getattr(server, name), f"{flag(name)} is for a server {kind}")
    headers = pairs("header", server.header, ":")
    _refuse(
        not all(_HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in headers.items()),
        "--header takes NAME: VALUE, with no space in the name and no line break",
    )
    for name in server.forward_header:
        hint = ": see --forward-auth" if name.lower() == "authorization" else ""
        _refuse(_NEVER_FORWARDED.fullmatch(name), f"--forward-header cannot pass {name}{hint}")
    _refuse(
        server.token_url and not (server.client_id and server.client_secret),
        "--token-url needs --client-id and --client-secret (or MCP_BRIDGE_CLIENT_SECRET)",
    )
    if server.forward_auth:
        login = "@" in urlsplit(server.url or "").netloc
        _refuse(
            server.token_url or login or "authorization" in map(str.lower, headers),
            "--forward-auth cannot be used with a credential of the bridge's own",
        )
        _refuse(
            server.sessions == "pooled",
            "--forward-auth cannot be used with --sessions pooled, whose sessions are everyone's",
        )
    for root in server.root:
        _refuse(not Path(root).is_dir(), f"--root: {root} does not exist")
    _refuse(
        server.ca_file and not Path(server.ca_file).is_file(), f"--ca-file: {server.ca_file} does not exist"
    )


def check_front(http: HttpSettings, servers: Collection[ServerSettings]) -> None:
    """For `serve`. A setting that would look like protection and give none is a mistake too."""
    _check_spelling(http, "public_url", "auth_issuer", "advertise")
    for name in ("auth_tokens", "audience", "cluster"):
        _refuse(getattr(http, name) == "", f"{flag(name)} is empty")
    _refuse(re.search(r'[?#@"\s]', http.public_url or ""), "--public-url takes only a host and a path")
    checks_tokens = http.auth_tokens or http.auth_issuer
    forwarding = [server.forward_auth for server in servers]
    protected = checks_tokens or http.identity_header or all(forwarding)
    _refuse(
        not (protected or http.allow_anonymous or is_loopback(http.host)),
        f"--host {http.host} is open to other machines. Check callers with --auth-tokens, --auth-issuer, "
        "--identity-header or --forward-auth, or pass --allow-anonymous",
    )
    _refuse(
        http.identity_header and checks_tokens,
        "--identity-header cannot be used with --auth-tokens or --auth-issuer",
    )
    _refuse(
        http.auth_tokens and any(forwarding),
        "--forward-auth cannot be used with --auth-tokens: those tokens are the bridge's alone",
    )
    _refuse(
        any(server.require_scope or server.require_claim for server in servers)
        and (http.auth_tokens or not http.auth_issuer),
        "--require-scope and --require-claim need --auth-issuer, and no --auth-tokens",
    )
    _refuse(http.audience and not http.auth_issuer, "--audience needs --auth-issuer")
    if http.auth_issuer:
        _refuse(not http.public_url, "--auth-issuer needs --public-url, which tokens name as their audience")
        _refuse(
            not is_tamper_proof(http.auth_issuer),
            "--auth-issuer must be an https:// URL: keys that come over plain HTTP can be forged",
        )
