"""Does a confidence tell right answers from wrong ones at all?"""

import numpy as np
from numpy.typing import ArrayLike

from demur.eval.scoring import skills

CLEAR = 1.96  # standard errors


class ConfidenceWarning(UserWarning):
    """The confidence points the wrong way, or carries no signal that these labels can show."""


def diagnose(confidences: ArrayLike, correct: ArrayLike) -> tuple[float | None, list[str]]:
    """The AUROC, and a warning unless a Mann-Whitney test shows that right answers are the more confident."""
    raw, right = np.asarray(confidences, dtype=float), np.asarray(correct, dtype=bool)
    if (auroc := skills.auroc(raw, right)) is None:
        kind = "right" if right.any() else "wrong"
        return None, [f"Every labelled answer is {kind}, so nothing shows whether the confidence carries any signal."]
    if raw.min() == raw.max():
        return 0.5, ["The confidence carries no signal: it is the same for every answer."]
    pairs = int(right.sum()) * int((~right).sum())
    ties = np.unique(raw, return_counts=True)[1].astype(float)
    error = np.sqrt((len(raw) + 1 - np.sum(ties**3 - ties) / (len(raw) * (len(raw) - 1))) / (12 * pairs))
    if auroc < 0.5 - CLEAR * error:
        return auroc, [
            f"The confidence points the wrong way: wrong answers have more of it (AUROC {auroc:.2f}), so the "
            "calibrator ignores it, and a cap on refusals would answer the worst questions. Check that it is not a "
            "measure of doubt, and that right and wrong are not swapped."
        ]
    if auroc < max(0.5 + CLEAR * error, 0.52):
        return auroc, [f"The confidence carries no signal that these labels can show (AUROC {auroc:.2f})."]
    return auroc, []
