"""Fit the calibrator that demur uses: a rising curve from raw confidence to the probability of being right.

A few hundred labels cannot pin down a free curve, and a plain logistic one is wrong at both ends: a model that does
not know still guesses right, and one that is sure still meets bad labels. So several Bayesian fits with a floor and a
ceiling are averaged by how well each explains the labels. docs/peers.md says how the constants were chosen.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit, ndtri

from demur.programs.calibrator import CLIP, CurveCalibrator

BINS = 64
BLEND = np.array([0.55, 0.33, 0.12])  # of the confidence's log-odds, rank and normal score
BUMPS = np.linspace(0, 1, 8)  # ranks around which the curve may bend, given enough labels
CAUTION_LABELS = 20  # with this many labels a probability is lowered by one standard error; with 200, by a tenth
MOST_CAUTION = 1.645
FAR_OUT = 3  # times the width of the middle four fifths of the log-odds
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


@dataclass(frozen=True)
class Shape:
    """A family of curves, and normal priors on its terms."""

    weight: float
    floor: float
    ceiling: float
    slope: float = 1.35
    slope_sd: float = 0.3
    blend_sd: float = 0.3
    bump_sd: float = 0.1


SHAPES = (
    Shape(0.6, 0.3, 1),
    Shape(0.3, 0.3, 0.97),
    Shape(0.1, 0.3, 0.87),
    Shape(0.25, 0, 1, slope=0.3, slope_sd=0.35, blend_sd=0.01, bump_sd=0.01),  # the confidence says little
    Shape(0.05, 0, 1, slope=1.5, slope_sd=2, blend_sd=1, bump_sd=0.7),  # anything else
)


class _Bins(NamedTuple):
    place: np.ndarray  # the confidence that stands for the bin
    log_odds: np.ndarray
    rank: np.ndarray
    right: np.ndarray
    rows: np.ndarray


def usual_range(odds: np.ndarray) -> tuple[float, float]:
    """Exactly 0 or 1 is a rounded figure, so it counts as one step past the others and not as infinitely far."""
    inner = odds[np.isfinite(odds)]
    return (float(inner.min()) - 1, float(inner.max()) + 1) if len(inner) else (-1.0, 1.0)


def fit_curve(confidences: ArrayLike, correct: ArrayLike, final_size: int = 0, worth: float = 1) -> CurveCalibrator:
    """A trial fit on part of the labels gives `final_size`, so as to be only as cautious as the final fit will be.

    Where questions recur, each row is `worth` only that share of a label.
    """
    raw, right = np.asarray(confidences, dtype=float), np.asarray(correct, dtype=bool)
    if not len(raw):
        return CurveCalibrator((0.0,), (0.0,), exact=True)  # no evidence is no licence to answer
    bins = _binned(raw, right, worth)
    terms = _terms(bins)
    evidence, means, squares = map(np.array, zip(*(_posterior(shape, terms, bins) for shape in SHAPES), strict=True))
    weights = np.exp(evidence - evidence.max())
    mean, square = (np.average(moment, axis=0, weights=weights) for moment in (means, squares))
    mean = np.clip(mean, CLIP, 1 - CLIP)
    error = np.sqrt(np.maximum(square - mean**2, 0)) / (mean * (1 - mean))  # in log-odds
    labels = worth * max(len(raw), final_size)
    cautious = expit(logit(mean) - min(CAUTION_LABELS / labels, MOST_CAUTION) * error)
    # A downward stretch is nearly always noise, and acting on it would answer exactly where the model doubts.
    rising = isotonic_regression(cautious, weights=bins.rows).x
    return CurveCalibrator((float(raw.min()), *bins.place.tolist()), (float(rising[0]), *rising.tolist()), exact=True)


def _binned(raw: np.ndarray, right: np.ndarray, worth: float) -> _Bins:
    """Bins of about equal size, which never part equal confidences. The fit then costs the same for any log."""
    ordered, hits = np.sort(raw), np.sort(raw[right])
    marks = ordered[np.arange(BINS) * len(raw) // BINS]
    # A value that fills a bin gets it to itself, so that a tie does not swallow the rarer values above it.
    after_ties = np.searchsorted(ordered, marks[1:][marks[1:] == marks[:-1]], "right")
    starts = np.union1d(np.searchsorted(ordered, marks), after_ties[after_ties < len(raw)])
    count = np.diff(starts, append=len(raw))
    odds = logit(np.clip(ordered, 0, 1))
    mean_odds = np.maximum.accumulate(np.add.reduceat(np.clip(odds, *usual_range(odds)), starts) / count)
    first, last, place = ordered[starts], ordered[starts + count - 1], expit(mean_odds)
    place = np.where((first < 1) & (last > 0), np.clip(place, first, last), np.clip(place, ordered[0], ordered[-1]))
    hit_count = np.diff(np.searchsorted(hits, first), append=len(hits))
    rank = (starts + count / 2) / len(raw)
    return _Bins(np.maximum.accumulate(place), mean_odds, rank, worth * hit_count, worth * count)


def _terms(bins: _Bins) -> np.ndarray:
    low, high = np.interp([0.1, 0.9], bins.rank, bins.log_odds)
    reach = FAR_OUT * (high - low)  # one confidence of 1e-300 must not squeeze all the others together
    scales = np.column_stack([np.clip(bins.log_odds, low - reach, high + reach), bins.rank, ndtri(bins.rank)])
    scales -= scales[0]  # exactly, so that a scale with no spread is all zeros
    scales -= np.average(scales, axis=0, weights=bins.rows)
    spread = np.sqrt(np.average(scales**2, axis=0, weights=bins.rows))
    scales /= np.where(spread > 0, spread, 1)
    blend = scales @ BLEND
    bumps = np.exp(-0.5 * ((bins.rank[:, None] - BUMPS) / 0.12) ** 2)
    return np.column_stack([np.ones_like(blend), blend, scales - blend[:, None], bumps])


def _posterior(shape: Shape, terms: np.ndarray, bins: _Bins) -> tuple[float, np.ndarray, np.ndarray]:
    """Laplace's approximation: the shape's log evidence, and each bin's expected probability and its square."""
    height = shape.ceiling - shape.floor
    prior = np.array([0.7, shape.slope / height, *[0.0] * (terms.shape[1] - 2)])
    spread = np.array([1.5, shape.slope_sd / height, *[shape.blend_sd] * len(BLEND), *[shape.bump_sd] * len(BUMPS)])
    fitted = np.zeros_like(prior)
    for _ in range(60):  # Fisher scoring
        level = expit(terms @ fitted)
        chance = np.clip(shape.floor + height * level, CLIP, 1 - CLIP)
        steepness = height * level * (1 - level)
        pull = steepness / (chance * (1 - chance))
        information = (terms.T * (bins.rows * pull * steepness)) @ terms + np.diag(spread**-2.0)
        gradient = terms.T @ (pull * (bins.right - bins.rows * chance)) - (fitted - prior) / spread**2
        step = np.linalg.solve(information, gradient)
        if (size := np.abs(step).max()) < 1e-4:
            break
        fitted += step / max(size, 1)
    likelihood = bins.right @ np.log(chance) + (bins.rows - bins.right) @ np.log1p(-chance)
    complexity = np.sum(((fitted - prior) / spread) ** 2) + np.linalg.slogdet(information * np.outer(spread, spread))[1]
    error = np.sqrt(np.sum(terms * np.linalg.solve(information, terms.T).T, axis=1))
    draws = shape.floor + height * expit((terms @ fitted)[:, None] + error[:, None] * _NODES)
    mean, square = (np.average(moment, axis=1, weights=_NODE_WEIGHTS) for moment in (draws, draws**2))
    return float(np.log(shape.weight) + likelihood - complexity / 2), mean, square
