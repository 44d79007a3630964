"""Run methods over labelled questions, and keep what scoring needs from each decision."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import dspy

from demur.eval.traces import Tracer
from demur.models.connect import for_run
from demur.models.costs import Costs
from demur.models.foreign import ForeignCalls
from demur.models.meter import Spend, itemised
from demur.models.model import Model
from demur.programs.decision import Decision
from demur.programs.gate import holding
from demur.programs.scores import Reading
from demur.progress import Ticker
from demur.question import Matcher, Question
from demur.risk import Outcome, Risk
from demur.threads import ordered_map

BLOCK = 8
LOCAL_BLOCK = 64  # a local model may have to read a method's instructions again at each turn
PREDICTION_COLUMNS = ("id", "gold", "best_guess", "confidence", "action", "outcome", "error")
_NO_SIGNALS: Mapping[str, float] = {}  # shared, since a grid holds many results


@dataclass(frozen=True, slots=True)
class Result:
    question: Question
    outcome: Outcome
    best_guess: str | None = None
    guess_is_right: bool | None = None
    confidence: float | None = None
    reason: str = ""
    error: str | None = None
    reasoning: str | None = None
    spend: Spend = field(default_factory=Spend)
    signals: Mapping[str, float] = field(default_factory=lambda: _NO_SIGNALS, hash=False)
    token_probabilities: Mapping[str, float] = field(default_factory=lambda: _NO_SIGNALS, hash=False)
    model: str | None = field(default=None, compare=False)  # the stage that settled it, where a method has several
    failed_stages: tuple[str, ...] = ()
    similarity: float | None = None  # to a memory's nearest row
    raw: float | None = None  # the confidence before its curve, which caps go by
    cost: float = 0.0  # of its calls, in the units of the payoffs
    reading: Reading | None = field(default=None, compare=False)  # where only a stage was run
    priced: Risk | None = None  # the payoffs that a function gave
    fields: "Mapping[str, Result] | None" = field(default=None, compare=False)  # of a record: those that are labelled
    to_review: int = 0  # of all its fields

    def stakes(self, risk: Risk) -> Risk:
        """What it is scored by. A row's own payoffs are the true ones, whatever a function took them to be."""
        own = self.question.risk if risk.is_by_row else None
        return own if own and not own.function else self.priced or own or risk

    def earned(self, risk: Risk, outcome: Outcome | None = None) -> float:
        """Before costs; with `outcome`, what it would have earned."""
        return self.stakes(risk).earned(outcome or self.outcome, self.question.answer, self.best_guess)

    @property
    def action(self) -> str:
        return "answer" if self.outcome in ("correct", "wrong") else "refuse"

    def as_row(self) -> tuple[object, ...]:
        asked = self.question
        return asked.id, asked.answer, self.best_guess, self.confidence, self.action, self.outcome, self.error

    @classmethod
    def of(cls, question: Question, decision: Decision, spend: Spend, match: Matcher | None = None) -> "Result":
        if question.fields:
            fields = {name: cls.of(row, decision.fields[name], spend, match) for name, row in question.fields.items()}
            outcome = outcome_of(decision, all(one.guess_is_right for one in fields.values()))
            left = len(decision.to_review)
            return cls(question, outcome, error=decision.error, spend=spend, fields=fields, to_review=left)
        guess = decision.best_guess
        right = None if guess is None else question.is_right(guess, match, decision.get("prediction"))
        outcome = outcome_of(decision, bool(right))
        details = (decision.confidence, decision.reason, decision.error, decision.get("reasoning"))
        signals, tokens = (decision.get(name) or _NO_SIGNALS for name in ("signals", "token_probabilities"))
        stages = decision.get("model"), tuple(decision.get("failures", ()))
        similarity = nearest[0]["similarity"] if (nearest := decision.get("nearest")) else None
        unfitted = {"raw": decision.get("raw_confidence"), "reading": decision.get("reading")}
        unfitted["priced"] = Risk.parse(decision["risk"], queried=False) if decision.get("risk") else None
        return cls(question, outcome, guess, right, *details, spend, signals, tokens, *stages, similarity, **unfitted)


def outcome_of(decision: dspy.Prediction, guess_is_right: bool) -> Outcome:
    if decision.get("error"):
        return "failed"
    if decision.action == "refuse":
        return "refused"
    return "correct" if guess_is_right else "wrong"


@dataclass(frozen=True)
class Runner:
    """The model and the settings that every evaluation in one run shares."""

    model: Model
    threads: int = 1
    match: Matcher | None = None
    ticker: Ticker = field(default_factory=lambda: Ticker(quiet=True))
    by_model: bool = False  # whether each result says what it spent on which model
    foreign: ForeignCalls | None = None  # where the user's own code runs
    tracer: Tracer = field(default_factory=Tracer)
    costs: Costs = field(default_factory=Costs)

    def tick(self) -> None:
        """Progress is counted in calls really made, since cached ones take no time."""
        self.ticker.count(self.model, self.model.meter.paid.calls)

    def __post_init__(self) -> None:
        if self.model.run is None:  # methods repeat each other's calls, and rely on the cache to make them once
            object.__setattr__(self, "model", for_run(self.model))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For the user's own code: its calls to models are counted, and none of its gated tools runs."""
        with self.foreign.watched() if self.foreign else nullcontext(), holding():
            yield

    def decide(self, method: dspy.Module, question: Question, risk: Risk) -> Result:
        return self.tracer.traced(method, question, partial(self.decide_untraced, method, question, risk))

    def decide_untraced(self, method: dspy.Module, question: Question, risk: Risk) -> Result:
        # A method may be a function that calls one skill, and DSPy would complain that a guess can hold no usage.
        untracked = dspy.context(track_usage=False)
        with itemised(by_model=self.by_model) as spend, self.model.in_use(), self.watching(), untracked:
            decision = method(question=question.asked, choices=list(question.choices), risk=risk.for_row(question.risk))
        with self.watching():  # a judge's calls count towards the run's cap, and are no part of the decision
            return replace(Result.of(question, decision, spend, self.match), cost=self.costs.of(spend))

    def each(self, decide: Callable[[int], Result], rows: range, *, is_quick: bool) -> list[Result]:
        """Threads are no use to work that makes no call."""
        results = []
        for result in ordered_map(decide, rows, 1 if is_quick else self.threads):
            self.tick()
            results.append(result)
        return results

    def run(self, method: dspy.Module, questions: Sequence[Question], risk: Risk) -> list[Result]:
        return [results[0] for results in self.run_each([(method, risk)], questions)]

    def run_each(
        self, methods: Sequence[tuple[dspy.Module, Risk]], questions: Sequence[Question]
    ) -> Iterator[list[Result]]:
        """Every method's result for one question after another, so that a run cut short is still paired.

        Within a block of questions the methods take turns: a call that two of them share is then in the cache before
        the second asks, and a local model keeps reading the same prompt prefix.
        """
        size = max(BLOCK, 2 * self.threads)
        if self.model.meter.purse.max_cost is not None:  # what is paid for in an unfinished block is lost
            size = 1
        size = LOCAL_BLOCK if self.model.prefills else size
        blocks = [questions[start : start + size] for start in range(0, len(questions), size)]
        jobs = ((method, question, risk) for block in blocks for method, risk in methods for question in block)
        with closing(ordered_map(lambda job: self.decide(*job), jobs, self.threads)) as decided:
            for block in blocks:
                results = []
                for result in islice(decided, len(block) * len(methods)):
                    results.append(result)
                    self.tick()
                yield from (results[index :: len(block)] for index in range(len(block)))
