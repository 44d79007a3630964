"""Apply a calibrator: a few numbers, fitted in `demur.optimize`, that turn a raw confidence into a probability."""

import math
from dataclasses import dataclass

from demur.programs.decision import Belief

CLIP = 1e-9


def logit(confidence: float) -> float:
    clipped = min(max(confidence, CLIP), 1 - CLIP)
    return math.log(clipped / (1 - clipped))


@dataclass(frozen=True)
class LogisticCalibrator:
    slope: float
    intercept: float

    def probability(self, confidence: float) -> float:
        return 0.5 + 0.5 * math.tanh(
            (self.slope * logit(confidence) + self.intercept) / 2
        )  # a sigmoid that cannot overflow

    def __call__(self, belief: Belief) -> Belief:
        """The rivals share what probability is left, in their raw proportions."""
        probability = self.probability(belief.probability)
        doubt = max(1 - belief.probability, sum(belief.rivals.values()), CLIP)
        return Belief(probability, {rival: (1 - probability) * raw / doubt for rival, raw in belief.rivals.items()})
