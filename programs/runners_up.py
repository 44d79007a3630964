"""The probabilities of the options that were not guessed. The two numbers are fitted in `demur.optimize`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from demur.programs.decision import Guess

LEAST_UNNAMED = 0.01  # an option that the model did not even name is still right now and then


@dataclass(frozen=True)
class RunnersUp:
    """How the chance that the guess is wrong falls to its rivals, and to the options that the model did not name."""

    power: float | None = None  # None where too few guesses were wrong to tell
    unnamed: float = 0.0

    def __call__(self, guess: Guess, choices: Sequence[str], probability: float) -> dict[str, float]:
        rivals, rest = raw_shares(guess, choices)
        if self.power is None:
            return dict.fromkeys(rivals, 1 - probability) if len(set(choices)) == 2 else {}
        weights = {rival: share**self.power for rival, share in rivals.items()}
        total = sum(weights.values()) + (rest and math.exp(self.unnamed) * rest**self.power)
        return {rival: (1 - probability) * weight / total for rival, weight in weights.items()}


def raw_shares(guess: Guess, choices: Sequence[str]) -> tuple[dict[str, float], float]:
    """Each named rival's share of the token probability that the guess left, and the other options' share."""
    rivals = {option: p for option, p in guess.token_probabilities.items() if option != guess.answer and p > 0}
    if not rivals:
        return {}, 1.0
    left = max(1 - guess.token_probabilities.get(guess.answer, 0), sum(rivals.values()))
    shares = {rival: p / left for rival, p in rivals.items()}
    return shares, max(1 - sum(shares.values()), LEAST_UNNAMED) if len(rivals) + 1 < len(set(choices)) else 0.0
