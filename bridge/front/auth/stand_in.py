"""`--forward-auth`: the bridge stands at the public URL of a server that does its own OAuth."""

from collections.abc import Iterable

import httpx

from adapters.oauth import bare_url, oauth_client
from bridge.front.auth.resource import METADATA
from bridge.front.http.exchange import Exchange
from bridge.protocol.errors import overloaded
from bridge.settings import ServerSettings

# Where the SDKs put these, for a server that is its own authorization server.
AUTHORIZATION_PATHS = (
    *("/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"),
    *("/authorize", "/token", "/register", "/revoke"),
)
_PASSED_ON = (b"accept", b"authorization", b"content-type", b"cookie")
_PASSED_BACK = (b"cache-control", b"content-type", b"location", b"set-cookie", b"www-authenticate")


class StandIn:
    """These requests need no token, so they never carry the bridge's own headers."""

    def __init__(self, server: ServerSettings) -> None:
        self._url = httpx.URL(bare_url(server.url or ""))
        self._http = oauth_client(server.ca_file)

    async def resource_metadata(self, exchange: Exchange) -> None:
        """A server publishes it at one of these paths, and a client may ask at another."""
        own, asked = METADATA + self._url.path.rstrip("/"), exchange.scope["path"]
        await self._relay(exchange, dict.fromkeys([own, asked, METADATA]))

    async def authorization(self, exchange: Exchange) -> None:
        await self._relay(exchange, [exchange.scope["path"]])

    async def _relay(self, exchange: Exchange, paths: Iterable[str]) -> None:
        headers = [header for header in exchange.scope["headers"] if header[0] in _PASSED_ON]
        body = await exchange.body()
        try:
            for path in paths:
                url = self._url.copy_with(path=path, query=exchange.scope["query_string"] or None)
                response = await self._http.request(exchange.method, url, headers=headers, content=body)
                if response.is_success:
                    break
        except httpx.HTTPError as error:
            raise overloaded(f"The server cannot be reached ({type(error).__name__})", 502) from None
        kept = [header for header in response.headers.raw if header[0].lower() in _PASSED_BACK]
        await exchange.respond(response.status_code, response.content, kept)
