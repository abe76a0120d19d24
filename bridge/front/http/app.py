"""The ASGI application: what a request passes on its way to a server's site."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import msgspec
import structlog

from adapters.messages import INVALID_REQUEST
from bridge.front.auth import Gate, Verifiers
from bridge.front.auth.resource import METADATA, public_base
from bridge.front.handler import Handler
from bridge.front.http.exchange import JSON, Event, Exchange, Gone, Receive, Send, Vigil
from bridge.front.http.guard import Guard
from bridge.front.http.site import Site
from bridge.protocol.errors import RpcError
from bridge.settings import HttpSettings, ServerSettings
from bridge.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from bridge.front.http.replicas import Replicas

log = structlog.get_logger()

Route = Callable[[Exchange], Awaitable[None]]


class App:
    def __init__(
        self,
        settings: HttpSettings,
        handlers: Mapping[str, Handler],
        verifiers: Verifiers,
        metrics: Metrics,
        replicas: "Replicas | None",
    ) -> None:
        """`handlers` are by path prefix, such as `/files`, or the empty one."""
        self._settings, self._metrics, self._guard = settings, metrics, Guard(settings)
        self._vigil = Vigil(settings.keep_alive)
        # Probes come with a pod's address or a service's name, and tell a stranger nothing.
        self._probes: dict[str, Route] = {
            **{f"{prefix}/readyz": partial(_readiness, [handler]) for prefix, handler in handlers.items()},
            "/readyz": partial(_readiness, handlers.values()),
            "/healthz": partial(_show, {"status": "ok"}),
        }
        self._routes: dict[str, Route] = dict(replicas.routes) if replicas else {}
        serve = replicas.serve if replicas else _serve
        for prefix, handler in handlers.items():
            gate = Gate(settings, verifiers, handler.settings, prefix)
            public_path = urlsplit(public_base(settings, prefix)).path
            site = Site(handler, public_path)
            for endpoint in ("mcp", "sse", "messages"):
                self._routes[f"{prefix}/{endpoint}"] = partial(serve, gate, site, endpoint)
            self._routes |= _oauth_routes(gate, handler.settings, prefix, unquote(public_path))
        if settings.admin_port is None:
            operators = Gate(settings, verifiers, ServerSettings(), *handlers)
            self._routes["/metrics"] = partial(self._show_metrics, gate=operators)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, self._vigil)
        path = scope["path"].removesuffix("/")
        try:
            if path in self._probes:
                await self._probes[path](exchange)
            elif scope["server"][1] == self._settings.admin_port:
                await (self._show_metrics if path == "/metrics" else _not_found)(exchange)
            elif self._guard.check(exchange):
                await exchange.respond(204)
            else:
                await self._routes.get(path, _not_found)(exchange)
        except RpcError as refusal:
            log.info("refused", status=refusal.status, reason=str(refusal))
            self._metrics.refused(refusal.status)
            await exchange.reply(None, refusal)
        except Gone:
            pass

    async def _show_metrics(self, exchange: Exchange, gate: Gate | None = None) -> None:
        if gate:
            await gate.admit(exchange.headers)
        await exchange.respond(200, self._metrics.render(), [(b"content-type", Metrics.CONTENT_TYPE)])


async def _serve(gate: Gate, site: Site, endpoint: str, exchange: Exchange) -> None:
    caller = await gate.admit(exchange.headers)  # before the body is read
    await site.serve(endpoint, exchange, caller, await exchange.body())


def _oauth_routes(gate: Gate, server: ServerSettings, prefix: str, public_path: str) -> dict[str, Route]:
    paths = [METADATA + path for path in (f"{public_path}/mcp", f"{prefix}/mcp", prefix)]
    routes: dict[str, Route] = {}
    if server.forward_auth:
        from bridge.front.auth.stand_in import AUTHORIZATION_PATHS, StandIn

        stand_in = StandIn(server)
        routes |= dict.fromkeys(paths, stand_in.resource_metadata)
        if not prefix:  # these lie at the root, which several servers cannot share
            routes |= dict.fromkeys(AUTHORIZATION_PATHS, stand_in.authorization)
    if gate.resource:
        routes |= dict.fromkeys(paths, partial(_show, gate.resource.metadata))
    return routes


async def _show(document: object, exchange: Exchange, status: int = 200) -> None:
    await exchange.respond(status, msgspec.json.encode(document), [JSON])


async def _readiness(handlers: Collection[Handler], exchange: Exchange) -> None:
    """One broken server among several must not take the others out of service."""
    if any(handler.admission.draining for handler in handlers):
        await _show({"status": "draining"}, exchange, 503)
    elif any(handler.pool.healthy for handler in handlers):
        await _show({"status": "ok"}, exchange)
    else:
        await _show({"status": "the server keeps failing"}, exchange, 503)


async def _not_found(exchange: Exchange) -> None:
    raise RpcError(INVALID_REQUEST, "Not found: the endpoint is /mcp, or /NAME/mcp with --config", status=404)
