"""Fit a cascade's stages from what several models did on the same questions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from demur.data.repeats import Repeats
from demur.optimize.calibration.curve import fit_curve, probabilities
from demur.optimize.calibration.folds import FOLDS
from demur.programs.calibrator import CurveCalibrator
from demur.programs.handover import Ends, Handover, Stage, best_of, log_odds, terms
from demur.risk import Risk

Order = tuple[int, ...]  # models, by their columns

# The priors of the pools. A few hundred labels hold too few errors to show that a weak model is mostly wrong where it
# is sure and a strong one is not. So a guess keeps part of its own reading, and the rest comes from all the readings,
# of which the stronger models' count most.
KEPT, SHARED = 0.3, 0.9
OWN_SPREAD, OTHER_SPREAD = (0.4, 0.15), (0.15, 1.0, 0.3)  # of the weights of `terms`
KNOTS = 12
OUTCOMES = 24
NEIGHBOURS = 0.08  # the width of a knot's kernel, as a share of the rows


@dataclass(frozen=True)
class Evidence:
    """A row for each question, in random order, and a column for each model. A failed call's confidence is NaN."""

    names: tuple[str, ...]
    raw: np.ndarray
    right: np.ndarray
    charges: np.ndarray  # what each reading cost, in the units of the payoffs
    questions: np.ndarray  # a number, which copies of a question share
    guesses: np.ndarray | None = None
    calibrated: frozenset[str] = frozenset()  # models whose confidences are probabilities already, out of fold

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        arrays = self.raw[rows], self.right[rows], self.charges[rows], self.questions[rows]
        return Evidence(self.names, *arrays, None if self.guesses is None else self.guesses[rows], self.calibrated)

    @cached_property
    def folds(self) -> np.ndarray:
        folds: np.ndarray = np.unique(self.questions, return_inverse=True)[1] % FOLDS
        return folds

    @cached_property
    def worth(self) -> float:
        """The share of a label's evidence that one row is."""
        return Repeats.of(self.questions).independent / len(self.questions)

    @cached_property
    def costs(self) -> list[float]:
        """Of asking each model, where it is really called."""
        return [float(column[column > 0].mean()) if column.any() else 0.0 for column in self.charges.T]

    def guesses_of(self, order: Order) -> np.ndarray | None:
        return None if self.guesses is None else self.guesses[:, order]


class Fit:
    """Any order of the models, fitted on one set of rows. Orders that begin alike share those stages."""

    def __init__(self, seen: Evidence) -> None:
        self.seen = seen
        self._curves = self._curves_of(seen)
        self._odds = np.empty_like(seen.raw)  # each row's, by curves that were fitted without it
        for fold in np.unique(seen.folds):
            out = seen.folds == fold
            self._odds[out] = _odds(self._curves_of(seen[~out]), seen.raw[out])
        self._centres = [float(np.nanmean(c)) if np.isfinite(c).any() else 0.0 for c in self._odds.T]
        self._stages: dict[Order, Stage] = {}

    def handover(self, order: Order, fixed: Risk | None = None) -> Handover:
        return Handover(tuple(self._stage(order[:count]) for count in range(1, len(order) + 1)), fixed)

    def odds(self, rows: Evidence) -> np.ndarray:
        return _odds(self._curves, rows.raw)

    def run(self, order: Order, rows: Evidence, risk: Risk, fixed: Risk | None = None) -> Ends:
        return self.handover(order, fixed).run(self.odds(rows)[:, order], rows.guesses_of(order), risk)

    def _curves_of(self, rows: Evidence) -> list[CurveCalibrator | None]:
        seen = self.seen
        return [
            None if name in seen.calibrated else fit_curve(raw[ran], right[ran], len(seen.raw), seen.worth)
            for name, raw, right, ran in zip(seen.names, rows.raw.T, rows.right.T, np.isfinite(rows.raw.T), strict=True)
        ]

    def _stage(self, order: Order) -> Stage:
        if order not in self._stages:
            seen, model, odds, guesses = self.seen, order[-1], self._odds[:, order], self.seen.guesses_of(order)
            centres, right = [self._centres[at] for at in order], seen.right[:, order]
            pools = tuple(_pool(odds, centres, guesses, at, right[:, at], seen.worth) for at in range(len(order)))
            own = seen.names[model], seen.costs[model], self._curves[model], self._centres[model]
            stage = Stage(*own, pools, (0.0,), ((0.0,),))
            earlier = self.handover(order[:-1]).stages if len(order) > 1 else ()
            so_far = Handover((*earlier, stage))
            chances = so_far.chances(odds, guesses)
            after, before, kept = log_odds(best_of(chances)[1]), np.zeros(len(odds)), None
            if earlier:
                whose, probability = best_of(so_far.chances(odds[:, :-1], seen.guesses_of(order[:-1])))
                before, kept = log_odds(probability), log_odds(chances[np.arange(len(odds)), whose])
            knots, outlook = _outlook(before, after, kept)
            self._stages[order] = replace(stage, knots=knots, outlook=outlook)
        return self._stages[order]


