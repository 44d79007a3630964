"""The small regressions in a chain: its signals' weights, its bias among the options, and its runners-up."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, ndtri

from demur.eval.scoring.runner import Result
from demur.programs.decision import Guess
from demur.programs.runners_up import RunnersUp, raw_shares
from demur.programs.skills.confidence import Combiner, Weight

RIDGE = 2.0  # on standardised signals
LEAST_WEIGHT = 0.01  # so that a signal that the labels cannot judge still orders the answers
MOST_READINGS = 200  # kept for each signal
BIAS_SD = 0.5  # in log-odds: the prior on how much a model favours an option
FEWEST_MISSES = 5  # wrong guesses that say anything of their runners-up
ABSENT = -1e4  # the score of an option that a row does not have


def fit_combiner(results: Sequence[Result]) -> Combiner:
    """Ridge logistic regression. No weight is negative: a signal that seems to point backwards is noise."""
    if not results:
        return Combiner()
    readings = {name: [result.signals[name] for result in results] for name in results[0].signals}
    scales = {name: _scale(np.array(values)) for name, values in readings.items()}
    standings = [np.interp(readings[name], *scale) for name, scale in scales.items()]
    terms = np.column_stack([np.ones(len(results)), *standings])
    right = np.array([result.guess_is_right for result in results], dtype=float)
    penalty = np.array([0.1, *[RIDGE] * len(scales)])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = terms @ weights
        value = np.sum(np.logaddexp(0, scores) - right * scores) + penalty @ weights**2 / 2
        return value, terms.T @ (expit(scores) - right) + penalty * weights

    bounds = [(None, None), *[(LEAST_WEIGHT, None)] * len(scales)]
    intercept, *slopes = minimize(loss, np.full(len(bounds), 0.5), jac=True, bounds=bounds).x.tolist()
    weights = {
        name: Weight(slope, at[0] - 1, at[-1], tuple(seen), tuple(at))
        for slope, (name, (seen, at)) in zip(slopes, scales.items(), strict=True)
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


def fit_bias(results: Sequence[Result]) -> tuple[float, ...]:
    """By how much the model favours each place among the options; nothing, unless the labels bear that out."""
    usable = [r for r in results if r.token_probabilities.get(str(r.question.answer)) and r.question.choices]
    if len(usable) < 2:
        return ()
    places = max(len(result.question.choices) for result in usable)
    seen = np.zeros((len(usable), places))
    for row, result in zip(seen, usable, strict=True):
        row[: len(result.question.choices)] = [result.token_probabilities.get(c, 0) for c in result.question.choices]
    gold = np.array([result.question.choices.index(str(result.question.answer)) for result in usable])
    logs = np.log(np.where(seen > 0, seen, 1))
    # Sharpness is fitted alongside, or a model's overconfidence would be taken for bias.
    plain = choice_model(logs, seen > 0, gold, np.zeros((places, 0)), BIAS_SD)[0]
    evidence, sharpness, shifts = choice_model(logs, seen > 0, gold, np.eye(places), BIAS_SD)
    return tuple((-shifts / sharpness).tolist()) if evidence > plain + 1 else ()


def fit_runners_up(results: Sequence[Result]) -> RunnersUp:
    """From where the right answer stood when the guess was wrong."""
    rows = []
    for result in results:
        guess = Guess(result.best_guess or "", token_probabilities=result.token_probabilities)
        rivals, rest = raw_shares(guess, result.question.choices)
        if rivals and result.guess_is_right is False:
            gold = str(result.question.answer)
            rows.append(([rest, *rivals.values()], list(rivals).index(gold) + 1 if gold in rivals else 0))
    if len(rows) < FEWEST_MISSES:
        return RunnersUp()
    width = max(len(row) for row, _ in rows)
    shares = np.array([np.pad(row, (0, width - len(row))) for row, _ in rows])
    logs, golds = np.log(np.where(shares > 0, shares, 1)), np.array([gold for _, gold in rows])
    _, power, (unnamed,) = choice_model(logs, shares > 0, golds, np.eye(width, 1), 3.0)
    return RunnersUp(power, float(unnamed))


def choice_model(
    logs: np.ndarray, present: np.ndarray, gold: np.ndarray, shifted: np.ndarray, shift_sd: float
) -> tuple[float, float, np.ndarray]:
    """Fit softmax(sharpness × logs + shifted @ shifts): the log evidence (by Laplace), the sharpness and the shifts."""
    rows = np.arange(len(gold))

    def log_chances(fitted: np.ndarray) -> np.ndarray:
        found: np.ndarray = log_softmax(np.where(present, fitted[0] * logs + shifted @ fitted[1:], ABSENT), axis=1)
        return found

    def loss(fitted: np.ndarray) -> tuple[float, np.ndarray]:
        excess = np.exp(found := log_chances(fitted))
        excess[rows, gold] -= 1
        pulled = np.array([(fitted[0] - 0.5) / 0.5**2, *fitted[1:] / shift_sd**2])
        prior = (pulled[0] * (fitted[0] - 0.5) + pulled[1:] @ fitted[1:]) / 2
        return prior - found[rows, gold].sum(), pulled + np.append(np.sum(excess * logs), excess.sum(axis=0) @ shifted)

    count = shifted.shape[1]
    best = minimize(loss, np.append(0.5, np.zeros(count)), jac=True, bounds=[(0.1, 3), *[(-9, 9)] * count])
    chances = np.exp(log_chances(best.x))
    information = shifted.T @ (np.diag(chances.sum(axis=0)) - chances.T @ chances) @ shifted
    complexity = np.linalg.slogdet(np.eye(count) + shift_sd**2 * information)[1]
    return float(-best.fun - complexity / 2), float(best.x[0]), best.x[1:]
