"""Apply a calibrator: a few numbers, fitted in `demur.optimize`, that turn a stage's scores into probabilities."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from demur.programs.decision import Belief, Guess
from demur.programs.scores import Beliefs, Candidates, Reading, Scores

CLIP = 1e-9
ENDS = (-746.0, 38.0)  # log-odds for 0 and 1: just past those of the floats next to them


def logit(confidence: Any, clip: float = CLIP) -> Any:
    """The log-odds of a number or an array. With a `clip` of 0, it tells apart any two, however near to 0 or 1."""
    clipped = np.clip(confidence, clip, 1 - clip)
    with np.errstate(divide="ignore"):
        return np.clip(np.log(clipped) - np.log1p(-clipped), *ENDS)


def sigmoid(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)  # this form cannot overflow


class Calibrator:
    """A rising map from a raw confidence to the probability of being right. A subclass defines `probability`."""

    def probability(self, confidence: float) -> float:
        raise NotImplementedError

    def apply(self, confidences: np.ndarray) -> np.ndarray:
        """`probability` for many. NaN stays NaN."""
        return np.array([raw if np.isnan(raw) else self.probability(raw) for raw in confidences.tolist()])

    def read(self, scores: Scores) -> Beliefs:
        """The rivals share what probability is left, in their raw proportions."""
        probability = self.apply(scores.confidence)
        rivals = scores.shares * ~scores.is_guess * scores.is_share[:, None]
        doubt = np.maximum(np.maximum(1 - scores.confidence, rivals.sum(axis=1)), CLIP)
        rivals *= np.nan_to_num((1 - probability) / doubt)[:, None]
        zeros = np.zeros(len(scores), int)
        return Beliefs(scores.guess, probability, scores.confidence, rivals, scores.options, zeros.astype(bool), zeros)

    def __call__(self, belief: Belief) -> Belief:
        candidates = Candidates(["", *belief.rivals])
        scores = Scores.of([Reading(Guess(""), replace(belief, signals={}))], [candidates])
        calibrated = self.read(scores).belief(0, candidates)
        return replace(belief, probability=calibrated.probability, rivals=calibrated.rivals)


class Uncalibrated(Calibrator):
    """Takes a confidence at its word, as the hand-written methods do."""

    def probability(self, confidence: float) -> float:
        return confidence


@dataclass(frozen=True)
class LogisticCalibrator(Calibrator):
    slope: float
    intercept: float

    def probability(self, confidence: float) -> float:
        return float(sigmoid(self.slope * logit(confidence) + self.intercept))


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
        return float(self.apply(np.array([confidence], dtype=float))[0])

    def apply(self, confidences: np.ndarray) -> np.ndarray:
        knots, clip = np.array(self.confidences), 0 if self.exact else CLIP
        above = np.searchsorted(knots, confidences, "right")
        left, right = np.maximum(above - 1, 0), np.minimum(above, len(knots) - 1)
        places, heights = logit(knots, clip), logit(np.array(self.probabilities))
        width = places[right] - places[left]
        along = (logit(confidences, clip) - places[left]) / np.where(width > 0, width, 1)
        found: np.ndarray = sigmoid(heights[left] + (heights[right] - heights[left]) * along)
        found[confidences >= knots[-1]] = self.probabilities[-1]
        below = above == 0  # lower than any that was labelled, so nothing vouches for it
        found[below] = self.probabilities[0] * np.maximum(confidences[below], 0) / (knots[0] or 1)
        return found
