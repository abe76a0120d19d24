"""The rule for which call asked, against a model that knows the truth."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from bridge.calls.matching import FRUITLESS_TURNS, PATIENCE, TURN, Flight, Habits, Matcher

FORM = "elicitation.form"
ANSWERS = frozenset({FORM})


class Server(RuleBasedStateMachine):
    """Only a running call asks. Whatever the timing, no question goes unmarked to another call."""

    def __init__(self):
        super().__init__()
        self.matcher, self.now = Matcher(Habits({"always": True})), 0.0
        self.state = {}
        self.undecided = {}  # question: (asker, when)
        self.carried = {}

    def pick(self, data, *states):
        return data.draw(st.sampled_from(self.having(*states)))

    def having(self, *states):
        waiting_for_an_answer = {asker for asker, _ in self.undecided.values()}
        return [
            call
            for call, state in self.state.items()
            if state in states and call not in waiting_for_an_answer
        ]

    def settle(self):
        matches, released = self.matcher.advance(self.now)
        for question, call, among in matches:
            asker, asked = self.undecided.pop(question)
            if call is None:
                assert self.state[asker] == "cancelled"
                continue
            assert self.state[call] != "cancelled"
            if among:
                assert asker in among and call in among and self.now - asked >= PATIENCE - 1e-9
            else:
                assert call is asker
            self.matcher.park(call, self.now, in_doubt=bool(among))
            if not among:
                self.state[call] = "parked"
        for call in released:
            assert self.state[call] == "waiting" or call in [match.call for match in matches]
            self.state[call] = "running"
        if matches:
            self.settle()

    def enter(self, call):
        self.state[call] = "running" if self.matcher.enter(call, self.now) else "waiting"
        self.settle()

    @rule(tool=st.sampled_from(["a", "b", "always"]), answers=st.sampled_from([ANSWERS, frozenset()]))
    def start(self, tool, answers):
        self.enter(Flight(tool, answers))

    @precondition(lambda self: self.having("running", "cancelled"))
    @rule(data=st.data())
    def ask(self, data):
        question = object()
        self.undecided[question] = self.pick(data, "running", "cancelled"), self.now
        self.matcher.ask(question, FORM, self.now)
        self.settle()

    @precondition(lambda self: self.having("parked"))
    @rule(data=st.data())
    def resume(self, data):
        self.enter(self.pick(data, "parked"))

    @precondition(lambda self: self.having("running", "parked", "cancelled", "waiting"))
    @rule(data=st.data())
    def finish(self, data):
        call = self.pick(data, "running", "parked", "cancelled", "waiting")
        del self.state[call]
        self.matcher.leave(call, self.now)
        self.settle()

    @precondition(lambda self: self.having("running", "parked"))
    @rule(data=st.data())
    def cancel(self, data):
        call = self.pick(data, "running", "parked")
        self.state[call] = "cancelled"
        self.matcher.cancel(call)
        self.settle()

    @rule(seconds=st.sampled_from([0.001, 0.1, 0.3, 1.1]))
    def wait(self, seconds):
        self.now += seconds
        self.settle()

    @invariant()
    def nothing_is_held_too_long_or_without_a_deadline(self):
        assert all(self.now - asked < PATIENCE for _, asked in self.undecided.values())
        if self.undecided or "waiting" in self.state.values():
            assert self.now < self.matcher.deadline() <= self.now + PATIENCE

    def teardown(self):
        for _ in range(2):
            self.wait(PATIENCE + TURN)
        assert not self.undecided
        for call in self.state:
            self.matcher.leave(call, self.now)
        assert not any(group for group in vars(self.matcher).values() if isinstance(group, dict | set))


TestServer = Server.TestCase
TestServer.settings = settings(max_examples=300, stateful_step_count=40)


def flights(*subjects):
    return [Flight(subject, ANSWERS) for subject in subjects]


def test_a_turn_that_times_out_releases_everyone_and_the_tool_becomes_quiet():
    matcher, (first, *rest) = Matcher(Habits({})), flights("slow", "other", "third")
    assert matcher.enter(first, 0)
    assert not any(matcher.enter(call, 0) for call in rest)
    assert matcher.advance(TURN - 0.01) == ([], [])
    assert matcher.advance(TURN) == ([], rest)
    assert all(matcher.enter(call, TURN) for call in flights("slow", "slow"))


def test_a_turn_does_not_run_down_while_a_question_is_held():
    matcher, bystander = Matcher(Habits({})), Flight("long", frozenset())
    holder, waiter = flights("a", "b")
    for call in (bystander, holder, waiter):
        matcher.enter(call, 0)
    matcher.ask("q", FORM, 0.1)
    assert matcher.advance(0.9) == ([], [])
    assert matcher.advance(0.1 + PATIENCE) == ([("q", holder, (bystander, holder))], [])


def test_late_questions_are_spread_over_the_oldest_calls():
    matcher, calls = Matcher(Habits({})), [Flight("a", ANSWERS) for _ in range(3)]
    for call in calls:
        matcher.enter(call, 0)
    matcher.advance(TURN)
    for question in "xyz":
        matcher.ask(question, FORM, 1)
    assert [match.call for match in matcher.advance(1 + PATIENCE)[0]] == calls


def test_calls_that_do_not_ask_are_not_run_one_by_one_for_long():
    matcher, calls = Matcher(Habits({"a": True})), flights(*"a" * 50)
    running, now = [call for call in calls if matcher.enter(call, 0)], 0
    while len(running) == 1:
        now += 0.2
        matcher.leave(running[0], now)
        running = matcher.advance(now)[1]
    assert now < FRUITLESS_TURNS + TURN
    assert running[-1] is calls[-1]
