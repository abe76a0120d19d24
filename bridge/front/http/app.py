"""The ASGI application: what a request passes on its way to a server's site."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

import msgspec

from adapters.messages import INVALID_REQUEST
from bridge.front.auth import Gate
from bridge.front.handler import Handler
from bridge.front.http.exchange import JSON, Event, Exchange, Gone, Receive, Send
from bridge.front.http.guard import Guard
from bridge.front.http.site import Site
from bridge.protocol.errors import RpcError
from bridge.protocol.requests import Caller
from bridge.settings import HttpSettings
from bridge.telemetry.metrics import Metrics

Route = Callable[[Exchange], Awaitable[None]]


class Replicas(Protocol):
    @property
    def busy(self) -> bool: ...

    def vouched_for(self, exchange: Exchange) -> str | None:
        """The identity that another replica has checked, if the request comes from one."""

    async def say_if_owned(self, exchange: Exchange, server: str, identity: str) -> None: ...

    async def serve(
        self,
        exchange: Exchange,
        site: Site,
        caller: Caller,
        body: bytes,
        locally: Callable[[], Awaitable[None]],
    ) -> None: ...


class App:
    def __init__(
        self,
        settings: HttpSettings,
        handlers: Mapping[str, Handler],
        gate: Gate,
        metrics: Metrics,
        replicas: Replicas | None = None,
    ) -> None:
        """`handlers` are by path prefix, such as `/files`, or the empty one."""
        self._settings, self._gate, self._metrics, self._replicas = settings, gate, metrics, replicas
        self._guard = Guard(settings)
        self._handlers = list(dict.fromkeys(handlers.values()))
        # Probes come with a pod's address or a service's name, and tell a stranger nothing.
        self._probes: dict[str, Route] = {
            "/healthz": self._health,
            "/readyz": partial(self._ready, self._handlers),
        }
        self._routes: dict[str, Route] = {}
        public_path = urlsplit(settings.public_url or "").path.rstrip("/").removesuffix("/mcp")
        for prefix, handler in handlers.items():
            site = Site(handler, public_path + prefix)
            self._probes.setdefault(f"{prefix}/readyz", partial(self._ready, [handler]))
            for endpoint in ("mcp", "sse", "messages"):
                self._routes[f"{prefix}/{endpoint}"] = partial(self._serve, site, prefix, endpoint)
            self._routes.update(gate.metadata_routes(prefix, handler.server))
        if settings.admin_port is None:
            self._routes["/metrics"] = self._guarded_metrics

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, self._settings.keep_alive)
        path = scope["path"].removesuffix("/")
        try:
            if path in self._probes:
                await self._probes[path](exchange)
            elif scope["server"][1] == self._settings.admin_port:
                await (self._show_metrics if path == "/metrics" else self._not_found)(exchange)
            elif self._guard.check(exchange):
                await exchange.respond(204)
            else:
                await self._routes.get(path, self._not_found)(exchange)
        except RpcError as refusal:
            await exchange.reply(None, refusal)
        except Gone:
            pass

    async def _serve(self, site: Site, prefix: str, endpoint: str, exchange: Exchange) -> None:
        replicas, settings = self._replicas, site.handler.settings
        identity = replicas and replicas.vouched_for(exchange)
        if replicas and identity and exchange.method == "HEAD":
            await replicas.say_if_owned(exchange, site.handler.server.name, identity)
            return
        identity = identity or await self._gate.identify(exchange.headers, prefix, settings)
        caller = self._gate.caller(identity, exchange.headers, settings)
        body = await exchange.body()
        if replicas:
            await replicas.serve(
                exchange, site, caller, body, partial(site.serve, endpoint, exchange, caller, body)
            )
        else:
            await site.serve(endpoint, exchange, caller, body)

    async def _not_found(self, exchange: Exchange) -> None:
        raise RpcError(
            INVALID_REQUEST, "Not found: the endpoint is /mcp, or /NAME/mcp with --config", status=404
        )

    async def _health(self, exchange: Exchange) -> None:
        await exchange.respond(200, b'{"status":"ok"}', [JSON])

    async def _ready(self, handlers: list[Handler], exchange: Exchange) -> None:
        """One broken server among several must not take the others out of service."""
        draining = any(handler.admission.draining for handler in handlers)
        ready = not draining and any(handler.pool.healthy for handler in handlers)
        status = "ok" if ready else "draining" if draining else "the server keeps failing"
        await exchange.respond(200 if ready else 503, msgspec.json.encode({"status": status}), [JSON])

    async def _guarded_metrics(self, exchange: Exchange) -> None:
        await self._gate.identify_operator(exchange.headers)
        await self._show_metrics(exchange)

    async def _show_metrics(self, exchange: Exchange) -> None:
        await exchange.respond(200, self._metrics.render(), [(b"content-type", self._metrics.CONTENT_TYPE)])
