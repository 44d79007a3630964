"""The logistic calibrator of program format 1. demur itself now fits `optimize.calibration.curve`."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from demur.programs.calibrator import LogisticCalibrator, logit
from demur.released.calibration import fold_numbers

REGULARISATION = 3.0  # scikit-learn's C, on the standardised logit


def fit_calibrator(confidences: Sequence[float], correct: Sequence[bool]) -> LogisticCalibrator:
    right = np.asarray(correct, dtype=bool)
    hits, misses = int(right.sum()), int((~right).sum())
    if not len(right):
        return LogisticCalibrator(0.0, logit(0.0))  # no evidence is no licence to answer
    # Platt's targets: twenty right answers in a row count as 21/22 each, never as certainty.
    targets = np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))
    flat = LogisticCalibrator(0.0, float(logit((hits + 1) / (len(right) + 2))))
    logits = np.array([logit(confidence) for confidence in confidences])
    centre, spread = logits.mean(), logits.std()
    if spread < 1e-9 or not hits or not misses:
        return flat
    features = np.tile((logits - centre) / spread, 2)[:, None]
    labels = np.repeat([1, 0], len(right))
    fitted = LogisticRegression(C=REGULARISATION).fit(features, labels, np.concatenate([targets, 1 - targets]))
    slope = float(fitted.coef_[0, 0] / spread)
    # A downward slope is nearly always noise, and acting on it would answer exactly where the model doubts.
    return LogisticCalibrator(slope, float(fitted.intercept_[0] - slope * centre)) if slope > 0 else flat


def out_of_fold(
    confidences: Sequence[float | None], correct: Sequence[bool], groups: Sequence[str]
) -> list[LogisticCalibrator]:
    """For each row, a calibrator that saw neither that row nor its duplicates. None marks a row with no confidence."""
    folds = fold_numbers(groups)
    calibrators = {}
    for fold in set(folds):
        rows = [(c, ok) for c, ok, at in zip(confidences, correct, folds, strict=True) if at != fold and c is not None]
        calibrators[fold] = fit_calibrator([c for c, _ in rows], [ok for _, ok in rows])
    return [calibrators[fold] for fold in folds]
