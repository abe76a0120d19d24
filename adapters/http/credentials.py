"""The bridge's own OAuth token for a server, by the client credentials grant."""

import math
import ssl
import time
from dataclasses import dataclass, field

import anyio
import httpx
from pydantic import BaseModel, ValidationError

from adapters.link import Cause, Failure

# A token is replaced when this share of its life has passed.
RENEW_AT = 0.9


class Grant(BaseModel):
    access_token: str
    expires_in: float = math.inf


@dataclass
class ClientCredentials:
    token_url: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    resource: str | None = None
    ca_file: str | None = None
    _token: str = field(default="", repr=False)
    _renew: float = 0.0
    _one_at_a_time: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))

    async def token(self, rejected: str | None = None) -> str:
        """A current token. Any number of requests that were refused with the same one cause one refresh."""
        async with self._one_at_a_time:
            if self._token == rejected or time.monotonic() >= self._renew:
                grant = await self._fetch()
                self._token, self._renew = grant.access_token, time.monotonic() + grant.expires_in * RENEW_AT
            return self._token

    async def _fetch(self) -> Grant:
        form = {"grant_type": "client_credentials", "scope": self.scope, "resource": self.resource}
        try:
            async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=self.ca_file)) as http:
                response = await http.post(
                    self.token_url,
                    data={key: value for key, value in form.items() if value},
                    auth=(self.client_id, self.client_secret),
                )
            return Grant.model_validate_json(response.content)
        except httpx.HTTPError as error:
            raise Failure(Cause.UNREACHED, f"cannot reach --token-url ({type(error).__name__})") from None
        except ValidationError:
            raise Failure(
                Cause.UNREACHED, f"--token-url gave no token (HTTP {response.status_code})"
            ) from None
