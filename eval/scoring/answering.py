"""Score many decisions at once, from which rows were right and which were answered."""

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.scoring.intervals import mean_interval
from demur.eval.scoring.score import point_range
from demur.reports import Answering
from demur.risk import Risk


def answering_fields(
    right: np.ndarray,
    answered: np.ndarray,
    risk: Risk,
    failed: np.ndarray | bool = False,
    repeats: Repeats | None = None,
) -> Answering:
    independent, answers = (repeats.independent, repeats[answered].independent) if repeats else (None, None)
    earned = row_points(right, answered, risk, failed)
    wrong = ~right[answered]
    return {
        "S": float(earned.mean()) if risk.has_score else None,
        "payoff": float(earned.mean() * risk.unit),
        "interval": list(mean_interval(earned, *point_range(risk), independent)),
        "correct": int((~wrong).sum()),
        "wrong": int(wrong.sum()),
        "refused": int((~(answered | failed)).sum()),
        "coverage": float(answered.mean()),
        "coverage_interval": list(mean_interval(answered, 0, 1, independent)),
        "error_rate": float(wrong.mean()) if len(wrong) else None,
        "error_interval": list(mean_interval(wrong, 0, 1, answers)) if len(wrong) else None,
    }


def row_points(right: np.ndarray, answered: np.ndarray, risk: Risk, failed: np.ndarray | bool = False) -> np.ndarray:
    """What each row earns, in the units of S."""
    payoffs = np.where(answered, np.where(right, risk.correct, risk.wrong), risk.refuse)
    return np.where(failed, risk.payoff("failed"), payoffs) / risk.unit
