"""The two regressions behind every fitted weight. Both have normal priors, since labels are often few."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, log_softmax

ABSENT = -1e4  # the score of an option that a row does not have


def fit_logistic(
    terms: Any,
    right: np.ndarray,
    *,
    sd: Any,
    mean: Any = 0.0,
    offset: Any = 0.0,
    lowest: Any = -np.inf,
    worth: float = 1,
) -> np.ndarray:
    """The likeliest weights of `terms`, which may be sparse. scikit-learn's has no offset, prior mean or bounds."""
    sd, mean, lowest, _ = np.broadcast_arrays(sd, mean, lowest, np.empty(terms.shape[1]))

    def loss(standardised: np.ndarray) -> tuple[float, np.ndarray]:
        odds = offset + terms @ (mean + sd * standardised)
        value = worth * log_losses(odds, right).sum() + standardised @ standardised / 2
        return value, worth * sd * (terms.T @ (expit(odds) - right)) + standardised

    floor = (lowest - mean) / sd
    fitted: np.ndarray = (
        mean + sd * minimize(loss, np.maximum(floor, 0), jac=True, bounds=Bounds(floor), method="L-BFGS-B").x
    )
    return fitted


def log_losses(odds: np.ndarray, right: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a failed call has no odds
        losses: np.ndarray = np.logaddexp(0, odds) - right * odds
    return losses


def fit_choice(
    shares: np.ndarray, truth: np.ndarray, shifted: np.ndarray, sd: float
) -> tuple[float, float, np.ndarray]:
    """Fit softmax(sharpness × log shares + shifted @ shifts) over the options that have a share.

    Returns the log evidence (by Laplace), the sharpness and the shifts.
    """
    rows, present = np.arange(len(truth)), shares > 0
    logs = np.log(np.where(present, shares, 1))

    def log_chances(fitted: np.ndarray) -> np.ndarray:
        found: np.ndarray = log_softmax(np.where(present, fitted[0] * logs + shifted @ fitted[1:], ABSENT), axis=1)
        return found

    def loss(fitted: np.ndarray) -> tuple[float, np.ndarray]:
        found = log_chances(fitted)
        excess = np.exp(found)
        excess[rows, truth] -= 1
        pulled = np.array([(fitted[0] - 0.5) / 0.5**2, *fitted[1:] / sd**2])
        prior = (pulled[0] * (fitted[0] - 0.5) + pulled[1:] @ fitted[1:]) / 2
        return prior - found[rows, truth].sum(), pulled + np.append(np.sum(excess * logs), excess.sum(axis=0) @ shifted)

    count = shifted.shape[1]
    best = minimize(loss, np.append(0.5, np.zeros(count)), jac=True, bounds=[(0.1, 3), *[(-9, 9)] * count])
    chances = np.exp(log_chances(best.x))
    moved = chances @ shifted
    information = (shifted.T * chances.sum(axis=0)) @ shifted - moved.T @ moved
    complexity = np.linalg.slogdet(np.eye(count) + sd**2 * information)[1]
    return float(-best.fun - complexity / 2), float(best.x[0]), best.x[1:]
