"""Running the HTTP front: how it starts to listen, and how it stops."""

import asyncio
import errno
import gc
import hashlib
import os
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import quote

import click
import structlog
import uvicorn

from adapters.process import cannot_start
from bridge.cli import wiring
from bridge.front.auth import Verifiers
from bridge.front.auth.tokens import StaticTokens
from bridge.front.handler import Handler
from bridge.front.http.app import App
from bridge.front.http.connection import HttpConnection
from bridge.settings import HttpSettings, ServerSettings
from bridge.settings.plan import Plan
from bridge.settings.rules import check_front
from bridge.telemetry import logs
from bridge.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from bridge.front.http.replicas import Replicas

log = structlog.get_logger()

# Above the 60 s after which load balancers drop idle connections, so that they close first.
KEEP_CONNECTIONS = 75
DRAIN_POLL = 0.02
LAST_REPLIES = 1.0


def run(plan: Plan, *, named: bool) -> None:
    """`named` servers are those of a config file, where one that is broken must not stop the rest."""
    check_front(plan.http, plan.servers.values())
    for server in () if named else plan.servers.values():
        _check_program(server)
    verifiers = _verifiers(plan.http)
    http = plan.http
    sockets = [_listen(http.host, port) for port in (http.port, http.admin_port) if port is not None]
    port, *admin_ports = (each.getsockname()[1] for each in sockets)
    plan.http = replace(http, port=port, admin_port=admin_ports[0] if admin_ports else None)
    _raise_descriptor_limit()
    logs.configure(plan.process.log_level)
    wiring.run(lambda: _serve(plan, verifiers, sockets, named))


def _check_program(server: ServerSettings) -> None:
    """No child starts before the first call, and the operator should not learn of a typo from a caller."""
    if server.url or server.cwd or shutil.which(program := server.command[0], path=server.env.get("PATH")):
        return
    code = errno.EACCES if os.sep in program and os.access(program, os.F_OK) else errno.ENOENT
    raise click.ClickException(cannot_start(server.command, OSError(code, os.strerror(code), program)))


def _secret() -> str:
    return os.environ.get("MCP_BRIDGE_SECRET", "")


def _verifiers(http: HttpSettings) -> Verifiers:
    tokens = StaticTokens(http.auth_tokens) if http.auth_tokens else None
    pepper = hashlib.sha256(os.fsencode(_secret()) or secrets.token_bytes()).digest()
    if not http.auth_issuer:
        return Verifiers(tokens, None, pepper)
    with wiring.extra("auth", "--auth-issuer"):
        from bridge.front.auth.issuer import Issuer
    return Verifiers(tokens, Issuer(http.auth_issuer), pepper)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise click.ClickException(f"cannot listen on {host}:{port}: {error}") from None


def _raise_descriptor_limit() -> None:
    """Each HTTP session holds a stream, and the usual soft limit is below the default pool size."""
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


async def _serve(plan: Plan, verifiers: Verifiers, sockets: list[socket.socket], named: bool) -> None:
    metrics, signalled = Metrics(), asyncio.Event()
    wiring.on_signal(signalled.set)
    # The port outlasts the sessions, so that the calls which their closing cuts short get their errors.
    async with AsyncExitStack() as outlasting, wiring.handlers(plan, metrics, by_client=True) as handlers:
        for name, handler in handlers.items():
            metrics.watch(name, handler.pool.occupants, handler.rounds)
        by_prefix = {f"/{name}": handler for name, handler in handlers.items() if named}
        if len(handlers) == 1:
            (by_prefix[""],) = handlers.values()
        if replicas := _replicas(plan.http, handlers):
            outlasting.push_async_callback(replicas.close)
            await replicas.join()
        app = App(plan.http, by_prefix, verifiers, metrics, replicas)
        gc.freeze()  # what has been loaded stays, so the collector need not walk it again
        await outlasting.enter_async_context(_serving(app, sockets))
        _announce(plan.http, by_prefix)
        await signalled.wait()
        signalled.clear()
        await _drain([*handlers.values(), *filter(None, [replicas])], plan.process.drain_timeout, signalled)
        if replicas:
            await replicas.leave()


def _replicas(http: HttpSettings, handlers: Mapping[str, Handler]) -> "Replicas | None":
    if not http.cluster:
        return None
    with wiring.extra("cluster", "--cluster"):
        from bridge.front.http.replicas import Replicas
    return Replicas(http, handlers, _secret())


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the bridge drains first, with its port still open for retries


@asynccontextmanager
async def _serving(app: App, sockets: list[socket.socket]) -> AsyncIterator[None]:
    server = _Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            http=HttpConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_CONNECTIONS,
            timeout_graceful_shutdown=int(3 * LAST_REPLIES),
        )
    )
    serving = asyncio.create_task(server.serve(sockets))
    try:
        yield
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=LAST_REPLIES)
        for connection in list(server.server_state.connections):  # streams that would last for ever
            connection.transport.abort()
        await serving


def _announce(http: HttpSettings, prefixes: Collection[str]) -> None:
    host = f"[{http.host}]" if ":" in http.host else http.host
    for prefix in prefixes:
        log.info("listening", url=f"http://{host}:{http.port}{quote(prefix)}/mcp")
    if http.admin_port:
        log.info("metrics", url=f"http://{host}:{http.admin_port}/metrics")


async def _drain(parts: Collection["Handler | Replicas"], timeout: float, hurry: asyncio.Event) -> None:
    for part in parts:
        part.drain()
    log.info("draining", timeout=timeout)
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while any(part.busy for part in parts) and not hurry.is_set():
                await asyncio.sleep(DRAIN_POLL)
