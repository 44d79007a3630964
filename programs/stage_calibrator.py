"""The calibrator of any stage. Its parts apply in turn, and each is there only where the labels back it.

bias among the options ─▶ signals combined ─▶ terms for the guessed label ─▶ the curve ─▶ novelty ─▶ runners-up
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from demur.programs.calibrator import CurveCalibrator, logit, sigmoid
from demur.programs.scores import FAMILIARITY, Beliefs, Scores, widened

CONFIDENCE = "confidence"  # a combiner's name for the one signal of a stage that has no others
LEAST_UNNAMED = 0.01  # an option that the model did not even name is still right now and then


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

    def standing(self, reading: Any) -> Any:
        if not self.readings:
            return np.clip(logit(reading), self.low, self.high)
        return np.interp(reading, *self._points, self.low, self.high)

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.readings), np.array(self.standings)


@dataclass(frozen=True)
class Combiner:
    """A logistic model of being right. `by_label` holds a shift and a further slope for each label that is guessed."""

    weights: Mapping[str, Weight] = field(default_factory=dict)
    intercept: float = 0.0
    by_label: tuple[tuple[float, float], ...] = ()

    def __call__(self, readings: Mapping[str, float]) -> float:
        return float(sigmoid(self.intercept + self.evidence(readings)))

    def evidence(self, readings: Mapping[str, Any]) -> Any:
        return sum(weight.weight * weight.standing(readings[name]) for name, weight in self.weights.items())

    def log_odds(self, scores: Scores) -> np.ndarray:
        evidence = self.evidence(signals_of(scores)) + np.zeros(len(scores))
        terms = np.array([*self.by_label, (0, 0)])  # the last is for any other guess
        shift, slope = terms[np.minimum(scores.guess, len(self.by_label))].T
        odds: np.ndarray = self.intercept + shift + (1 + slope) * evidence
        return odds


def signals_of(scores: Scores) -> dict[str, np.ndarray]:
    return dict(zip(scores.signal_names, scores.signals.T, strict=True)) or {CONFIDENCE: logit(scores.confidence, 0)}


@dataclass(frozen=True)
class Novelty:
    """The share of its probability that a guess keeps, by how familiar its question is."""

    readings: tuple[float, ...]
    kept: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.kept or len(self.readings) != len(self.kept) or not all(0 <= share <= 1 for share in self.kept):
            raise ValueError("novelty needs a share from 0 to 1 for each reading")

    def __call__(self, scores: Scores) -> np.ndarray | float:
        kept: np.ndarray | float = np.interp(signals_of(scores).get(FAMILIARITY, np.inf), self.readings, self.kept)
        return kept


@dataclass(frozen=True)
class Copies:
    """A question that is more familiar than any new one was is a near copy, and its guess is at least this likely."""

    familiarity: float
    probability: float

    def __call__(self, scores: Scores, probability: np.ndarray) -> np.ndarray:
        is_copy = signals_of(scores).get(FAMILIARITY, 0) > self.familiarity
        return np.where(is_copy, np.maximum(probability, min(self.probability, 1)), probability)


@dataclass(frozen=True)
class RunnersUp:
    """How the chance that the guess is wrong falls to its rivals, and to the options that the stage did not name."""

    power: float | None = None  # None where too few guesses were wrong to tell
    unnamed: float = 0.0
    keeps_top: bool = False  # whether no rival may be likelier than the guess; programs of format 3 allowed it

    def __call__(self, scores: Scores, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The guess's probability, and each rival's."""
        shares, rest = raw_shares(scores)
        has_rivals = shares.sum(axis=1) > 0
        if self.power is None:  # a question with two options needs no fit
            has_rivals &= scores.options == 2
        power = self.power or 1
        weights = shares**power * has_rivals[:, None]
        total = weights.sum(axis=1) + np.exp(self.unnamed) * rest**power
        weights /= np.where(total > 0, total, 1)[:, None]
        if self.keeps_top and has_rivals.any():
            # The labels vouch for the guess's probability, so it is the rivals that are evened out to stay under it.
            options = np.maximum(scores.options, 2)
            probability = np.where(has_rivals, np.maximum(probability, 1 / options + 1e-6), probability)
            most, even = (probability - 1e-7) / np.maximum(1 - probability, 1e-12), 1 / (options - 1)
            kept = np.clip((most - even) / np.maximum(weights.max(axis=1) - even, 1e-12), 0, 1)
            weights = (weights > 0) * (kept[:, None] * weights + ((1 - kept) * even)[:, None])
        return probability, np.nan_to_num((1 - probability)[:, None] * weights)


def raw_shares(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Each named rival's share of the raw probability that the guess left, and the other options' share."""
    rivals = scores.shares * ~scores.is_guess
    named, total = (rivals > 0).sum(axis=1), rivals.sum(axis=1)
    left = np.maximum(1 - (scores.shares * scores.is_guess).sum(axis=1), total)
    shares = rivals / np.where(named > 0, left, 1)[:, None]
    has_unnamed = (named > 0) & (named + 1 < scores.options)
    return shares, np.maximum(1 - shares.sum(axis=1), LEAST_UNNAMED) * has_unnamed


def without_bias(scores: Scores, bias: tuple[float, ...]) -> Scores:
    """The options share out the same probability anew, and the likeliest is the guess."""
    total = scores.shares.sum(axis=1)
    if not bias or not total.any():
        return scores
    width = scores.shares.shape[1]
    shares = scores.shares * np.exp(-widened(np.array([bias]), width)[:, :width])
    shares *= (np.minimum(total, 1) / np.maximum(shares.sum(axis=1), 1e-300))[:, None]
    shares = np.minimum(shares, 1)
    unbiased = replace(scores, guess=shares.argmax(axis=1), confidence=shares.max(axis=1), shares=shares)
    return unbiased.where(scores.is_share, scores)


@dataclass(frozen=True)
class StageCalibrator(CurveCalibrator):
    bias: tuple[float, ...] = ()  # the log-odds by which the stage favours each letter or label
    combiner: Combiner | None = None
    runners_up: RunnersUp | None = None
    novelty: Novelty | None = None
    copies: Copies | None = None

    @classmethod
    def around(cls, curve: CurveCalibrator, **parts: Any) -> Self:
        return cls(curve.confidences, curve.probabilities, curve.exact, **parts)

    def read(self, scores: Scores) -> Beliefs:
        scores = ranked(scores, self.bias, self.combiner)
        beliefs = super().read(scores)
        if self.novelty:
            kept = self.novelty(scores)
            beliefs = replace(beliefs, probability=kept * beliefs.probability, raw=kept * beliefs.raw)
        if self.copies:
            beliefs = replace(beliefs, probability=self.copies(scores, beliefs.probability))
        if not self.runners_up:
            return beliefs
        probability, rivals = self.runners_up(scores, beliefs.probability)
        return replace(beliefs, probability=probability, rivals=rivals, is_complete=rivals.sum(axis=1) > 0)


def ranked(scores: Scores, bias: tuple[float, ...], combiner: Combiner | None) -> Scores:
    """With the guess and the raw confidence that the curve is to see."""
    scores = without_bias(scores, bias)
    if not combiner or not combiner.weights.keys() <= signals_of(scores).keys():  # the user has replaced the skill
        return scores
    return replace(scores, confidence=np.where(scores.ran, sigmoid(combiner.log_odds(scores)), np.nan))