def _odds(curves: list[CurveCalibrator | None], raw: np.ndarray) -> np.ndarray:
    own = [probabilities(curve, column) if curve else column for curve, column in zip(curves, raw.T, strict=True)]
    return np.where(np.isnan(raw), np.nan, log_odds(np.column_stack(own)))


def _pool(
    odds: np.ndarray, centres: list[float], guesses: np.ndarray | None, whose: int, right: np.ndarray, worth: float
) -> tuple[float, ...]:
    """Logistic regression for one stage's guess, with its own log-odds as the offset."""
    if len(centres) == 1:
        return (0.0,) * len(OWN_SPREAD)
    shares = (SHARED * softmax(centres)).tolist()
    prior = np.array([0, KEPT + shares.pop(whose) - 1, *(weight for share in shares for weight in (share, 0, 0))])
    spread, ran = np.array([*OWN_SPREAD, *OTHER_SPREAD * len(shares)]), np.isfinite(odds[:, whose])
    weighed, own, right = terms(odds - centres, guesses, whose)[ran], odds[ran, whose], right[ran]
    weights = np.zeros(len(prior))
    for _ in range(50):  # Newton's method
        chance = expit(own + weighed @ weights)
        gradient = worth * weighed.T @ (right - chance) - (weights - prior) / spread**2
        step = np.linalg.solve(worth * (weighed.T * chance * (1 - chance)) @ weighed + np.diag(spread**-2), gradient)
        weights += step / max(size := np.abs(step).max(), 1)
        if size < 1e-6:
            break
    return tuple(weights.tolist())


def _outlook(
    before: np.ndarray, after: np.ndarray, kept: np.ndarray | None
) -> tuple[tuple[float, ...], tuple[tuple[float, ...], ...]]:
    """How the log-odds of the best guess changed, among the rows near each knot. It takes no labels.

    `kept` is what became of the earlier guess. A second opinion cannot make that likelier on average: where it seems
    to, the two stages' fits merely differ, and that is taken out.
    """
    known = np.isfinite(before) & np.isfinite(after)
    if not known.any():
        return (0.0,), ((0.0,),)
    by_change = np.argsort((after - before)[known], kind="stable")
    before, changes = before[known][by_change], (after - before)[known][by_change]
    ordered, kept = np.sort(before), None if kept is None else kept[known][by_change]

    def rank(odds: np.ndarray) -> np.ndarray:
        ranks: np.ndarray = (np.searchsorted(ordered, odds) + np.searchsorted(ordered, odds, "right")) / 2 / len(before)
        return ranks

    knots, ranks, outlook = np.unique(np.quantile(before, np.linspace(0.02, 0.98, KNOTS))), rank(before), []
    for place in rank(knots):
        weights = np.exp(-0.5 * ((ranks - place) / NEIGHBOURS) ** 2)
        shares = (np.cumsum(weights) - weights / 2) / weights.sum()
        outcomes = np.interp((np.arange(OUTCOMES) + 0.5) / OUTCOMES, shares, changes)
        if kept is not None:
            # Between the means: where the second opinion is decisive, moving a mean would take a huge shift of each.
            was, became = (log_odds(np.average(expit(odds), weights=weights)) for odds in (before, kept))
            outcomes -= became - was
        outlook.append(tuple(outcomes.round(4).tolist()))
    return tuple(knots.tolist()), tuple(outlook)
