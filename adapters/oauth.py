"""HTTP to authorization servers, which is rare enough to need no tuning."""

import ssl
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import urlsplit

import httpx

TIMEOUT = 10.0


def bare_url(url: str) -> str:
    """Without the login and the query, which may hold keys."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def oauth_client(ca_file: str | None = None) -> httpx.AsyncClient:
    """It trusts `ca_file` beside the system's CAs, and keeps no connection or cookie between requests."""
    trust = ssl.create_default_context()
    if ca_file:
        trust.load_verify_locations(ca_file)
    return httpx.AsyncClient(
        verify=trust,
        timeout=TIMEOUT,
        limits=httpx.Limits(max_keepalive_connections=0),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
    )
