"""Apply a calibrator: a few numbers, fitted in `demur.optimize`, that turn a raw confidence into a probability."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import pairwise

from demur.programs.decision import Belief

CLIP = 1e-9
ENDS = (-746.0, 38.0)  # log-odds for 0 and 1: just past those of the floats next to them


def logit(confidence: float) -> float:
    clipped = min(max(confidence, CLIP), 1 - CLIP)
    return math.log(clipped / (1 - clipped))


def exact_logit(confidence: float) -> float:
    """Tells apart any two confidences, however near to 0 or 1."""
    return math.log(confidence) - math.log1p(-confidence) if 0 < confidence < 1 else ENDS[confidence >= 1]


def sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)  # this form cannot overflow


class Calibrator:
    def probability(self, confidence: float) -> float:
        raise NotImplementedError

    def __call__(self, belief: Belief) -> Belief:
        """The rivals share what probability is left, in their raw proportions."""
        probability = self.probability(belief.probability)
        doubt = max(1 - belief.probability, sum(belief.rivals.values()), CLIP)
        rivals = {rival: (1 - probability) * raw / doubt for rival, raw in belief.rivals.items()}
        return replace(belief, probability=probability, rivals=rivals)


@dataclass(frozen=True)
class LogisticCalibrator(Calibrator):
    slope: float
    intercept: float

    def probability(self, confidence: float) -> float:
        return sigmoid(self.slope * logit(confidence) + self.intercept)


@dataclass(frozen=True)
class CurveCalibrator(Calibrator):
    """Points on a rising curve, joined by lines that are straight in log-odds."""

    confidences: tuple[float, ...]
    probabilities: tuple[float, ...]
    exact: bool = False  # curves of program format 2 and policy format 1 were fitted on clipped confidences

    def __post_init__(self) -> None:
        if not self.confidences or len(self.confidences) != len(self.probabilities):
            raise ValueError("a curve needs one probability for each confidence")
        if any(first > second for first, second in pairwise(self.confidences)):
            raise ValueError("a curve's confidences must rise")

    def probability(self, confidence: float) -> float:
        above = bisect_right(self.confidences, confidence)
        if above == 0:  # lower than any that was labelled, so nothing vouches for it
            return self.probabilities[0] * confidence / self.confidences[0] if confidence > 0 else 0.0
        if above == len(self.confidences):
            return self.probabilities[-1]
        left, right, at = map(
            exact_logit if self.exact else logit, (*self.confidences[above - 1 : above + 1], confidence)
        )
        low, high = map(logit, self.probabilities[above - 1 : above + 1])
        return sigmoid(low + (high - low) * (at - left) / (right - left or 1))
