"""The second skill: how likely is the guess to be right? One signal can be that skill; this combines several."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import dspy

from demur.programs.calibrator import logit, sigmoid
from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Signal
from demur.signatures.adapter import UnreadableReply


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


def needs_logprobs(confidence: dspy.Module) -> bool:
    signals = confidence.signals.values() if isinstance(confidence, CombinedConfidence) else [confidence]
    return any(isinstance(signal, Signal) and "token probabilities" in signal.needs for signal in signals)
