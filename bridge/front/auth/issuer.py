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
import msgspec
import structlog
from cachetools import LRUCache

from adapters.oauth import oauth_client
from bridge.protocol.errors import overloaded
from bridge.settings.rules import is_tamper_proof

log = structlog.get_logger()

# No shared-secret algorithm: the keys are public.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
KEYS_FRESH = 300.0
# A token with an unknown key makes the bridge look for new keys, but no more often than this.
LOOK_AGAIN = 1.0
# How far ahead the issuer's clock may be. Expiry gets no such grace: a client just refreshes.
CLOCK_SKEW = 60
# What an issuer that is down, or publishes something else, can cause.
_UNUSABLE = (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, ValueError, LookupError, TypeError)
Json = dict[str, Any]


class _KeySet(msgspec.Struct):
    keys: list[Json]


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
        self._keys: list[Json] = []
        self._published = b""
        self._looked = -math.inf
        self._looking = asyncio.Lock()
        self._verified: LRUCache[tuple[str, ...], Json] = LRUCache(10_000)

    async def verify(self, token: str, audiences: Sequence[str]) -> Json:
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

    async def _decode(self, token: str, audiences: Sequence[str]) -> Json:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in ALGORITHMS:
            raise ValueError("it is not signed with RSA, ECDSA or EdDSA")
        if claims := self._signed_claims(token, header, audiences):
            return claims
        if "kid" not in header or all(key.get("kid") != header["kid"] for key in self._keys):
            await self._look_for_keys()
        if not self._keys:
            raise overloaded("The issuer's keys cannot be fetched, so no token can be checked")
        if claims := self._signed_claims(token, header, audiences):
            return claims
        raise ValueError("it is not signed with a key of the issuer")

    def _signed_claims(self, token: str, header: Json, audiences: Sequence[str]) -> Json | None:
        algorithm = header["alg"]
        for key in self._keys:
            if header.get("kid") in (None, key.get("kid")) and key.get("alg", algorithm) == algorithm:
                # An invalid key is one that does not suit the token's algorithm.
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError):
                    return jwt.decode(
                        token,
                        jwt.PyJWK(key, algorithm),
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
            except _UNUSABLE as error:
                log.warning("cannot get the issuer's keys", issuer=self._url, reason=repr(error))
            self._looked = time.monotonic()

    async def _discover(self) -> str:
        for url in _metadata_urls(self._url):
            response = await self._http.get(url)
            if response.is_success and "json" in response.headers.get("content-type", ""):
                metadata = response.json()
                if metadata["issuer"] not in self._names:
                    raise ValueError(f"its metadata names another issuer, {metadata['issuer']}")
                if not is_tamper_proof(keys_url := str(metadata["jwks_uri"])):
                    raise ValueError("its jwks_uri is not an https:// URL")
                return keys_url
        raise ValueError("it publishes no OAuth or OpenID metadata")

    def _adopt(self, published: httpx.Response) -> None:
        if published.content != self._published:
            keys = msgspec.json.decode(published.content, type=_KeySet).keys
            self._keys = [key for key in keys if key.get("use") != "enc"]
            self._published = published.content
            self._verified.clear()  # a key may have been withdrawn
