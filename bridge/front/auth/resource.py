"""A server as an OAuth protected resource (RFC 9728): its address, its metadata, and what a token needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote, urljoin, urlsplit

import msgspec

from adapters.messages import INVALID_REQUEST
from bridge.protocol.errors import RpcError
from bridge.settings import HttpSettings, ServerSettings, pairs

if TYPE_CHECKING:
    from bridge.front.auth.issuer import Issuer

METADATA = "/.well-known/oauth-protected-resource"


def public_base(settings: HttpSettings, prefix: str) -> str:
    """What comes before /mcp in the address that callers use."""
    return (settings.public_url or "").rstrip("/").removesuffix("/mcp") + quote(prefix)


def challenge(status: int, text: str, **parameters: str) -> RpcError:
    listed = ", ".join(f'{name}="{value}"' for name, value in parameters.items() if value)
    header = {"www-authenticate": f"Bearer {listed}".strip()}
    return RpcError(INVALID_REQUEST, text, status=status, headers=header)


def _holds(claim: object, value: str) -> bool:
    """A list holds each of its members. What is not text is compared as JSON, such as `true`."""
    if isinstance(claim, list):
        return any(_holds(member, value) for member in claim)
    return value == (claim if isinstance(claim, str) else msgspec.json.encode(claim).decode())


class ProtectedResource:
    def __init__(
        self, settings: HttpSettings, issuer: "Issuer", server: ServerSettings, prefixes: Sequence[str]
    ) -> None:
        urls = [f"{public_base(settings, prefix)}/mcp" for prefix in prefixes]
        self._issuer, self._identity_claim = issuer, settings.identity_claim
        self._audiences = [settings.audience] if settings.audience else urls
        self._scopes = " ".join(server.require_scope).split()
        # One at a time, since a claim may be named twice.
        self._claims = [pairs("require_claim", (entry,), "=").popitem() for entry in server.require_claim]
        self.hints = {
            "scope": " ".join(self._scopes),
            "resource_metadata": urljoin(urls[0], METADATA + urlsplit(urls[0]).path),
        }
        self.metadata = {
            "resource": urls[0],
            "authorization_servers": [settings.auth_issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": self._scopes} if self._scopes else {}),
        }

    async def subject_of(self, token: str) -> str:
        try:
            claims = await self._issuer.verify(token, self._audiences)
            subject = claims.get(self._identity_claim)
            if type(subject) not in (str, int) or subject == "":
                raise ValueError(f"it has no {self._identity_claim} claim")
        except ValueError as invalid:
            raise challenge(401, f"Invalid token: {invalid}", error="invalid_token", **self.hints) from None
        for name, value in self._claims:  # first, because asking for more scopes would not help
            if not _holds(claims.get(name), value):
                text = f"The token's {name} claim does not allow this server"
                raise RpcError(INVALID_REQUEST, text, status=403)
        granted = claims.get("scope", claims.get("scp"))
        for scope in self._scopes:
            if not _holds(granted.split() if isinstance(granted, str) else granted, scope):
                text = f"The token lacks the scope {scope}"
                raise challenge(403, text, error="insufficient_scope", **self.hints)
        return str(subject)
