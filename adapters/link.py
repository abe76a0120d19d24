"""The interface that all three transports share."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Protocol

import structlog

from adapters import messages
from adapters.messages import BadMessage, Id, Message

log = structlog.get_logger()

Headers = Mapping[str, str]


class Cause(Enum):
    BROKEN = auto()  # the only cause after which the server may have acted on the request
    UNREACHED = auto()
    EXPIRED = auto()  # the session was over before the request came
    DENIED = auto()
    WRONG_TRANSPORT = auto()


class Failure(Exception):
    """Why a request got no reply, or a link ended. The text is fit for callers: it holds no secret."""

    def __init__(self, cause: Cause, text: str, status: int = 0, challenge: str | None = None) -> None:
        super().__init__(text)
        self.cause = cause
        self.status = status
        self.challenge = challenge


class Receiver(Protocol):
    def received(self, message: Message, via: Id | None) -> None:
        """`via` is the request on whose own stream the message came, where the transport shows it."""

    def failed(self, id: Id, failure: Failure) -> None: ...

    def undelivered(self, message: Message, failure: Failure) -> None:
        """A notification or an answer did not reach the server."""

    def ended(self, failure: Failure) -> None: ...


class Link:
    """One session's transport. `send` never waits or raises: all news goes to the receiver."""

    transport: str
    has_session = True
    _receiver: Receiver

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def send(self, message: Message, headers: Headers | None = None) -> None:
        raise NotImplementedError

    async def begin(self, version: str, initialized: Message) -> None:
        """Finish the handshake. On return, nothing that is sent can overtake `initialized`."""
        self.send(initialized)

    def use_headers(self, headers: Headers) -> None:
        """Send these with every later request."""

    def abandon(self, id: Id) -> None:
        """Free whatever waits for the reply to this request."""

    async def close(self) -> None:
        raise NotImplementedError

    def _deliver(self, data: bytes, via: Id | None = None) -> None:
        try:
            batch = messages.decode_leniently(data)
        except BadMessage as bad:
            self._undeliverable(bad, data)
        else:
            for message in batch:
                self._receiver.received(message, via)

    def _undeliverable(self, bad: BadMessage, data: bytes = b"") -> None:
        """Leave nobody waiting on a message that cannot be read."""
        if bad.id is None or not bad.is_rpc:
            log.info("ignored server output", reason=str(bad), text=data[:200].decode(errors="replace"))
        elif bad.is_reply:
            self._receiver.failed(bad.id, Failure(Cause.BROKEN, f"the server's reply is unusable: {bad}"))
        else:
            self.send(messages.error(bad.id, bad.code, str(bad)))


class Endpoint(Protocol):
    """A server that sessions can be opened with."""

    def links(self, headers: Headers, environment: Mapping[str, str]) -> Iterator[Link]:
        """Fresh links for one session, in the order in which to try them."""

    async def close(self) -> None: ...
