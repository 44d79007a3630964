"""Functions of commit 585ad46 whose work a table, a calibrator or a decider now does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from demur.eval.scoring.runner import Result
from demur.optimize.calibration import calibrator
from demur.optimize.calibration.folds import FOLDS, group_numbers
from demur.optimize.calibration.table import Table
from demur.programs.calibrator import CurveCalibrator, logit
from demur.programs.caps import Caps
from demur.programs.decider import Decider
from demur.programs.scores import Scores
from demur.programs.stage_calibrator import Combiner
from demur.question import Task
from demur.risk import Risk


def fold_numbers(groups: Sequence[str]) -> list[int]:
    return [int(number) % FOLDS for number in group_numbers(groups)]


def log_odds(confidences: ArrayLike) -> np.ndarray:
    return np.asarray(logit(np.asarray(confidences, dtype=float)))


def probabilities(curve: CurveCalibrator, confidences: np.ndarray) -> np.ndarray:
    return curve.apply(confidences)


def fit_combiner(results: Sequence[Result]) -> Combiner:
    table, _ = Table.of_results([[replace(result, confidence=0.5) for result in results]], Task())
    return calibrator.fit_combiner(replace(table, groups=np.arange(len(table))))


def answers(curve: CurveCalibrator, caps: Caps | None, risk: Risk, raw: np.ndarray) -> np.ndarray:
    return Decider(curve, caps=caps).answers(curve.read(Scores.logged(raw)), risk)
