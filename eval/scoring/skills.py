"""How good the answers and the confidences are, whatever was decided."""

from collections.abc import Sequence

import numpy as np

from demur.eval.scoring.runner import Result
from demur.reports import Skills

BINS = 10


def skill_metrics(results: Sequence[Result]) -> Skills:
    """Accuracy counts every guess, refused or not. A measure with nothing to measure is None."""
    guesses = [result.guess_is_right for result in results if result.guess_is_right is not None]
    confidence, right = confidences(results)
    rated = len(right) > 0
    return {
        "accuracy": float(np.mean(guesses)) if guesses else None,
        "ece": sum(n * abs(stated - real) for stated, real, n in reliability(results)) / len(right) if rated else None,
        "brier": float(np.mean((confidence - right) ** 2)) if rated else None,
        "auroc": auroc(confidence, right),
    }


def confidences(results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    """Each confidence, and whether its guess was right."""
    rated = [result for result in results if result.confidence is not None]
    return np.array([r.confidence for r in rated], dtype=float), np.array([r.guess_is_right for r in rated], dtype=bool)


def reliability(results: Sequence[Result]) -> list[tuple[float, float, int]]:
    """Mean confidence, accuracy and count in each occupied tenth of the scale."""
    confidence, right = confidences(results)
    bins = np.minimum((confidence * BINS + 1e-9).astype(int), BINS - 1)
    members = [bins == index for index in np.unique(bins)]
    return [(float(confidence[m].mean()), float(right[m].mean()), int(m.sum())) for m in members]


def auroc(confidence: np.ndarray, right: np.ndarray) -> float | None:
    """The chance that a right answer is more confident than a wrong one. None unless there are both."""
    hits, misses = np.sort(confidence[right]), np.sort(confidence[~right])
    pairs = len(hits) * len(misses)
    return (
        float(sum(np.searchsorted(misses, hits, side).sum() for side in ("left", "right")) / 2 / pairs)
        if pairs
        else None
    )
