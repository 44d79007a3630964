"""Move a fitted curve by a few new labels. A curve from those alone would be too cautious to answer anything."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from demur.programs.calibrator import CurveCalibrator, logit

SHIFTS, SLOPES = np.linspace(-8, 4, 61), np.linspace(0, 1.5, 16)  # of the old curve's log-odds, about their mean
# Priors, as weight, then mean and spread of the shift, then of the slope: little has changed; or anything may have.
PRIORS = ((0.7, 0, 0.25, 1, 0.1), (0.3, -0.5, 2, 0.7, 0.5))


def updated(curve: CurveCalibrator, raw: np.ndarray, right: np.ndarray, worth: float = 1) -> CurveCalibrator:
    """The posterior mean of the old curve, shifted and flattened. Each row is `worth` that share of a label."""
    odds = logit(curve.apply(raw))
    shifts, slopes = (grid.reshape(-1, 1) for grid in np.meshgrid(SHIFTS, SLOPES))

    def moved(old: np.ndarray) -> np.ndarray:
        new: np.ndarray = odds.mean() + shifts + slopes * (old - odds.mean())
        return new

    prior = sum(
        weight * softmax(-(((shifts - shift) / shift_sd) ** 2 + ((slopes - slope) / slope_sd) ** 2) / 2)
        for weight, shift, shift_sd, slope, slope_sd in PRIORS
    )
    fit = -worth * np.logaddexp(0, np.where(right, -1, 1) * moved(odds)).sum(axis=1)
    posterior = softmax(np.log(np.ravel(prior)) + fit)
    return replace(
        curve, probabilities=tuple((posterior @ expit(moved(logit(np.array(curve.probabilities))))).tolist())
    )
