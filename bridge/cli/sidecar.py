"""Running the HTTP front: what must hold before it listens, and how it stops."""

import asyncio
import os
import shutil
import socket
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace

import click
import structlog
import uvicorn

from bridge.cli import wiring
from bridge.front.auth import Gate
from bridge.front.handler import Handler
from bridge.front.http.app import App, Replicas
from bridge.front.http.guard import is_loopback
from bridge.settings import HttpSettings, SettingsError, flag
from bridge.settings.plan import Plan, check_url
from bridge.telemetry import logs
from bridge.telemetry.metrics import Metrics

log = structlog.get_logger()

# Above the 60 s after which load balancers drop idle connections, so that they close first.
KEEP_CONNECTIONS = 75
DRAIN_POLL = 0.02
LAST_REPLIES = 1


def _check(plan: Plan) -> None:
    http, servers = plan.http, plan.servers.values()
    for name in ("public_url", "auth_issuer", "advertise"):
        if url := getattr(http, name):
            check_url(flag(name), url)
    checks_tokens = http.auth_tokens or http.auth_issuer
    protected = checks_tokens or http.identity_header or all(server.forward_auth for server in servers)
    if not (protected or http.allow_anonymous or is_loopback(http.host)):
        raise SettingsError(
            f"--host {http.host} is open to other machines. Check callers with --auth-tokens, --auth-issuer, "
            "--identity-header or --forward-auth, or pass --allow-anonymous"
        )
    if http.auth_issuer and not http.public_url:
        raise SettingsError("--auth-issuer needs --public-url, which tokens name as their audience")
    if http.identity_header and checks_tokens:
        raise SettingsError("--identity-header cannot be used with --auth-tokens or --auth-issuer")
    if http.auth_tokens and any(server.forward_auth for server in servers):
        raise SettingsError(
            "--forward-auth cannot be used with --auth-tokens: those tokens are the bridge's alone"
        )
    if any(server.require_scope or server.require_claim for server in servers) and (
        http.auth_tokens or not http.auth_issuer
    ):
        raise SettingsError("--require-scope and --require-claim need --auth-issuer, and no --auth-tokens")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise click.ClickException(f"cannot listen on {host}:{port}: {error}") from None


def _raise_descriptor_limit() -> None:
    """Each HTTP session holds a stream, and the usual soft limit is below the default pool size."""
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the bridge drains first, with its port still open for retries


def run(plan: Plan, *, named: bool) -> None:
    _check(plan)
    if not named:
        for server in plan.servers.values():
            if server.command and not shutil.which(server.command[0]):
                raise click.ClickException(f"cannot start {server.command[0]}: no such program")
    issuer = None
    if plan.http.auth_issuer:
        with wiring.extra("auth", "--auth-issuer"):
            from bridge.front.auth.issuer import Issuer
        issuer = Issuer(plan.http.auth_issuer)
    gate = Gate(plan.http, issuer)
    sockets = [
        _listen(plan.http.host, port) for port in (plan.http.port, plan.http.admin_port) if port is not None
    ]
    ports = [each.getsockname()[1] for each in sockets]
    plan.http = replace(plan.http, port=ports[0], admin_port=ports[1] if ports[1:] else None)
    _raise_descriptor_limit()
    logs.configure(plan.process.log_level)
    wiring.run(lambda: _serve(plan, gate, sockets, named))


async def _serve(plan: Plan, gate: Gate, sockets: list[socket.socket], named: bool) -> None:
    metrics, stop = Metrics(), asyncio.Event()
    wiring.on_signal(stop.set)
    async with AsyncExitStack() as stack:
        handlers = await stack.enter_async_context(wiring.handlers(plan, metrics, by_client=True))
        for name, handler in handlers.items():
            metrics.watch(name, handler.pool.occupants.__len__, handler.rounds.__len__)
        by_prefix = {f"/{name}": handler for name, handler in handlers.items() if named}
        if len(handlers) == 1:
            (by_prefix[""],) = handlers.values()
        replicas = None
        if plan.http.cluster:
            with wiring.extra("cluster", "--cluster"):
                from bridge.front.http.replicas import join
            replicas = await stack.enter_async_context(
                join(plan.http, handlers, os.environ.get("MCP_BRIDGE_SECRET"))
            )
        server = _Server(_config(App(plan.http, by_prefix, gate, metrics, replicas)))
        serving = asyncio.create_task(server.serve(sockets))
        _announce(plan.http, by_prefix)
        await stop.wait()
        stop.clear()
        await _drain(handlers.values(), replicas, plan.process.drain_timeout, stop)
    server.should_exit = True
    await serving


def _config(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_CONNECTIONS,
        timeout_graceful_shutdown=LAST_REPLIES,
    )


def _announce(http: HttpSettings, prefixes: Collection[str]) -> None:
    host = f"[{http.host}]" if ":" in http.host else http.host
    for prefix in prefixes:
        log.info("listening", url=f"http://{host}:{http.port}{prefix}/mcp")
    if http.admin_port:
        log.info("metrics", url=f"http://{host}:{http.admin_port}/metrics")


async def _drain(
    handlers: Collection[Handler], replicas: Replicas | None, timeout: float, hurry: asyncio.Event
) -> None:
    log.info("draining", timeout=timeout)
    for handler in handlers:
        handler.drain()
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while any(part and part.busy for part in (*handlers, replicas)) and not hurry.is_set():
                await asyncio.sleep(DRAIN_POLL)
