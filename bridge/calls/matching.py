"""Which call asked? On most transports nothing on the wire says. No I/O, and time is an argument.

Turns keep the doubt small: a call that may ask runs alone among such calls for a moment.
Elimination settles most of the rest: a question is held until all candidates but one have finished.
What is still in doubt after that goes to the likeliest candidate, marked with all of them.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache

TURN = 0.25
PATIENCE = 1.0
# Calls that use their turn without asking would otherwise run one by one for as long as they queue.
FRUITLESS_TURNS = 0.5


class Habits:
    """What a server's tools have been seen to do. `declared` replaces the learning."""

    def __init__(self, declared: Mapping[str, bool]) -> None:
        self.declared = declared
        self._asks: LRUCache[str, bool] = LRUCache(10_000)

    def may_ask(self, subject: str) -> bool:
        asks = self.declared.get(subject)
        return self._asks.get(subject, True) if asks is None else asks

    def seen_asking(self, subject: str) -> None:
        self._asks[subject] = True

    def turn_ended(self, subject: str) -> None:
        self._asks.setdefault(subject, False)

    def known_asker(self, subject: str) -> bool:
        return self.declared.get(subject, self._asks.get(subject, False))


class Flight:
    """What the matcher knows of a call."""

    __slots__ = ("answerable", "asked", "subject")

    def __init__(self, subject: str, answerable: frozenset[str]) -> None:
        self.subject = subject
        self.answerable = answerable  # the kinds of question that its caller can answer
        self.asked = 0


F = TypeVar("F", bound=Flight)
Q = TypeVar("Q", bound=Hashable)


class Match(NamedTuple, Generic[F, Q]):
    """A question's fate. It is refused when `call` is None; `among` is empty unless there is doubt."""

    question: Q
    call: F | None
    among: tuple[F, ...] = ()


@dataclass(slots=True)
class _Held(Generic[F]):
    kind: str
    candidates: dict[F, None]
    holder: F | None
    until: float


class Matcher(Generic[F, Q]):
    """After any change, while `unsettled`, the owner acts on `advance` and calls it again at `deadline`."""

    def __init__(self, habits: Habits) -> None:
        self._habits = habits
        # Dictionaries as sets that remember their order.
        self._running: dict[F, None] = {}
        self._parked: dict[F, None] = {}
        self._bystanders: dict[F, None] = {}  # candidates only when there is no other
        self._waiting: dict[F, None] = {}
        self._cancelled: set[F] = set()
        self._held: dict[Q, _Held[F]] = {}
        self._holder: F | None = None
        self._turn_left = self._fruitless = self._clock = 0.0

    @property
    def unsettled(self) -> bool:
        return bool(self._waiting or self._held or self._holder)

    def deadline(self) -> float | None:
        if self._held:
            return min(held.until for held in self._held.values())
        return self._clock + self._turn_left if self._holder else None

    def sole_runner(self) -> F | None:
        if len(self._running) + len(self._bystanders) != 1:
            return None
        return next(iter(self._running or self._bystanders))

    def enter(self, call: F, now: float) -> bool:
        """A call is to be sent or resumed. False means wait until `advance` releases it."""
        if self._takes_turn(call):
            if self._holder is not call and (self._holder or self._waiting):
                self._waiting[call] = None
                return False
            self._give_turn(call, now)
        self._run(call)
        return True

    def park(self, call: F, now: float, *, in_doubt: bool = False) -> None:
        """A call that carries a question in doubt may not be the one that waits, so it counts as running."""
        self._end_turn(call, now)
        if call in self._running and not in_doubt:
            self._parked[call] = self._running.pop(call)

    def stand_by(self, call: F, now: float) -> None:
        """The call goes on as a task, whose questions name it."""
        self.leave(call, now)
        self._bystanders[call] = None

    def cancel(self, call: F) -> None:
        """The caller has gone, but the server may still be at work."""
        self._waiting.pop(call, None)
        if call in self._parked:
            self._run(call)
        self._cancelled.add(call)

    def revive(self, call: F) -> None:
        self._cancelled.discard(call)

    def leave(self, call: F, now: float) -> None:
        self._end_turn(call, now)
        for group in (self._running, self._parked, self._bystanders, self._waiting):
            group.pop(call, None)
        self._cancelled.discard(call)
        for held in self._held.values():
            held.candidates.pop(call, None)

    def ask(self, question: Q, kind: str, now: float, patience: float = PATIENCE) -> None:
        self._tick(now)
        candidates = {**self._running} if self._holder else {**self._running, **self._parked}
        self._held[question] = _Held(kind, candidates or {**self._bystanders}, self._holder, now + patience)

    def withdraw(self, question: Q, now: float) -> None:
        self._tick(now)
        self._held.pop(question, None)

    def advance(self, now: float) -> tuple[list[Match[F, Q]], list[F]]:
        """The questions whose fate is settled, and the waiting calls that may now go."""
        self._tick(now)
        matches = [match for question in list(self._held) if (match := self._settle(question, now))]
        all_go = self._fruitless >= FRUITLESS_TURNS and not self._holder
        if self._holder and self._turn_left <= 0:
            self._end_turn(self._holder, now)
            all_go = True
        released = []
        for call in () if self._holder else list(self._waiting):
            if not all_go and self._takes_turn(call):
                if self._holder:
                    continue
                self._give_turn(call, now)
            del self._waiting[call]
            self._run(call)
            released.append(call)
        if not self._waiting:
            self._fruitless = 0.0
        return matches, released

    def _settle(self, question: Q, now: float) -> Match[F, Q] | None:
        held = self._held[question]
        live = [call for call in held.candidates if call not in self._cancelled]
        in_doubt = len(held.candidates) > 1
        if live and in_doubt and now < held.until:
            return None
        del self._held[question]
        if not live:
            return Match(question, None)
        call = min(live, key=lambda call: self._unlikeliness(call, held))
        call.asked += 1
        if held.kind != "roots" and len({candidate.subject for candidate in held.candidates}) == 1:
            self._habits.seen_asking(call.subject)
        if call is self._holder:
            self._turn_left, self._fruitless = TURN, 0.0  # time to park
        return Match(question, call, tuple(held.candidates) if in_doubt else ())

    def _unlikeliness(self, call: F, held: _Held[F]) -> tuple[int, ...]:
        return (
            held.kind not in call.answerable,
            call is not held.holder,
            call in self._parked,
            not self._habits.known_asker(call.subject),
            call.asked,
        )

    def _takes_turn(self, call: F) -> bool:
        return bool(call.answerable) and call not in self._bystanders and self._habits.may_ask(call.subject)

    def _run(self, call: F) -> None:
        self._parked.pop(call, None)
        if call not in self._bystanders:
            aside = self._habits.declared.get(call.subject) is False
            (self._bystanders if aside else self._running)[call] = None

    def _give_turn(self, call: F, now: float) -> None:
        self._holder, self._turn_left, self._clock = call, TURN, now

    def _end_turn(self, call: F, now: float) -> None:
        if call is self._holder:
            self._tick(now)
            self._fruitless += 0 if call.asked else TURN - self._turn_left
            self._holder = None
            self._habits.turn_ended(call.subject)

    def _tick(self, now: float) -> None:
        """A turn does not run down while a question is held."""
        if not self._held:
            self._turn_left -= now - self._clock
        self._clock = now
