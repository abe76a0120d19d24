"""Keeping web pages out: the Host and Origin checks, and CORS for the origins that are let in."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from adapters.messages import INVALID_REQUEST
from bridge.front.http.exchange import Exchange, encoded
from bridge.protocol.errors import RpcError
from bridge.settings import HttpSettings
from bridge.settings.rules import address_of, hostname_of, is_loopback

_EXPOSED = "mcp-session-id, www-authenticate, retry-after"


def _origin_of(url: str) -> str:
    """As a browser writes it."""
    parts = urlsplit(url.lower())
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", f"{parts.scheme}://{parts.netloc}")


class Guard:
    def __init__(self, settings: HttpSettings) -> None:
        own = [url for url in (settings.public_url, settings.advertise) if url]
        named = ("localhost", settings.host, *settings.allow_host, *map(hostname_of, own))
        self._hosts = {host.lower() for host in named}
        self._origins = {origin if origin == "*" else _origin_of(origin) for origin in settings.allow_origin}
        self._own_origins = set(map(_origin_of, own))
        self._allows_host = lru_cache(256)(self._judge_host)

    def _judge_host(self, host: str) -> bool:
        name = hostname_of(f"//{host}")
        # DNS rebinding needs a name, so a bare address is safe.
        return bool(self._hosts & {"*", name, host.lower()} or address_of(name))

    def check(self, exchange: Exchange) -> bool:
        """Raises RpcError for a foreign request. True when it is a preflight that needs only its answer."""
        headers = exchange.headers
        if not self._allows_host(headers.get("host", "localhost")):
            raise RpcError(INVALID_REQUEST, "This Host is not allowed: see --allow-host", status=403)
        if (origin := headers.get("origin")) is None:
            return False
        if not self._origins & {"*", origin.lower()}:
            # With no CORS headers, a browser lets another local page do nothing.
            if origin.lower() in self._own_origins or is_loopback(hostname_of(origin)):
                return False
            raise RpcError(INVALID_REQUEST, "This Origin is not allowed: see --allow-origin", status=403)
        cors = {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": _EXPOSED,
            "vary": "origin",
        }
        if preflight := exchange.method == "OPTIONS":
            cors["access-control-allow-methods"] = "GET, POST, DELETE"
            cors["access-control-allow-headers"] = headers.get("access-control-request-headers", "")
            cors["access-control-max-age"] = "600"
        exchange.extra_headers += encoded(cors)
        return preflight
