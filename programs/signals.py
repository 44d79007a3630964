"""Further signals of confidence, and the module that combines several.

A signal is a confidence skill: a module whose `forward(question, choices, guess)` returns a `Belief`. It need not be
calibrated. It only has to rise with the chance that the guess is right.
"""

import copy
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import dspy

from demur.errors import InputError
from demur.models.model import TOP_TOKENS
from demur.programs.answer import Answer
from demur.programs.calibrator import logit, sigmoid
from demur.programs.confidence import TokenProbability
from demur.programs.decision import Belief, Guess
from demur.programs.step import Step
from demur.proofs import proves_its_answer
from demur.question import Task, normalised_match
from demur.signatures.adapter import UnreadableReply
from demur.signatures.steps import CheckAnswer

CheckerFunction = Callable[[str, str], float]
"""From a question and the model's reply to a number: the higher, the likelier that the reply is right."""


class TokenMargin(dspy.Module):
    """The answer's odds against its nearest rival. It costs no call."""

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        token = TokenProbability()(question, choices, guess)
        # A rival that is not among the top tokens has at most what the answer left.
        rival = max(token.rivals.values(), default=(1 - token.probability) / TOP_TOKENS)
        return Belief(token.probability / (token.probability + rival))


class YesProbability(dspy.Module):
    """The probability with which the model says yes when asked whether the guess is right."""

    def __init__(self, task: Task | None = None) -> None:
        super().__init__()
        self.step = Step(CheckAnswer, task, logprobs=True, top_logprobs=TOP_TOKENS)

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        probability = self.step(question=question, choices=choices, guess=guess.answer).yes_probability
        if probability is None:
            raise UnreadableReply("The reply came without the token probabilities that this program relies on.")
        return Belief(probability)


class SampleAgreement(dspy.Module):
    """How often the answer skill gives the same answer when it samples at temperature 1."""

    def __init__(self, answer: dspy.Module, count: int = 3) -> None:
        super().__init__()
        self.answer, self.count = answer, count

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        agreed = 0
        for sample in range(1, self.count + 1):
            lm = dspy.settings.lm.copy(temperature=1.0, rollout_id=sample)
            with dspy.context(lm=lm), suppress(UnreadableReply):  # a sample with no answer does not agree
                other = self.answer(question=question, choices=choices).answer
                agreed += other == guess.answer if choices else normalised_match(other, [guess.answer])
        return Belief((agreed + 0.5) / (self.count + 1))


