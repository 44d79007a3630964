"""Fit the numbers that join stages: how their beliefs are pooled, and what asking the next may bring."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.regression import fit_logistic
from demur.optimize.calibration.table import Order, Table
from demur.programs.handover import OWN_TERMS, Handover, Stage, log_odds, terms
from demur.programs.scores import Beliefs
from demur.programs.stage_calibrator import StageCalibrator
from demur.risk import Risk

# The priors of the pools. A few hundred labels hold too few errors to show that a weak model is mostly wrong where it
# is sure and a strong one is not. So a guess keeps part of its own log-odds, and the rest comes from all the stages',
# of which the stronger ones' count most.
KEPT, SHARED, SUPPORT = 0.3, 0.9, 0.4
OWN_SD, OTHER_SD = (0.4, 0.15), (0.15, 1.0, 0.3, 0.3)  # of the weights of `terms`
KNOTS = 12
OUTCOMES = 24
NEIGHBOURS = 0.08  # the width of a knot's kernel, as a share of the rows


class Stack:
    """Any order of a table's stages, fitted on its rows. Orders that begin alike share those stages."""

    def __init__(self, table: Table) -> None:
        self.table, self._rows = table, table[table.complete]
        self.calibrators = [fit_calibrator(table.of_stage(stage)) for stage in range(len(table.scores))]
        self._stages: dict[Order, Stage] = {}

    def handover(self, order: Order, names: Sequence[str] = (), fixed: Risk | None = None) -> Handover:
        stages = [self._stage(order[: count + 1]) for count in range(len(order))]
        named = (replace(stage, name=names[at]) for stage, at in zip(stages, order, strict=True))
        return Handover(tuple(named if names else stages), fixed)

    def pooled(self, order: Order, rows: Table) -> Beliefs:
        """What all of these stages believe together."""
        return self.handover(order).pool([self.calibrators[at].read(rows.scores[at]) for at in order])

    @cached_property
    def _held_out(self) -> tuple[Beliefs, ...]:
        """Each stage's beliefs, by calibrators that were fitted without the row."""
        table, stages = self.table, range(len(self.calibrators))

        def fit(rows: Table) -> list[StageCalibrator]:
            return [fit_calibrator(rows.of_stage(at), int(table.scored[:, at].sum())) for at in stages]

        def read(calibrators: list[StageCalibrator], rows: Table) -> tuple[Beliefs, ...]:
            return tuple(calibrators[at].read(rows.scores[at]) for at in stages)

        if not len(self._rows):
            return read(self.calibrators, self._rows)
        return cross_fit(table, table.groups, fit).held_out(read, table.complete)

    def _stage(self, order: Order) -> Stage:
        if order in self._stages:
            return self._stages[order]
        own, last = [self._held_out[at] for at in order], order[-1]
        earlier = self.handover(order[:-1]).stages if len(order) > 1 else ()
        odds = log_odds(own[-1].probability)
        centres = [*(stage.centre for stage in earlier), float(np.nanmean(odds)) if np.isfinite(odds).any() else 0.0]
        pools = tuple(_pool(own, centres, whose, self._rows) for whose in range(len(order)))
        stage = Stage(str(last), self.table.cost_of(last), self.calibrators[last], centres[-1], pools)
        knots, outlook = _outlook(Handover((*earlier, stage)), own)
        self._stages[order] = replace(stage, knots=knots, outlook=outlook)
        return self._stages[order]


def _pool(own: Sequence[Beliefs], centres: list[float], whose: int, rows: Table) -> tuple[float, ...]:
    """Logistic regression for one stage's guess, with its own log-odds as the offset."""
    if len(own) == 1:
        return (0.0,) * OWN_TERMS
    shares = (SHARED * softmax(centres)).tolist()
    mean = [0, KEPT + shares.pop(whose) - 1, *(weight for share in shares for weight in (share, 0, 0, SUPPORT))]
    other_sd = OTHER_SD if rows.has_answers else (OTHER_SD[0], 1e-9, 1e-9, 1e-9)
    offset, right = log_odds(own[whose].probability), rows.is_right(own[whose].guess)
    ran, sd = np.isfinite(offset), [*OWN_SD, *other_sd * len(shares)]
    weighed = terms(own, centres, whose)[ran]
    return tuple(fit_logistic(weighed, right[ran], mean=mean, sd=sd, offset=offset[ran], worth=rows.worth).tolist())


def _outlook(handover: Handover, own: Sequence[Beliefs]) -> tuple[tuple[float, ...], tuple[tuple[float, ...], ...]]:
    """How the last stage changed the log-odds of the best guess, among the rows near each knot. It takes no labels."""
    after = log_odds(handover.pool(own).probability)
    before, kept = np.zeros(len(after)), None
    if len(own) > 1:
        earlier = handover.pool(own[:-1])
        before = log_odds(earlier.probability)
        kept = handover.chances(own)[np.arange(len(after)), earlier.stage]
    known = np.flatnonzero(np.isfinite(before) & np.isfinite(after))
    if not len(known):
        return (0.0,), ((0.0,),)
    known = known[np.argsort((after - before)[known], kind="stable")]
    before, changes = before[known], (after - before)[known]
    ordered = np.sort(before)

    def rank(odds: np.ndarray) -> np.ndarray:
        ranks: np.ndarray = (np.searchsorted(ordered, odds) + np.searchsorted(ordered, odds, "right")) / 2 / len(before)
        return ranks

    knots, ranks, outlook = np.unique(np.quantile(before, np.linspace(0.02, 0.98, KNOTS))), rank(before), []
    for place in rank(knots):
        weights = np.exp(-0.5 * ((ranks - place) / NEIGHBOURS) ** 2)
        shares = (np.cumsum(weights) - weights / 2) / weights.sum()
        outcomes = np.interp((np.arange(OUTCOMES) + 0.5) / OUTCOMES, shares, changes)
        if kept is not None:
            # A second opinion cannot make the earlier guess likelier on average. Where it seems to, the two fits merely
            # differ. That is taken out between the means: moving a mean of decisive opinions would take a huge shift.
            was, became = (log_odds(np.average(p, weights=weights)) for p in (expit(before), kept[known]))
            outcomes -= became - was
        outlook.append(tuple(outcomes.round(4).tolist()))
    return tuple(knots.tolist()), tuple(outlook)
