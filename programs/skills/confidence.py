"""The second skill: how likely is the guess to be right? One signal can be that skill; this combines several."""

import math
from collections.abc import Mapping
from numbers import Real

import dspy

from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Signal
from demur.programs.stage_calibrator import Combiner as Combiner
from demur.signatures.adapter import UnreadableReply


class CombinedConfidence(dspy.Module):
    """Reads several signals. A fitted calibrator weighs them; without one, `combiner` does."""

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


class GuessConfidence(dspy.Module):
    """Whatever numbers came with the guess. With none it is always 1, and the guess itself is still evidence."""

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        return confidence_with(guess)


def confidence_with(guess: Guess) -> Belief:
    return Belief(guess.token_probabilities.get(guess.answer, 1.0), signals=guess.signals)


def needs_logprobs(confidence: dspy.Module) -> bool:
    signals = confidence.signals.values() if isinstance(confidence, CombinedConfidence) else [confidence]
    return any(isinstance(signal, Signal) and "token probabilities" in signal.needs for signal in signals)
