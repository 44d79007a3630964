"""Fit the one calibrator, to any stage's scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from demur.optimize.calibration.choice import LESSER_NOISE, Merit, beats, choose
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.novelty import fit_novelty
from demur.optimize.calibration.regression import fit_choice, fit_logistic, log_losses
from demur.optimize.calibration.table import Table
from demur.programs.calibrator import logit
from demur.programs.scores import NONE, Scores
from demur.programs.stage_calibrator import Combiner, RunnersUp, StageCalibrator, Weight, ranked, raw_shares, signals_of
from demur.question import MAX_LABELS

INTERCEPT_SD, WEIGHT_SD = 3.2, 0.7  # on standardised signals
LEAST_WEIGHT = 0.01  # so that a signal that the labels cannot judge still orders the answers
MOST_READINGS = 200  # kept for each signal
SHIFT_SD, SLOPE_SD = 0.7, 0.4  # in log-odds: the prior on how a guessed label's curve differs from the shared one
BIAS_SD = 0.5  # in log-odds: the prior on how much a stage favours an option
WORTH_TRYING = 3.0  # the log-likelihood that terms for the labels must gain on their own rows
FEWEST_MISSES = 5  # wrong guesses that say anything of their runners-up
MOST_ROWS = 20_000  # for the weights, which are few


class _Weights(NamedTuple):
    bias: tuple[float, ...] = ()
    combiner: Combiner | None = None


def fit_calibrator(table: Table, final_size: int = 0) -> StageCalibrator:
    """For a table of one stage. The curve sees each row only through weights that were fitted without it.

    A trial fit on part of the labels gives `final_size`, so as to be only as cautious as the final fit will be.
    """
    ran = table.scores[0].ran
    table = table if ran.all() else table[ran]
    weights, held_out = _choose_weights(table) if len(table) else (_Weights(), table.scores[0])
    right = table.is_right(held_out.guess)
    curve = fit_curve(held_out.confidence, right, final_size, table.worth)
    is_combined = weights.combiner and (len(weights.combiner.weights) > 1 or weights.combiner.by_label)
    if is_combined and beats(_fit_of(held_out.confidence, right), _fit_of(right.mean(), right), table.worth):
        # The combiner alone is too sure at the top, where labels are noisy; the curve alone too timid with few rows.
        curve = replace(curve, probabilities=tuple(np.mean([curve.confidences, curve.probabilities], axis=0).tolist()))
    runners_up = fit_runners_up(held_out, table.truth) if held_out.shares.any() else None
    return StageCalibrator.around(curve, **weights._asdict(), runners_up=runners_up, novelty=fit_novelty(table))


def _choose_weights(table: Table) -> tuple[_Weights, Scores]:
    """The plainest weights, unless further ones do better on held-out rows; and the held-out scores."""
    [scores] = table.scores
    if len(scores.signal_names) > 1:
        weights, held_out = _cross_fitted(table, lambda rows: _Weights((), fit_combiner(rows)))
    else:  # no label has a say in the order of one signal
        weights = _Weights((), fit_combiner(table) if scores.signal_names else None)
        held_out = ranked(scores, *weights)
    if table.may_change_guess and scores.is_share.all() and fit_bias(table):
        with_bias, unbiased = _cross_fitted(table, lambda rows: _Weights(fit_bias(rows)))
        if _accuracy_of_the_surest(table, unbiased) > _accuracy_of_the_surest(table, held_out):
            return with_bias, unbiased  # a bias may be real, and taking it out still not help
    if table.has_labels and _labels_may_differ(table):
        fits = [_cross_fitted(table, partial(_combining, by_label=by_label)) for by_label in (False, True)]
        gains = [_fit_of(one.confidence, table.is_right(one.guess)) for _, one in fits]
        if choose([Merit(gain, gain, price) for price, gain in enumerate(gains)], table.worth, LESSER_NOISE):
            return fits[1]
    return weights, held_out


def _fit_of(chances: np.ndarray | float, right: np.ndarray) -> np.ndarray:
    """Each row's log-likelihood."""
    return -log_losses(logit(chances), right)


def _combining(table: Table, by_label: bool) -> _Weights:
    combiner = fit_combiner(table)
    return _Weights((), _with_labels(combiner, table) if by_label else combiner)


def _cross_fitted(table: Table, fit: Callable[[Table], _Weights]) -> tuple[_Weights, Scores]:
    held_out = cross_fit(table, table.groups, fit).held_out(lambda weights, rows: ranked(rows.scores[0], *weights))
    return fit(table), held_out


