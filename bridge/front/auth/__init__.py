"""Who is calling, and whether they may."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from adapters.messages import INVALID_REQUEST
from bridge.calls.occupant import Server
from bridge.front.auth.tokens import StaticTokens
from bridge.front.http.exchange import JSON, Exchange
from bridge.front.http.guard import is_loopback
from bridge.protocol.errors import RpcError
from bridge.protocol.requests import ANONYMOUS, MAX_NAME, Caller
from bridge.settings import HttpSettings, ServerSettings, pairs

if TYPE_CHECKING:
    from bridge.front.auth.issuer import Issuer

METADATA = "/.well-known/oauth-protected-resource"
_LOCAL_USER = Caller()
_PLAIN = ServerSettings()
_PRINTABLE = re.compile(r"[ -~]*")


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def _holds(claim: object, value: str) -> bool:
    values = claim if isinstance(claim, list) else [claim]
    return any(
        value == (each if isinstance(each, str) else msgspec.json.encode(each).decode()) for each in values
    )


class Gate:
    """Identities carry the way they were established, so that one kind can never pass for another."""

    def __init__(self, settings: HttpSettings, issuer: "Issuer | None" = None) -> None:
        self._settings, self._issuer = settings, issuer
        self._tokens = StaticTokens.load(settings.auth_tokens) if settings.auth_tokens else None
        self._base = (settings.public_url or "").rstrip("/").removesuffix("/mcp")
        self._resources: list[str] = []

    def resource(self, prefix: str) -> str:
        return f"{self._base}{prefix}/mcp"

    def _metadata_path(self, prefix: str) -> str:
        return METADATA + urlsplit(self.resource(prefix)).path

    def metadata_routes(
        self, prefix: str, server: Server
    ) -> dict[str, Callable[[Exchange], Awaitable[None]]]:
        self._resources.append(self.resource(prefix))
        paths = [self._metadata_path(prefix), f"{METADATA}{prefix}/mcp", METADATA + prefix]
        if self._issuer:
            document = {
                "resource": self.resource(prefix),
                "authorization_servers": [self._settings.auth_issuer],
                "bearer_methods_supported": ["header"],
                **(
                    {"scopes_supported": server.settings.require_scope}
                    if server.settings.require_scope
                    else {}
                ),
            }
            body = msgspec.json.encode(document)
            return dict.fromkeys(paths, lambda exchange: exchange.respond(200, body, [JSON]))
        if server.settings.forward_auth:
            from bridge.front.auth.stand_in import AUTHORIZATION_METADATA, relay_metadata

            return dict.fromkeys([*paths, *AUTHORIZATION_METADATA], partial(relay_metadata, server))
        return {}

    async def identify(self, headers: Mapping[str, str], prefix: str | None, server: ServerSettings) -> str:
        """Raises RpcError for a caller who is refused. With no prefix, any server's token will do."""
        settings = self._settings
        if self._tokens or self._issuer:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not (token := token.strip()):
                raise self._challenge(401, None, "A bearer token is required", prefix, server)
            if self._tokens and (name := self._tokens.name_of(token)):
                return f"token:{name}"
            return f"user:{await self._subject(token, prefix, server)}"
        if settings.identity_header:
            name = headers.get(settings.identity_header.lower(), "")
            # A comma is how a header looks that the caller sent and the gateway added to.
            if not name or len(name) > MAX_NAME or ", " in name:
                text = f"The gateway must name one caller in {settings.identity_header}"
                raise RpcError(INVALID_REQUEST, text, status=401)
            return f"user:{name}"
        proxied = "forwarded" in headers or "x-forwarded-for" in headers
        if proxied and not (settings.allow_anonymous or server.forward_auth):
            text = "Callers through a proxy must be checked: set up authentication, or --allow-anonymous"
            raise RpcError(INVALID_REQUEST, text, status=403)
        return f"unverified:{_digest(headers['authorization'])}" if "authorization" in headers else ANONYMOUS

    async def identify_operator(self, headers: Mapping[str, str]) -> None:
        settings = self._settings
        checks = self._tokens or self._issuer or settings.identity_header
        if not (
            checks or settings.allow_anonymous or is_loopback(settings.host)
        ):  # only the server can check tokens
            raise RpcError(
                INVALID_REQUEST, "With --forward-auth alone, metrics need --admin-port", status=403
            )
        await self.identify(headers, None, _PLAIN)

    async def _subject(self, token: str, prefix: str | None, server: ServerSettings) -> str:
        settings = self._settings
        resources = self._resources if prefix is None else [self.resource(prefix)]
        try:
            if not self._issuer:
                raise ValueError("it is not known")
            claims = await self._issuer.verify(token, [settings.audience] if settings.audience else resources)
            subject = claims.get(settings.identity_claim)
            if type(subject) not in (str, int) or subject == "":
                raise ValueError(f"it has no {settings.identity_claim} claim")
        except ValueError as invalid:
            raise self._challenge(401, "invalid_token", f"Invalid token: {invalid}", prefix, server) from None
        granted = claims.get("scope", claims.get("scp"))
        scopes = granted.split() if isinstance(granted, str) else granted
        if not all(_holds(scopes, scope) for scope in server.require_scope):
            raise self._challenge(
                403, "insufficient_scope", "The token lacks a required scope", prefix, server
            )
        for name, value in pairs("require_claim", server.require_claim, "=").items():
            if not _holds(claims.get(name), value):
                raise RpcError(
                    INVALID_REQUEST, f"The token's {name} claim does not allow this server", status=403
                )
        return str(subject)

    def _challenge(
        self, status: int, error: str | None, text: str, prefix: str | None, server: ServerSettings
    ) -> RpcError:
        parameters = {"error": error}
        if self._issuer:
            origin = "{0.scheme}://{0.netloc}".format(urlsplit(self._base))
            parameters["scope"] = " ".join(server.require_scope)
            parameters["resource_metadata"] = origin + self._metadata_path(prefix or "")
        listed = ", ".join(f'{name}="{value}"' for name, value in parameters.items() if value)
        return RpcError(
            INVALID_REQUEST, text, status=status, headers={"www-authenticate": f"Bearer {listed}".strip()}
        )

    @staticmethod
    def caller(identity: str, headers: Mapping[str, str], server: ServerSettings) -> Caller:
        if not (
            server.forward_header or server.env_from_header or server.session_header or server.forward_auth
        ):
            return _LOCAL_USER if identity is ANONYMOUS else Caller(identity)
        forwarded = {name: headers[name] for name in map(str.lower, server.forward_header) if name in headers}
        environment = {}
        for header, variable in pairs("env_from_header", server.env_from_header, "=").items():
            if not (value := headers.get(header.lower())):
                # Without it the child would fall back on the operator's own key, if it could find one.
                raise RpcError(INVALID_REQUEST, f"The {header} header is required", status=401)
            environment[variable] = value
        if not all(map(_PRINTABLE.fullmatch, (*forwarded.values(), *environment.values()))):
            raise RpcError(INVALID_REQUEST, "A header that is passed to the server must be printable ASCII")
        variant = _digest(forwarded, environment, headers.get((server.session_header or "").lower()))
        if server.forward_auth and "authorization" in headers:
            forwarded["authorization"] = headers["authorization"]
        return Caller(identity, variant, forwarded, environment)
