"""The questions that one call carries, by the keys that its caller sees."""

from collections import Counter
from collections.abc import Callable, Sequence

from adapters.messages import Fields
from bridge.protocol.questions import Question


class Questionnaire:
    """`keys` name the server's first questions. `early` answers came with the call's first request."""

    def __init__(self, keys: Sequence[str], early: dict[str, Fields]) -> None:
        self.open: dict[str, Question] = {}
        self.lacking: set[str] = set()  # kinds that were refused because the caller did not declare them
        self._keys, self._early = iter(keys), early
        self._counts: Counter[str] = Counter()
        self._answered: list[tuple[Question, Fields]] = []

    @property
    def in_doubt(self) -> bool:
        return any(question.among for question in self.open.values())

    def add(self, question: Question, declared: frozenset[str]) -> bool:
        """False when it is settled at once. Raises RpcError when its early answer is malformed."""
        if question.kind not in declared:
            self._refuse(question)
            return False
        noun = question.kind.partition(".")[0]
        self._counts[noun] += 1
        key = f"{noun}-{self._counts[noun]}"
        key = key if question.id is None else next(self._keys, key)
        self.open[key] = question
        # An answer given blind must not go to what may be another call's question.
        if key not in self._early or question.among:
            return True
        question.check(key, self._early[key])
        self.open.pop(key).settle(self._early[key])
        return False

    def show(self) -> dict[str, object]:
        for question in self.open.values():
            question.shown = True
        return {key: question.input_request() for key, question in self.open.items()}

    def accept(self, answers: dict[str, Fields]) -> None:
        """Keep answers for `deliver`. A malformed one raises RpcError and changes nothing."""
        given = {key: question for key, question in self.open.items() if question.shown and key in answers}
        for key, question in given.items():
            question.check(key, answers[key])
        self._answered += [(self.open.pop(key), answers[key]) for key in given]

    def deliver(self) -> bool:
        answered, self._answered = self._answered, []
        for question, answer in answered:
            question.settle(answer)
        return bool(answered)

    def dismiss(self, reason: str, keep: Callable[[Question], object] = lambda _: False) -> bool:
        dismissed = [self.open.pop(key) for key, question in list(self.open.items()) if not keep(question)]
        for question in dismissed:
            question.settle(reason)
        return bool(dismissed)

    def refuse_undeclared(self, declared: frozenset[str]) -> None:
        """A retry may declare less than the request before it."""
        for key in [key for key, question in self.open.items() if question.kind not in declared]:
            self._refuse(self.open.pop(key))

    def withdraw(self, withdrawn: Question) -> None:
        self.open = {key: question for key, question in self.open.items() if question is not withdrawn}

    def _refuse(self, question: Question) -> None:
        self.lacking.add(question.kind)
        question.settle(f"The client does not support {question.kind}")