def fit_combiner(table: Table) -> Combiner:
    """No weight is negative: a signal that seems to point backwards is noise."""
    table = table[:MOST_ROWS]
    if not len(table):
        return Combiner()
    readings = signals_of(table.scores[0])
    scales = {name: _scale(values) for name, values in readings.items()}
    terms = np.column_stack([np.ones(len(table)), *(np.interp(readings[name], *scales[name]) for name in scales)])
    sd, lowest = [INTERCEPT_SD, *[WEIGHT_SD] * len(scales)], [-np.inf, *[LEAST_WEIGHT] * len(scales)]
    right = table.is_right(table.scores[0].guess)
    intercept, *slopes = fit_logistic(terms, right, sd=sd, lowest=lowest, worth=table.worth).tolist()
    weights = {
        name: Weight(slope, standings[0] - 1, standings[-1], tuple(seen), tuple(standings))
        for slope, (name, (seen, standings)) in zip(slopes, scales.items(), strict=True)
    }
    return Combiner(weights, intercept)


def _scale(readings: np.ndarray) -> tuple[list[float], list[float]]:
    """Distinct readings and their standardised normal scores, which any rising rescaling leaves as they are."""
    seen, counts = np.unique(readings, return_counts=True)
    scores = ndtri((np.cumsum(counts) - counts / 2) / len(readings))
    scores -= np.average(scores, weights=counts)
    scores /= np.sqrt(np.average(scores**2, weights=counts)) or 1
    marks = np.searchsorted(scores, np.linspace(scores[0], scores[-1], MOST_READINGS))
    kept = np.unique(marks) if len(seen) > MOST_READINGS else slice(None)
    return seen[kept].tolist(), scores[kept].tolist()


def _with_labels(combiner: Combiner, table: Table) -> Combiner:
    """A shift and a slope for each guessed label, both shrunk towards none. No label's curve falls."""
    table = table[:MOST_ROWS]
    [scores] = table.scores
    if not len(table):
        return combiner
    evidence, labels = combiner.evidence(signals_of(scores)), int(scores.options.max())
    spread = max(float(evidence.std()), 1e-6)
    is_guess = sparse.eye_array(labels + 1, labels, format="csr")[np.minimum(scores.guess, labels)]
    terms = sparse.hstack([is_guess, is_guess * (evidence / spread)[:, None]], format="csr")
    prior = {"sd": np.repeat([SHIFT_SD, SLOPE_SD], labels), "lowest": np.repeat([-np.inf, -0.95 * spread], labels)}
    offset, right = combiner.intercept + evidence, table.is_right(scores.guess)
    shifts, slopes = np.split(fit_logistic(terms, right, offset=offset, worth=table.worth, **prior), 2)
    return replace(combiner, by_label=tuple(zip(shifts.tolist(), (slopes / spread).tolist(), strict=True)))


def _labels_may_differ(table: Table) -> bool:
    """A quick look at the rows themselves, which spares most fits the folds."""
    [scores], shared = table.scores, fit_combiner(table)
    right = table.is_right(scores.guess)
    before, after = (log_losses(one.log_odds(scores), right).sum() for one in (shared, _with_labels(shared, table)))
    return bool(table.worth * (before - after) > WORTH_TRYING)


def fit_bias(table: Table) -> tuple[float, ...]:
    """By how much the stage favours each place among the options; nothing, unless the labels bear that out."""
    shares = table.scores[0].shares
    places = shares.shape[1]
    usable = (table.truth != NONE) & (shares * (np.arange(places) == table.truth[:, None])).any(axis=1)
    if usable.sum() < 2 or places > MAX_LABELS:
        return ()
    # Sharpness is fitted alongside, or a model's overconfidence would be taken for bias.
    plain = fit_choice(shares[usable], table.truth[usable], np.zeros((places, 0)), BIAS_SD)[0]
    evidence, sharpness, shifts = fit_choice(shares[usable], table.truth[usable], np.eye(places), BIAS_SD)
    return tuple((-shifts / sharpness).tolist()) if evidence > plain + 1 else ()


def _accuracy_of_the_surest(table: Table, scores: Scores) -> float:
    """Averaged over every number of answers that might be given."""
    right = table.is_right(scores.guess)[np.argsort(-scores.confidence, kind="stable")]
    return float(np.mean(np.cumsum(right) / np.arange(1, len(right) + 1)))


def fit_runners_up(scores: Scores, truth: np.ndarray) -> RunnersUp:
    """From where the right answer stood when the guess was wrong."""
    missed = (scores.guess != truth) & (truth != NONE)
    shares, rest = raw_shares(scores[missed])
    usable = shares.any(axis=1)
    if usable.sum() < FEWEST_MISSES:  # shares that leave no option out can stand as they are
        is_whole = np.all((scores.shares > 0).sum(axis=1) >= np.minimum(scores.options, MAX_LABELS))
        return RunnersUp(0.5 if is_whole and not scores.is_share.any() else None, keeps_top=True)
    shares, truth = np.column_stack([rest, shares])[usable], truth[missed][usable] + 1
    truth *= shares[np.arange(len(truth)), truth] > 0  # the first column stands for all that were not named
    shares[truth == 0, 0] = np.maximum(shares[truth == 0, 0], 1e-9)
    _, power, (unnamed,) = fit_choice(shares, truth, np.eye(shares.shape[1], 1), 3.0)
    return RunnersUp(power, float(unnamed), keeps_top=True)
