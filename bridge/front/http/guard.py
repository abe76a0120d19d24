"""Keeping web pages out: the Host and Origin checks, and CORS for the origins that are let in."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from adapters.messages import INVALID_REQUEST
from bridge.front.http.exchange import Exchange, encoded
from bridge.protocol.errors import RpcError
from bridge.settings import HttpSettings

_EXPOSED = "mcp-session-id, www-authenticate, retry-after"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


class Guard:
    def __init__(self, settings: HttpSettings) -> None:
        own = [url for url in (settings.public_url, settings.advertise) if url]
        self._hosts = {"localhost", *(host.lower() for host in settings.allow_host), *map(_hostname, own)}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allow_origin}
        self._own_origins = {"{0.scheme}://{0.netloc}".format(urlsplit(url.lower())) for url in own}
        self._host_allowed = lru_cache(256)(self._allows_host)

    def _allows_host(self, host: str) -> bool:
        name = _hostname(f"//{host}")
        # DNS rebinding needs a name, so a bare address is safe.
        return bool(self._hosts & {"*", name, host.lower()} or _address(name))

    def check(self, exchange: Exchange) -> bool:
        """Raises RpcError for a foreign request. True when it is a preflight that needs only its answer."""
        headers = exchange.headers
        if not self._host_allowed(headers.get("host", "localhost")):
            raise RpcError(INVALID_REQUEST, "This Host is not allowed: see --allow-host", status=403)
        origin = headers.get("origin")
        if origin is None:
            return False
        if not self._origins & {"*", origin.lower()}:
            # With no CORS headers, a browser lets another local page do nothing.
            if origin.lower() in self._own_origins or is_loopback(_hostname(origin)):
                return False
            raise RpcError(INVALID_REQUEST, "This Origin is not allowed: see --allow-origin", status=403)
        cors = {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": _EXPOSED,
            "vary": "origin",
        }
        if exchange.method == "OPTIONS":
            cors["access-control-allow-methods"] = "GET, POST, DELETE"
            cors["access-control-allow-headers"] = headers.get("access-control-request-headers", "")
            cors["access-control-max-age"] = "600"
        exchange.extra_headers += encoded(cors)
        return exchange.method == "OPTIONS"
