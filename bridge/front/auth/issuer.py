"""`--auth-issuer`: access tokens that are JWTs, checked against the issuer's published keys."""

import math
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx
import jwt
import structlog
from cachetools import LRUCache

from bridge.protocol.errors import overloaded

log = structlog.get_logger()

# No shared-secret algorithm: the keys are public.
ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
KEYS_FRESH = 300.0
# A token with an unknown key makes the bridge look for new keys, but no more often than this.
LOOK_AGAIN = 1.0
CLOCK_SKEW = 5
Claims = dict[str, Any]


def _metadata_urls(issuer: str) -> list[str]:
    """RFC 8414 first, then both forms of OpenID Connect discovery."""
    url = urlsplit(issuer.rstrip("/"))
    origin = f"{url.scheme}://{url.netloc}"
    inserted = [
        f"{origin}/.well-known/{name}{url.path}"
        for name in ("oauth-authorization-server", "openid-configuration")
    ]
    return list(dict.fromkeys([*inserted, f"{origin}{url.path}/.well-known/openid-configuration"]))


class Issuer:
    def __init__(self, url: str) -> None:
        self._url = self._name = url
        self._keys: list[jwt.PyJWK] = []
        self._looked = -math.inf
        self._one_at_a_time = anyio.Lock()
        self._verified: LRUCache[tuple[str, ...], Claims] = LRUCache(10_000)

    async def verify(self, token: str, audiences: Sequence[str]) -> Claims:
        """Raises ValueError for a bad token, and RpcError when the issuer's keys cannot be had."""
        if not self._keys or (
            time.monotonic() - self._looked > KEYS_FRESH and not self._one_at_a_time.locked()
        ):
            await self._refresh()
        claims = self._verified.get((token, *audiences))
        if claims is None or float(claims["exp"]) + CLOCK_SKEW < time.time():
            try:
                claims = self._verified[token, *audiences] = await self._decode(token, audiences)
            except jwt.PyJWTError as invalid:
                raise ValueError(str(invalid)[:200]) from None
        return claims

    async def _decode(self, token: str, audiences: Sequence[str]) -> Claims:
        header = jwt.get_unverified_header(token)
        key_id = header.get("kid")
        if not any(key.key_id == key_id for key in self._keys):
            await self._refresh()
        error: jwt.PyJWTError = jwt.InvalidSignatureError("it is not signed with a key of the issuer")
        for key in self._keys:
            if key_id in (None, key.key_id):
                try:
                    return jwt.decode(
                        token,
                        key.key,
                        ALGORITHMS,
                        {"require": ["exp", "iss", "aud"]},
                        audience=audiences,
                        issuer=[self._name],
                        leeway=CLOCK_SKEW,
                    )
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                    continue  # the token may name no key, or an algorithm for another type of key
        raise error

    async def _refresh(self) -> None:
        asked = time.monotonic()
        async with self._one_at_a_time:
            if self._looked < asked:  # else the look that this one waited for has served it
                await anyio.sleep(max(0, self._looked + LOOK_AGAIN - time.monotonic()))
                try:
                    self._keys = await self._fetch_keys()
                    self._verified.clear()  # a key may have been withdrawn
                except (httpx.HTTPError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
                    log.warning("cannot get the issuer's keys", issuer=self._url, reason=str(error))
                self._looked = time.monotonic()
        if not self._keys:
            raise overloaded("The issuer's keys cannot be fetched, so no token can be checked")

    async def _fetch_keys(self) -> list[jwt.PyJWK]:
        async with httpx.AsyncClient() as http:
            for url in _metadata_urls(self._url):
                response = await http.get(url)
                if response.is_success and "json" in response.headers.get("content-type", ""):
                    break
            metadata = response.raise_for_status().json()
            if str(metadata["issuer"]).rstrip("/") != self._url.rstrip("/"):
                raise ValueError("its metadata names another issuer")
            self._name = metadata["issuer"]
            keys = jwt.PyJWKSet.from_dict(
                (await http.get(metadata["jwks_uri"])).raise_for_status().json()
            ).keys
        return [key for key in keys if key.public_key_use != "enc" and key.key_type != "oct"]
