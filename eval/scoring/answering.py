"""Score many decisions at once, from which rows were right and which were answered."""

from typing import NamedTuple

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.scoring.intervals import mean_interval
from demur.eval.scoring.score import point_range
from demur.reports import Answering
from demur.risk import Risk


class RowPoints(NamedTuple):
    """What each row earns if it is answered and if it is refused, and what its calls cost, in the units of S."""

    answering: np.ndarray
    refusing: np.ndarray | float
    spent: np.ndarray | float = 0.0

    @classmethod
    def of(cls, right: np.ndarray, risk: Risk) -> "RowPoints":
        return cls(np.where(right, risk.correct, risk.wrong) / risk.unit, risk.refuse / risk.unit)

    def earned(self, answered: np.ndarray, risk: Risk, failed: np.ndarray | bool = False) -> np.ndarray:
        """Before costs."""
        return np.where(failed, point_range(risk)[0], np.where(answered, self.answering, self.refusing))


def answering_fields(
    right: np.ndarray,
    answered: np.ndarray,
    risk: Risk,
    failed: np.ndarray | bool = False,
    repeats: Repeats | None = None,
    points: RowPoints | None = None,
) -> Answering:
    independent, answers = (repeats.independent, repeats[answered].independent) if repeats else (None, None)
    points = points or RowPoints.of(right, risk)
    earned, (worst, best) = points.earned(answered, risk, failed), point_range(risk)
    wrong = ~right[answered]
    fields: Answering = {
        "S": float(earned.mean()) if risk.has_score else None,
        "payoff": float(earned.mean() * risk.unit),
        "interval": list(mean_interval(earned, worst, best, independent)),
        "correct": int((~wrong).sum()),
        "wrong": int(wrong.sum()),
        "refused": int((~(answered | failed)).sum()),
        "coverage": float(answered.mean()),
        "coverage_interval": list(mean_interval(answered, 0, 1, independent)),
        "error_rate": float(wrong.mean()) if len(wrong) else None,
        "error_interval": list(mean_interval(wrong, 0, 1, answers)) if len(wrong) else None,
    }
    if dearest := np.max(points.spent):
        fields["after_call_cost"] = float(np.mean(earned - points.spent))
        fields["interval_after_costs"] = list(mean_interval(earned - points.spent, worst - dearest, best, independent))
    return fields


def row_points(right: np.ndarray, answered: np.ndarray, risk: Risk, failed: np.ndarray | bool = False) -> np.ndarray:
    """What each row earns, in the units of S."""
    return RowPoints.of(right, risk).earned(answered, risk, failed)
