"""A local OAuth 2.1 authorization server, whose user agrees to everything."""

import asyncio
import base64
import hashlib
import secrets
import time

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from mcp.client.oauth import BrowserAuth
from yarl import URL

from tests.production.operating import web_server

OAUTH = "/.well-known/oauth-authorization-server"


_KEY_MAKERS = {
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS256": lambda: rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
    "HS256": secrets.token_bytes,
}


def new_key(algorithm="ES256"):
    return jwt.PyJWK(as_jwk(_KEY_MAKERS[algorithm](), algorithm), algorithm)


def as_jwk(key, algorithm):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True)


def browser_auth(stage, client_name):
    """The official client's sign-in, with a browser that follows every redirect."""

    async def visit(address):
        (await stage.http.get(address)).release()

    async def open_url(address):
        stage.stack.callback(asyncio.create_task(visit(address)).cancel)

    return BrowserAuth(client_name, open_url=open_url)


class Issuer:
    """`grants` holds the form of each request for a token, and `fetches` counts those for the keys."""

    @classmethod
    async def start(cls, stage, path="", metadata_at=OAUTH):
        self = cls()
        self.grants, self.fetches, self.down, self.metadata = [], 0, False, {}
        self._issued, self.other_keys = {}, []
        self._routes = {
            metadata_at: self._metadata,
            "/keys": self._keys,
            "/register": self._register,
            "/authorize": self._authorize,
            "/token": self._token,
        }
        self.rotate()
        self.base = await web_server(stage, self._serve)
        self.url = self.base + path
        return self

    def rotate(self, algorithm="ES256"):
        """Sign with a new key, and withdraw the old one."""
        self.key, self.key_id, self.algorithm = new_key(algorithm), secrets.token_hex(4), algorithm

    def token(self, audience, *, key=None, named=True, **changes):
        """A claim that is None is left out."""
        claims = {"iss": self.url, "aud": audience, "sub": "ada", "exp": int(time.time()) + 600}
        claims = {
            k: v for k, v in (claims | changes | {"jti": secrets.token_hex(8)}).items() if v is not None
        }
        return jwt.encode(claims, key or self.key, self.algorithm, {"kid": self.key_id} if named else None)

    async def _serve(self, request):
        if self.down or request.path not in self._routes:
            return web.Response(status=503 if self.down else 404)
        return await self._routes[request.path](request)

    async def _metadata(self, request):
        return web.json_response(
            {
                "issuer": self.url,
                "jwks_uri": f"{self.base}/keys",
                "registration_endpoint": f"{self.base}/register",
                "authorization_endpoint": f"{self.base}/authorize",
                "token_endpoint": f"{self.base}/token",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
                "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
                "code_challenge_methods_supported": ["S256"],
                **self.metadata,
            }
        )

    async def _keys(self, request):
        self.fetches += 1
        key = as_jwk(self.key.key.public_key(), self.algorithm)
        return web.json_response({"keys": [*self.other_keys, {**key, "kid": self.key_id}]})

    async def _register(self, request):
        return web.json_response({**await request.json(), "client_id": "registered"}, status=201)

    def _issue(self, authorization):
        self._issued[secret := secrets.token_hex(8)] = authorization
        return secret

    async def _authorize(self, request):
        answer = {"code": self._issue(request.query), "state": request.query["state"]}
        raise web.HTTPFound(URL(request.query["redirect_uri"]).update_query(answer))

    async def _token(self, request):
        form = {**await request.post(), "authorization": request.headers.get("authorization")}
        self.grants.append(form)
        granted = self._issued.pop(form.get("code") or form.get("refresh_token"), form)
        if form["grant_type"] == "authorization_code":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert proof.decode().rstrip("=") == granted["code_challenge"]
        return web.json_response(
            {
                "access_token": self.token(form["resource"], scope=granted.get("scope")),
                "refresh_token": self._issue(granted),
                "token_type": "Bearer",
                "expires_in": 600,
            }
        )
