"""`--auth-issuer`: access tokens that are JWTs, checked against the issuer's published keys."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
import jwt
import structlog
from cachetools import LRUCache

from adapters.oauth import oauth_client
from bridge.protocol.errors import overloaded

log = structlog.get_logger()

# No shared-secret algorithm: the keys are public.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
KEYS_FRESH = 300.0
# A token with an unknown key makes the bridge look for new keys, but no more often than this.
LOOK_AGAIN = 1.0
# How far ahead the issuer's clock may be. Expiry gets no such grace: a client just refreshes.
CLOCK_SKEW = 60
Claims = dict[str, Any]


def _metadata_urls(issuer: str) -> list[str]:
    """RFC 8414 first, then both forms of OpenID Connect discovery."""
    path = urlsplit(issuer).path.rstrip("/")
    oauth, openid = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
    return [urljoin(issuer, each) for each in dict.fromkeys([oauth + path, openid + path, path + openid])]


class Issuer:
    def __init__(self, url: str) -> None:
        self._url = url
        self._names = [url.rstrip("/"), url.rstrip("/") + "/"]
        self._http = oauth_client()
        self._keys: list[jwt.PyJWK] = []
        self._published = b""
        self._looked = -math.inf
        self._looking = asyncio.Lock()
        self._verified: LRUCache[tuple[str, ...], Claims] = LRUCache(10_000)

    async def verify(self, token: str, audiences: Sequence[str]) -> Claims:
        """Raises ValueError for a bad token, and RpcError when the issuer's keys cannot be had."""
        if time.monotonic() - self._looked > KEYS_FRESH and not self._looking.locked():
            await self._look_for_keys()
        if (claims := self._verified.get((token, *audiences))) is None:
            try:
                claims = self._verified[token, *audiences] = await self._decode(token, audiences)
            except jwt.PyJWTError as invalid:
                raise ValueError(str(invalid)[:200]) from None
        if float(claims["exp"]) <= time.time():
            raise ValueError("it has expired")
        return claims

    async def _decode(self, token: str, audiences: Sequence[str]) -> Claims:
        key_id = jwt.get_unverified_header(token).get("kid")
        if claims := self._signed_claims(token, key_id, audiences):
            return claims
        if key_id is None or all(key.key_id != key_id for key in self._keys):
            await self._look_for_keys()
        if not self._keys:
            raise overloaded("The issuer's keys cannot be fetched, so no token can be checked")
        if claims := self._signed_claims(token, key_id, audiences):
            return claims
        raise ValueError("it is not signed with a key of the issuer")

    def _signed_claims(self, token: str, key_id: str | None, audiences: Sequence[str]) -> Claims | None:
        for key in self._keys:
            if key_id in (None, key.key_id):
                # The last two mean that the token's algorithm is for another type of key.
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                    return jwt.decode(
                        token,
                        key.key,
                        ALGORITHMS,
                        {"require": ["exp", "iss", "aud"]},
                        audience=audiences,
                        issuer=self._names,
                        leeway=CLOCK_SKEW,
                    )
        return None

    async def _look_for_keys(self) -> None:
        """If the issuer is down, the keys that the bridge has stay in use."""
        asked = time.monotonic()
        async with self._looking:
            if self._looked > asked:  # the look that this one waited for has served it
                return
            await asyncio.sleep(max(0, self._looked + LOOK_AGAIN - time.monotonic()))
            try:
                self._adopt((await self._http.get(await self._discover())).raise_for_status())
            except (httpx.HTTPError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
                log.warning("cannot get the issuer's keys", issuer=self._url, reason=repr(error))
            self._looked = time.monotonic()

    async def _discover(self) -> str:
        for url in _metadata_urls(self._url):
            response = await self._http.get(url)
            if response.is_success and "json" in response.headers.get("content-type", ""):
                metadata = response.json()
                if metadata["issuer"] not in self._names:
                    raise ValueError(f"its metadata names another issuer, {metadata['issuer']}")
                return str(metadata["jwks_uri"])
        raise ValueError("it publishes no OAuth or OpenID metadata")

    def _adopt(self, published: httpx.Response) -> None:
        if published.content != self._published:
            keys = jwt.PyJWKSet(published.json()["keys"]).keys
            self._keys = [key for key in keys if key.public_key_use != "enc" and key.key_type != "oct"]
            self._published = published.content
            self._verified.clear()  # a key may have been withdrawn
