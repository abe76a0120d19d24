"""The bridge's own OAuth token for a server, by the client credentials grant."""

import asyncio
import math
from dataclasses import dataclass
from time import monotonic
from urllib.parse import quote

import httpx
import msgspec

from adapters.link import Cause, Failure
from adapters.oauth import oauth_client

# A token is replaced when this share of its life has passed.
RENEW_AT = 0.9


class Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


@dataclass(repr=False)
class ClientCredentials:
    token_url: str
    client_id: str
    client_secret: str
    scope: str | None = None
    resource: str | None = None
    ca_file: str | None = None

    def __post_init__(self) -> None:
        self._token, self._problem = "", ""
        self._tried = self._renew = -math.inf
        self._one_at_a_time = asyncio.Lock()

    async def token(self, rejected: str | None = None) -> str:
        """A current token. Requests that need a new one at the same time share one attempt to get it."""
        asked = monotonic()
        if self._token != rejected and asked < self._renew:
            return self._token
        async with self._one_at_a_time:
            if self._tried < asked:
                self._problem = await self._refresh()
                self._tried = monotonic()
            if self._problem:
                raise Failure(Cause.UNREACHED, self._problem)
            return self._token

    async def _refresh(self) -> str:
        """What went wrong, if anything."""
        form = {"grant_type": "client_credentials", "scope": self.scope, "resource": self.resource}
        login = quote(self.client_id, safe=""), quote(self.client_secret, safe="")  # RFC 6749, 2.3.1
        try:
            async with oauth_client(self.ca_file) as http:
                data = {name: value for name, value in form.items() if value}
                response = await http.post(self.token_url, data=data, auth=login)
            grant = msgspec.json.decode(response.content, type=Grant, strict=False)
        except httpx.HTTPError as error:
            return f"cannot reach --token-url ({type(error).__name__})"
        except msgspec.DecodeError:
            return f"--token-url gave no token (HTTP {response.status_code})"
        self._token, self._renew = grant.access_token, monotonic() + (grant.expires_in or math.inf) * RENEW_AT
        return ""
