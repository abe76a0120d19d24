"""Settings in, objects out: what `wrap`, `serve` and the evidence commands build alike."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import anyio

from adapters.link import Endpoint
from adapters.process import Child
from adapters.stdio import Program
from bridge.calls.occupant import Server
from bridge.front.handler import Handler
from bridge.settings import ServerSettings, SettingsError, pairs
from bridge.settings.environment import Environment
from bridge.settings.plan import Plan
from bridge.telemetry import Watcher, Watchers
from bridge.telemetry.logs import RequestLog

T = TypeVar("T")


def run(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    return anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})


def on_signal(stop: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(
                getattr(signal, name), lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop)
            )


@contextmanager
def extra(name: str, option: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        raise SettingsError(
            f"{option} needs {missing.name}: install mcp-bridge with the [{name}] extra"
        ) from None


def endpoint(server: ServerSettings, environment: Environment, started: Child | None = None) -> Endpoint:
    if not server.url:
        return Program(server.command, environment.for_child(server), server.cwd, started)
    from adapters.http import Remote
    from adapters.http.client import Client

    credentials = None
    if server.token_url and server.client_id and server.client_secret:
        from adapters.http.credentials import ClientCredentials
        from adapters.oauth import bare_url

        credentials = ClientCredentials(
            server.token_url,
            server.client_id,
            server.client_secret,
            server.token_scope,
            bare_url(server.url),
            server.ca_file,
        )
    try:
        client = Client(server.url, pairs("header", server.header, ":"), server.ca_file, credentials)
    except OSError:
        raise SettingsError(f"--ca-file: {server.ca_file} holds no PEM certificate") from None
    return Remote(client, server.transport, server.post_path)


def _watchers(plan: Plan) -> Iterator[Watcher]:
    if plan.process.log_level in ("debug", "info"):
        yield RequestLog()
    if plan.process.usage_log:
        from bridge.telemetry.usage import UsageLog

        yield UsageLog(plan.process.usage_log)
    if plan.process.otel:
        with extra("otel", "--otel"):
            from bridge.telemetry.traces import Traces
        yield Traces()


@asynccontextmanager
async def handlers(
    plan: Plan, *watchers: Watcher, by_client: bool, started: Child | None = None
) -> AsyncIterator[dict[str, Handler]]:
    """Each server's handler, by name. On the way out every session is closed, whatever happened."""
    watcher = Watchers([*_watchers(plan), *watchers])
    by_name = {
        name: Handler(
            Server(name, settings, endpoint(settings, plan.environment, started), watcher, by_client)
        )
        for name, settings in plan.servers.items()
    }
    sweepers = [asyncio.create_task(handler.pool.expire_idle()) for handler in by_name.values()]
    try:
        yield by_name
    finally:
        for sweeper in sweepers:
            sweeper.cancel()
        async with anyio.create_task_group() as closing:
            for handler in by_name.values():
                closing.start_soon(handler.pool.close)
        watcher.close()
