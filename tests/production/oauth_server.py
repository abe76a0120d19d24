"""A server on Python SDK 1.x that is its own authorization server, at the public URL in its argument."""

import os
import secrets
import sys
import time

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.fastmcp import FastMCP
from mcp.shared.auth import OAuthToken

clients, codes, tokens = {}, {}, {}


class Provider:
    async def register_client(self, client):
        clients[client.client_id] = client

    async def get_client(self, client_id):
        return clients.get(client_id)

    async def authorize(self, client, params):
        code, asked = secrets.token_hex(), params.model_dump() | {"scopes": []}
        codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        token = secrets.token_hex()
        tokens[token] = AccessToken(
            token=token, client_id=client.client_id, scopes=[], resource=code.resource
        )
        return OAuthToken(access_token=token)

    async def load_access_token(self, token):
        return tokens.get(token)


auth = AuthSettings(
    issuer_url=sys.argv[1],
    resource_server_url=f"{sys.argv[1]}/mcp",
    client_registration_options=ClientRegistrationOptions(enabled=True),
)
server = FastMCP(port=int(os.environ["PORT"]), auth=auth, auth_server_provider=Provider(), log_level="ERROR")


@server.tool()
def signed_in_as() -> str:
    return clients[get_access_token().client_id].client_name


server.run("streamable-http")
