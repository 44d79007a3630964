"""A calibrator for each field. One with few labels borrows strength from the others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from demur.eval.scoring.runner import Result
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.choice import LESSER_NOISE, beats
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.regression import log_losses
from demur.optimize.calibration.table import Table
from demur.programs.calibrator import logit
from demur.programs.scores import NONE
from demur.programs.stage_calibrator import StageCalibrator
from demur.question import Task

FEWEST_ALONE = 50  # labels, for a field to try a calibrator of its own


def fit_fields(results: Sequence[Result], tasks: Mapping[str, Task]) -> dict[str, StageCalibrator]:
    """From the raw results of every field. They share a curve, on which each has a shift and a slope if it differs."""
    numbers = np.array([list(tasks).index(result.question.output) for result in results])
    pooled = _with_fields_as_labels(Table.of_results([results], Task())[0], numbers, len(tasks))
    shared, fits = fit_calibrator(pooled), _held_out_fits(pooled)
    calibrators = {}
    for number, (name, task) in enumerate(tasks.items()):
        calibrators[name] = _of_field(shared, number)
        if (is_its := numbers == number).sum() >= FEWEST_ALONE:
            own, _ = Table.of_results([list(compress(results, is_its))], task)
            if beats(_held_out_fits(own), fits[is_its], own.worth, LESSER_NOISE):
                calibrators[name] = fit_calibrator(own)
    return calibrators


def _with_fields_as_labels(table: Table, numbers: np.ndarray, fields: int) -> Table:
    """The one calibrator already shrinks the terms for each guessed label, so a row's field is made its guess."""
    [scores] = table.scores
    right = (numbers[:, None] == np.arange(fields + 1)) & table.is_right(scores.guess)[:, None]
    guess, options = np.where(scores.ran, numbers, NONE), np.full(len(table), fields)
    scores = replace(scores, guess=guess, shares=scores.shares[:, :0], options=options)
    unknown = np.full(len(table), NONE)
    return replace(table, scores=(scores,), right=right, truth=unknown, has_labels=True, may_change_guess=False)


def _held_out_fits(table: Table) -> np.ndarray:
    """Each row's log-likelihood; 0 for a failure."""
    beliefs = cross_fit(table, table.groups, fit_calibrator).held_out(lambda fitted, rows: fitted.read(rows.scores[0]))
    losses = log_losses(logit(np.nan_to_num(beliefs.probability)), table.is_right(beliefs.guess))
    return np.where(table.scores[0].ran, -losses, 0)


def _of_field(shared: StageCalibrator, number: int) -> StageCalibrator:
    if not (combiner := shared.combiner) or not combiner.by_label:
        return shared
    shift, slope = combiner.by_label[number]
    weights = {name: replace(one, weight=(1 + slope) * one.weight) for name, one in combiner.weights.items()}
    return replace(
        shared, combiner=replace(combiner, weights=weights, intercept=combiner.intercept + shift, by_label=())
    )
