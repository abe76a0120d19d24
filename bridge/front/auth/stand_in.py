"""`--forward-auth`: the bridge stands at the public URL of a server that does its own OAuth."""

from adapters.http import Remote, bodies
from adapters.link import Failure
from bridge.calls.occupant import Server
from bridge.front.http.exchange import Exchange, encoded
from bridge.protocol.errors import overloaded

AUTHORIZATION_METADATA = ("/.well-known/oauth-authorization-server", "/.well-known/openid-configuration")
_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


async def relay_metadata(server: Server, exchange: Exchange) -> None:
    assert isinstance(server.endpoint, Remote)
    client, asked = server.endpoint.client, exchange.scope["path"].removesuffix("/")
    # A server publishes its own metadata at one of two paths, and clients try either.
    own = [_RESOURCE_METADATA + client.url.path.rstrip("/"), asked, _RESOURCE_METADATA]
    try:
        for path in [asked] if asked in AUTHORIZATION_METADATA else dict.fromkeys(own):
            async with await client.request("GET", client.origin.with_path(path), {}) as response:
                body = await bodies.whole(response)
            if response.status == 200:
                break
    except (Failure, *bodies.CUT):
        raise overloaded("The server's OAuth metadata cannot be fetched", 502) from None
    await exchange.respond(response.status, body, encoded({"content-type": response.content_type}))
