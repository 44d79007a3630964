"""What labels show: estimates that correct the confidences, and tests that may be run again and again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from demur.eval.scoring.intervals import mean_interval
from demur.monitoring.shipped import Promise
from demur.monitoring.traffic import Traffic

DOUBT = 0.05
FEWEST_LABELS = 10
EXCESSES = np.array([0.3, 0.7, 1.3, 2.2])  # the bets: that losses pass their limit by these multiples of it
UNPROMISED = 1.5  # with no promise to go by, losses may be this many times what the confidences predict
FIRST_START = 0.8  # of the stake is bet from the first labels on, and the rest from each later file


@dataclass(frozen=True)
class Draw:
    """The labelled rows of one run of `label`. A row that may have been passed over on purpose has NaN."""

    frame: slice  # the stretch of the log that they were drawn from
    rows: np.ndarray
    chance: np.ndarray
    payoff: np.ndarray
    wrong: np.ndarray


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


def payoff(traffic: Traffic, draws: Sequence[Draw]) -> Estimate | None:
    outcomes = [draw.payoff for draw in draws]
    return _corrected(traffic.expected, traffic.worst, traffic.best, np.ones(len(traffic), bool), draws, outcomes)


def error_rate(traffic: Traffic, draws: Sequence[Draw]) -> Estimate | None:
    """Among the answers."""
    expected, answered = np.nan_to_num(1 - traffic.confidence), traffic.answered
    return _corrected(expected, np.zeros(len(traffic)), answered * 1.0, answered, draws, [d.wrong for d in draws])


def against_the_cap(traffic: Traffic, draws: Sequence[Draw], cap: float) -> float:
    """The evidence that the error rate among the answers is over the cap."""
    bets = []
    for draw in draws:
        answers = traffic.answered[draw.rows]
        span = np.ones(answers.sum())
        bets.append(_bet(draw.wrong[answers], cap * span, span, draw.chance[answers]))
    return _evidence(bets)


def against_the_promise(traffic: Traffic, draws: Sequence[Draw], promise: Promise | None) -> float:
    """The evidence that the mean payoff is under the low end of the report's interval, or under people alone."""
    bets = []
    for draw in draws:
        frame, rows = traffic[draw.frame], traffic[draw.rows]
        times = np.where(rows.usual_risk, _allowance(frame[frame.usual_risk], promise), UNPROMISED)
        times = np.minimum(times, _allowed_by_people(frame))
        columns = rows.best - draw.payoff, times * _expected_loss(rows), rows.best - rows.worst, draw.chance
        bets.append(_bet(*(column[rows.at_stake] for column in columns)))
    return _evidence(bets)


def is_proof(evidence: float) -> bool:
    """Ville's inequality: while the claim holds, the evidence ever gets this high with a chance of `DOUBT` at most."""
    return evidence >= 1 / DOUBT


def _corrected(
    expected: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    counted: np.ndarray,
    draws: Sequence[Draw],
    outcomes: Sequence[np.ndarray],
) -> Estimate | None:
    """Prediction-powered inference: the confidences' mean over all rows, plus their weighted error on the labelled."""
    density = np.zeros(len(expected))
    for draw in draws:
        density[draw.frame] += len(draw.rows) / len(density[draw.frame])
    if not (counted := counted & (density > 0)).any():
        return None
    mean, least, most = (float(column[counted].mean()) for column in (expected, low, high))
    if not (unsure := counted & (high > low)).any():
        return Estimate(mean, mean, mean)
    weights = []
    for draw in draws:  # where draws overlap, each speaks for a stretch in proportion to its labels there
        own = np.where(unsure[draw.rows], 1 / draw.chance, 0)
        own *= unsure[draw.frame].sum() / (own.sum() or 1)
        weights.append(own * len(draw.rows) / len(density[draw.frame]) / density[draw.rows])
    used = np.concatenate(weights) > 0
    rows, weight, outcome = (np.concatenate(parts)[used] for parts in ([d.rows for d in draws], weights, outcomes))
    known, share = ~np.isnan(outcome), unsure.sum() / counted.sum()
    if known.sum() < min(FEWEST_LABELS, unsure.sum()):
        return None
    weight /= weight.mean()
    floor, ceiling = low[rows] - expected[rows], high[rows] - expected[rows]

    def interval(if_blank: np.ndarray) -> tuple[float, float]:
        errors = np.where(known, outcome - expected[rows], if_blank)
        centre = np.mean(weight * errors)
        values, worst, best = (centre + weight * (one - centre) for one in (errors, floor, ceiling))
        return mean_interval(values, worst.min(), best.max())

    shifts = np.mean(weight * np.nan_to_num(outcome - expected[rows])), interval(floor)[0], interval(ceiling)[1]
    return Estimate(*np.clip(mean + share * np.array(shifts), least, most).tolist())


def _expected_loss(traffic: Traffic) -> np.ndarray:
    """Any way of sharing out the allowed loss is valid. By the confidences, the test has the least noise."""
    loss: np.ndarray = np.maximum(traffic.best - traffic.expected, 1e-3 * (traffic.best - traffic.worst))
    return loss


def _allowance(frame: Traffic, promise: Promise | None) -> float:
    """How many times their expected loss these rows may lose, and still keep the promise."""
    if not promise or len(frame) < FEWEST_LABELS or not frame.at_stake.any():
        return UNPROMISED
    # The log is a sample too: by chance, more of it may have been refused.
    margin = math.hypot(promise.payoff - promise.at_least, 1.96 * frame.best.std() / math.sqrt(len(frame)))
    return max(float((frame.best.mean() - promise.payoff + margin) / _expected_loss(frame).mean()), 0.1)


def _allowed_by_people(frame: Traffic) -> float:
    """How many times their expected loss these rows may lose, and still earn what people alone do."""
    rated = frame[~frame.failed]
    if not rated.at_stake.any():
        return math.inf
    return max(float((rated.best - rated.refusing)[rated.at_stake].sum() / _expected_loss(rated).sum()), 0.1)


def _bet(lost: np.ndarray, allowed: np.ndarray, span: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The log of what each bet makes of a stake of 1. While losses are within what is allowed, none gains on average.

    `span` is the most that a row can lose. No bet's size depends on the labels, and a blank counts as no loss.
    """
    if not len(lost):
        return np.zeros(len(EXCESSES))
    weight = 1 / chance
    # Kelly's size for equal rows, at which one loss multiplies the stake by about 1 + the excess.
    sizes = EXCESSES * np.sum(weight * allowed) / np.sum(weight**2 * allowed * span)
    sizes = np.minimum(sizes, 0.9 / np.max(weight * allowed))
    gains: np.ndarray = np.log1p(np.outer(sizes, weight * (np.nan_to_num(lost) - allowed))).sum(axis=1)
    return gains


def _evidence(bets: Sequence[np.ndarray]) -> float:
    """Part of the stake waits for each later file, so that a long good record cannot hide a recent break."""
    since = np.cumsum(bets[::-1], axis=0)[::-1]
    stakes = np.array([FIRST_START, *((1 - FIRST_START) / (n * (n + 1)) for n in range(1, len(bets)))])
    return float(np.exp(min(logsumexp(since, b=stakes[:, None] / len(EXCESSES)), 700)))
