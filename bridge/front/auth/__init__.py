"""Who is calling, and whether they may."""

import hashlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from adapters.messages import INVALID_REQUEST
from bridge.front.auth.resource import ProtectedResource, challenge
from bridge.front.auth.tokens import StaticTokens
from bridge.protocol.errors import RpcError
from bridge.protocol.requests import ANONYMOUS, MAX_NAME, Caller
from bridge.settings import HttpSettings, ServerSettings, pairs
from bridge.settings.rules import is_loopback

if TYPE_CHECKING:
    from bridge.front.auth.issuer import Issuer

_LOCAL_USER = Caller()
_PRINTABLE = re.compile(r"[ -~]*")
_SET_BY_PROXIES = frozenset({"forwarded", "x-forwarded-for", "x-real-ip"})


class Verifiers(NamedTuple):
    tokens: StaticTokens | None
    issuer: "Issuer | None"
    pepper: bytes  # the same on all replicas


class Gate:
    """The way in to one server. An identity says how it was established, so no kind can pass for another."""

    def __init__(
        self, settings: HttpSettings, verifiers: Verifiers, server: ServerSettings, *prefixes: str
    ) -> None:
        """A token for the endpoint under any of `prefixes` will do."""
        self._tokens, issuer, self._pepper = verifiers
        self.resource = ProtectedResource(settings, issuer, server, prefixes) if issuer else None
        self._identity_header = (settings.identity_header or "").lower()
        self._admits_strangers = settings.allow_anonymous or server.forward_auth
        self._local = is_loopback(settings.host)
        self._forwards_token = server.forward_auth
        self._session_header = (server.session_header or "").lower()
        self._forwarded = [name.lower() for name in server.forward_header]
        self._variables = pairs("env_from_header", server.env_from_header, "=")
        self._takes_headers = bool(
            self._forwards_token or self._session_header or self._forwarded or self._variables
        )

    async def admit(self, headers: Mapping[str, str]) -> Caller:
        """Raises RpcError for a caller who is refused."""
        if self._tokens or self.resource:
            identity = await self._bearer(headers.get("authorization", ""))
        elif self._identity_header:
            identity = self._named_by_gateway(headers.get(self._identity_header, ""))
        else:
            identity = self._unchecked(headers)
        if self._takes_headers:
            return self._with_headers(identity, headers)
        return _LOCAL_USER if identity is ANONYMOUS else Caller(identity)

    async def _bearer(self, authorization: str) -> str:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise challenge(401, "A bearer token is required", **self.resource.hints if self.resource else {})
        if self._tokens and (name := self._tokens.name_of(token)):
            return f"token:{name}"
        if not self.resource:
            raise challenge(401, "Invalid token: it is not known", error="invalid_token")
        return f"user:{await self.resource.subject_of(token)}"

    def _named_by_gateway(self, name: str) -> str:
        # Two values are joined like this when the gateway adds its header to one that the caller sent.
        if not name or len(name) > MAX_NAME or ", " in name:
            text = f"The gateway must name one caller in the {self._identity_header} header"
            raise RpcError(INVALID_REQUEST, text, status=401)
        return f"user:{name}"

    def _unchecked(self, headers: Mapping[str, str]) -> str:
        remote = not self._local or not headers.keys().isdisjoint(_SET_BY_PROXIES)
        if remote and not self._admits_strangers:
            text = "Callers from other machines must be checked: set up authentication, or --allow-anonymous"
            raise RpcError(INVALID_REQUEST, text, status=403)
        credential = headers.get("authorization")
        return ANONYMOUS if credential is None else f"unverified:{self._digest(credential)}"

    def _digest(self, *parts: object) -> str:
        """Keyed, because it shows in the log and in Redis, where a weak password could be guessed from it."""
        return hashlib.blake2b(msgspec.json.encode(parts), key=self._pepper, digest_size=16).hexdigest()

    def _with_headers(self, identity: str, headers: Mapping[str, str]) -> Caller:
        forwarded = {name: headers[name] for name in self._forwarded if name in headers}
        environment = {}
        for name, variable in self._variables.items():
            # Without it the child would fall back on the operator's own key, if it could find one.
            if not (value := headers.get(name.lower())):
                raise RpcError(INVALID_REQUEST, f"The {name} header is required", status=401)
            environment[variable] = value
        variant = self._digest(forwarded, environment, headers.get(self._session_header))
        if self._forwards_token and "authorization" in headers:  # not in the variant: tokens are refreshed
            forwarded["authorization"] = headers["authorization"]
        if not all(map(_PRINTABLE.fullmatch, (*forwarded.values(), *environment.values()))):
            raise RpcError(INVALID_REQUEST, "A header that is passed to the server must be printable ASCII")
        return Caller(identity, variant, forwarded, environment)