class OrderAgreement(dspy.Module):
    """How well the guess holds up when the options are rotated: by its token probability where there is one."""

    def __init__(self, answer: dspy.Module, count: int = 1) -> None:
        super().__init__()
        self.answer, self.count = answer, count

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        if not choices:
            raise InputError("Agreement across option orders needs questions with options.")
        turns = min(self.count, len(choices) - 1)
        support = 0.0
        for shift in (turn * len(choices) // (turns + 1) for turn in range(1, turns + 1)):
            rotated = choices[shift:] + choices[:shift]
            with suppress(UnreadableReply):
                other = self._listing(rotated)(question=question, choices=rotated)
                shares = other.token_probabilities if guess.token_probabilities else {other.answer: 1.0}
                support += shares.get(guess.answer, 0.0)
        return Belief(support / turns)

    def _listing(self, options: list[str]) -> dspy.Module:
        """Fixed labels stand in the instructions and not in the question, so they are rotated there."""
        if not isinstance(self.answer, Answer) or not (labels := self.answer.step.task.labels):
            return self.answer
        answer = copy.copy(self.answer)
        answer.step = step = copy.copy(answer.step)
        step.task = replace(step.task, labels={name: labels[name] for name in options})
        step.demos = [dspy.Example(**{**demo, "choices": options}) for demo in step.demos]
        return answer


class ProofCheck(dspy.Module):
    """1 where the reasoning is a valid proof that ends in the answer given, and otherwise 0. It costs no call."""

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        return Belief(float(proves_its_answer(question, _as_reply(guess), guess.answer)))


class Checker(dspy.Module):
    """The user's own function as a signal. The reply that it sees is the reasoning, if any, then `ANSWER: text`."""

    def __init__(self, function: CheckerFunction) -> None:
        super().__init__()
        self.function = function

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        name = name_of(self.function)
        try:
            score = float(self.function(question, _as_reply(guess)))
        except Exception as error:  # the user's own code: one odd reply must not stop an application
            raise UnreadableReply(f"The signal {name} gave no number: {error!r}.") from error
        if not math.isfinite(score):
            raise UnreadableReply(f"The signal {name} returned {score}.")
        return Belief(0.5 + 0.5 * score / (1 + abs(score)), score=score)


@dataclass(frozen=True)
class Weight:
    """Applies to a signal's standing among those seen in fitting, so that only its order matters, and not its scale.

    `standings` has one for each of `readings`. Programs of format 2 have neither, and weigh the log-odds.
    """

    weight: float
    low: float
    high: float
    readings: tuple[float, ...] = ()
    standings: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.readings) != len(self.standings) or list(self.readings) != sorted(self.readings):
            raise ValueError("a weight needs rising readings, and one standing for each")

    def standing(self, reading: float) -> float:
        if not self.readings:
            return min(max(logit(reading), self.low), self.high)
        above = bisect_right(self.readings, reading)
        if above in (0, len(self.readings)):
            return self.high if above else self.low
        (left, right), (low, high) = self.readings[above - 1 : above + 1], self.standings[above - 1 : above + 1]
        return low + (high - low) * ((reading - left) / (right - left))


@dataclass(frozen=True)
class Combiner:
    weights: Mapping[str, Weight] = field(default_factory=dict)
    intercept: float = 0.0

    def __call__(self, readings: Mapping[str, float]) -> float:
        terms = (w.weight * w.standing(readings[name]) for name, w in self.weights.items())
        return sigmoid(self.intercept + math.fsum(terms))


class CombinedConfidence(dspy.Module):
    """Several signals as one confidence. The combiner is fitted in `demur.optimize`."""

    def __init__(self, signals: Mapping[str, dspy.Module], combiner: Combiner | None = None) -> None:
        super().__init__()
        self.signals = dict(signals)
        self.combiner = combiner or Combiner()

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        readings = {}
        for name, signal in self.signals.items():
            reading = signal(question=question, choices=choices, guess=guess)
            if isinstance(reading, Belief):
                weighs_log_odds = name in self.combiner.weights and not self.combiner.weights[name].readings
                reading = reading.probability if reading.score is None or weighs_log_odds else reading.score
            if not isinstance(reading, Real) or not math.isfinite(reading):
                raise UnreadableReply(f"The signal {name} must give a finite number, not {reading!r}.")
            readings[name] = float(reading)
        return Belief(self.combiner(readings), signals=readings)


def _as_reply(guess: Guess) -> str:
    return f"{guess.reasoning}\nANSWER: {guess.answer}".lstrip()


def name_of(own: Any) -> str:
    return str(getattr(own, "__name__", type(own).__name__))


def own_signals(signals: Iterable[dspy.Module | CheckerFunction]) -> dict[str, dspy.Module]:
    """The user's modules and functions, by the names that a saved program records."""
    named: dict[str, dspy.Module] = {}
    for signal in signals:
        if not callable(signal) or isinstance(signal, type):
            raise InputError(f"A signal of your own is a function or an instance of a module, not {signal!r}.")
        if (name := name_of(signal.function if isinstance(signal, Checker) else signal)) in named:
            raise InputError(f"Two of your signals are called {name}. Give each a name of its own.")
        named[name] = signal if isinstance(signal, dspy.Module) else Checker(signal)
    return named


def needs_logprobs(confidence: dspy.Module) -> bool:
    signals = confidence.signals.values() if isinstance(confidence, CombinedConfidence) else [confidence]
    return any(isinstance(signal, TokenProbability | TokenMargin | YesProbability) for signal in signals)
