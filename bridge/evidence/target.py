"""A server under examination. Each visit to it is a new process or session."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from adapters.connection import Hello, Reply, introduction
from adapters.link import Cause, Endpoint, Failure
from adapters.messages import Message, fields, read
from adapters.revisions import MODERN
from bridge.calls.roots import fixed_roots
from bridge.evidence.client import INFO, Client
from bridge.protocol.capabilities import NONE, Capabilities
from bridge.settings import ServerSettings

# Some old servers never answer `server/discover`. On stdio, this much silence counts as a refusal.
SILENCE = 2.0


class Discovery(NamedTuple):
    """What came of opening with `server/discover`, as a new client does."""

    hello: Hello | None
    survived: bool = True


@asynccontextmanager
async def within(seconds: float, option: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Failure(Cause.BROKEN, f"the server did not answer within {seconds:g} s ({option})") from None


def explained(failure: Failure) -> str:
    if failure.cause is Cause.DENIED:
        return f"{failure}; give a credential with --header or --token-url"
    return f"{failure}; --verbose shows its last words" if "exited" in str(failure) else str(failure)


def _discovered(reply: Reply) -> Hello | None:
    outcome = reply.result() if reply.done() else None
    result = outcome.result if isinstance(outcome, Message) else None
    if result and MODERN in (read(result, "supportedVersions", list[str]) or ()):
        return Hello.of(MODERN, result)
    return None


@dataclass
class Target:
    """Its methods raise Failure."""

    settings: ServerSettings
    endpoint: Endpoint

    def in_time(self) -> AbstractAsyncContextManager[None]:
        return within(self.settings.start_timeout, "--start-timeout")

    @asynccontextmanager
    async def old_client(self, capabilities: Capabilities) -> AsyncIterator[Client]:
        """Opens with `initialize`, and speaks the new revision only to a server that refuses that."""
        client = Client(capabilities, fixed_roots(self.settings))
        try:
            async with self.in_time():
                await client.connection.open(
                    self.endpoint.links({}, {}), introduction(capabilities.declared, INFO)
                )
            yield client
        finally:
            await client.connection.close()

    @asynccontextmanager
    async def new_client(self, capabilities: Capabilities) -> AsyncIterator[Client]:
        async with self._discovering(capabilities) as (client, reply):
            async with self.in_time():
                outcome = await reply
            if not (hello := _discovered(reply)):
                refusal = Failure(Cause.UNREACHED, "the server refused server/discover")
                raise outcome if isinstance(outcome, Failure) else refusal
            client.connection.hello = hello
            yield client

    async def discover(self) -> Discovery:
        """A visit of its own, since it is the death of some servers and binds others to one era."""
        if self.settings.url and self.settings.transport == "sse":
            return Discovery(None)
        async with self._discovering(NONE) as (client, reply):
            if self.settings.url:
                await asyncio.wait([reply], timeout=self.settings.start_timeout)
                return Discovery(_discovered(reply))
            await asyncio.wait([reply], timeout=SILENCE)
            if hello := _discovered(reply):
                return Discovery(hello)
            # A client's own fallback. It also tells a server that is silent from one that is slow to start.
            survived = False
            with suppress(Failure):
                async with self.in_time():
                    welcome = await client.connection.call("initialize", introduction({}, INFO))
                survived = bool(welcome.result)
                await asyncio.wait([reply], timeout=SILENCE)
            return Discovery(_discovered(reply), survived)

    @asynccontextmanager
    async def _discovering(self, capabilities: Capabilities) -> AsyncIterator[tuple[Client, Reply]]:
        client, reply = Client(capabilities, fixed_roots(self.settings)), Reply()
        link = client.connection.link = next(self.endpoint.links({}, {}))
        try:
            await link.open(client.connection)
            client.connection.request("server/discover", fields(_meta=client.meta), reply)
            yield client, reply
        finally:
            await link.close()
