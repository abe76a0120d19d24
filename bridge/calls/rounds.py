"""Round trips: a call with questions is parked, and its caller's retry finds it again."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from itertools import count

from cachetools import TTLCache

from adapters.messages import fields
from bridge.calls.call import Call
from bridge.calls.failures import unanswered
from bridge.protocol import results
from bridge.protocol.errors import Outcome, RpcError, overloaded
from bridge.protocol.headers import Mirror, require_mirrored
from bridge.protocol.requests import Request
from bridge.protocol.sealing import Seal, Ticket, invalid_state
from bridge.settings import ServerSettings

KEPT_BYTES = 16 * 1024 * 1024
_ENTRY_OVERHEAD = 1000


def weight(outcome: Outcome) -> int:
    parts = outcome.fields if isinstance(outcome, RpcError) else outcome
    return _ENTRY_OVERHEAD + sum(map(len, parts.values()))


@dataclass(slots=True)
class Parked:
    call: Call
    mirrored: tuple[Mirror, ...]
    round: int = 0
    expiry: asyncio.TimerHandle | None = None


class Rounds:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._seal = Seal()
        self._serials = count(1)
        self._parked: dict[int, Parked] = {}
        self.by_identity: Counter[str] = Counter()
        # What each retry was told, in case it is sent again.
        self._told: TTLCache[Ticket, Outcome] = TTLCache(KEPT_BYTES, settings.input_timeout, getsizeof=weight)

    def __len__(self) -> int:
        return len(self._parked)

    def awaiting(self) -> bool:
        """Whether a retry could still come for a call that is alive."""
        return any(not (parked.call.abandoned or parked.call.session.end) for parked in self._parked.values())

    def issued(self, state: str) -> bool:
        return self._seal.issued(state)

    def refuse(self, request: Request) -> None:
        """Raise what is wrong with a state that was not issued here."""
        self._seal.open(request, time.time())

    def conclude(self, call: Call, mirrored: tuple[Mirror, ...]) -> Outcome:
        """What the first request of a call is told, once the call has woken it."""
        if (verdict := call.verdict()) is not None:
            return verdict
        identity = call.request.caller.identity
        if self.by_identity[identity] >= self._settings.max_parked:
            refusal = overloaded(
                f"{self._settings.max_parked} calls of this caller already wait for answers (--max-parked). "
                "This one asked a question too, and was cancelled.",
                429,
            )
            call.fail(refusal)
            return refusal
        self.by_identity[identity] += 1
        serial = next(self._serials)
        self._parked[serial] = Parked(call, mirrored)
        return self._next_round(serial)

    async def resume(self, request: Request) -> Outcome:
        ticket = self._seal.open(request, time.time())
        parked = self._parked.get(ticket.call)
        if parked and parked.round == ticket.round:
            require_mirrored(request.headers, parked.mirrored, request.arguments)
            parked.call.session.present(request.caller)
            parked.call.resume(request)
            if parked.expiry:
                parked.expiry.cancel()
            try:
                await parked.call.wait()
            except asyncio.CancelledError:
                self._expire_later(ticket.call, parked)
                raise
            if parked.round == ticket.round:  # else a copy of this retry was woken first
                return self._tell(ticket, parked)
            if ticket not in self._told and (verdict := parked.call.verdict()) is not None:
                return verdict
        if (told := self._told.get(ticket)) is None:
            raise invalid_state(
                "that round is over, and its outcome is no longer kept. The call was not run again"
            )
        return told

    def _tell(self, ticket: Ticket, parked: Parked) -> Outcome:
        outcome = parked.call.verdict()
        if outcome is None:
            outcome = self._next_round(ticket.call)
        else:
            parked.round += 1
            self._drop(ticket.call)
        if weight(outcome) <= KEPT_BYTES:
            self._told[ticket] = outcome
        return outcome

    def _next_round(self, serial: int) -> Outcome:
        parked = self._parked[serial]
        parked.round += 1
        call = parked.call
        call.request.hang_up()
        self._expire_later(serial, parked)
        state = self._seal.seal(
            Ticket(serial, parked.round), call.request, time.time() + self._settings.input_timeout
        )
        return call.session.stamp(
            fields(inputRequests=call.questions.show() or None, requestState=state), results.INPUT_REQUIRED
        )

    def _expire_later(self, serial: int, parked: Parked) -> None:
        if parked.expiry:
            parked.expiry.cancel()
        parked.expiry = parked.call.session.loop.call_later(
            self._settings.input_timeout, self._expire, serial
        )

    def _expire(self, serial: int) -> None:
        if parked := self._drop(serial):
            parked.call.fail(unanswered())

    def _drop(self, serial: int) -> Parked | None:
        parked = self._parked.pop(serial, None)
        if parked:
            if parked.expiry:
                parked.expiry.cancel()
            identity = parked.call.request.caller.identity
            self.by_identity[identity] -= 1
            if not self.by_identity[identity]:
                del self.by_identity[identity]
        return parked
