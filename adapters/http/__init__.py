"""Servers that are reached by URL."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from adapters.http.client import Client
from adapters.http.sse import SseLink
from adapters.http.streamable import StreamableLink
from adapters.link import Headers, Link


@dataclass
class Remote:
    client: Client
    transport: str = "auto"
    post_path: str | None = None

    def links(self, headers: Headers, environment: Mapping[str, str]) -> Iterator[Link]:
        # Detected for each session, so that a server can change its transport behind a running bridge.
        if self.transport != "sse":
            yield StreamableLink(self.client, headers)
        if self.transport != "streamable-http":
            yield SseLink(self.client, headers, self.post_path)

    async def close(self) -> None:
        await self.client.close()
