"""95% intervals for a mean payoff that allow for costly errors not yet seen.

Thirty right answers say little about an error that costs eight, and a bootstrap cannot resample what it never saw.
This is the score interval of a multinomial whose outcomes include the worst and best possible values, observed or
not. With two outcomes it is Wilson's interval.
"""

import math
from collections.abc import Sequence

import numpy as np

Z_SQUARED = 1.959964**2
MOST_ROWS = 10**7
Interval = tuple[float, float]
Values = Sequence[float] | np.ndarray


def mean_interval(values: Values, worst: float, best: float, independent: float | None = None) -> Interval:
    """`independent` is how many independent values these amount to, where some are of the same question."""
    return _interval(*_tally(values), worst, best, independent or len(values))


def paired_interval(
    first: Sequence[float], second: Sequence[float], worst: float, best: float, independent: float | None = None
) -> Interval:
    """For the mean of `first` minus `second`, scored on the same questions."""
    return mean_interval([a - b for a, b in zip(first, second, strict=True)], worst - best, best - worst, independent)


def rows_to_settle(
    values: Values, worst: float, best: float, rival: float = 0, independent: float | None = None
) -> int | None:
    """About how many more values like these would move the interval clear of `rival`. None if no number would."""
    seen, counts = _tally(values)
    rows, worth = float(len(values)), (independent or len(values)) / len(values)
    while (rows := rows * 1.05) < MOST_ROWS:
        low, high = _interval(seen, counts, worst, best, rows * worth)
        if low > rival + 1e-12 or high < rival - 1e-12:
            return int(float(f"{math.ceil(rows - len(values)):.2g}"))
    return None


def _tally(values: Values) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(np.asarray(values, dtype=float), return_counts=True)


def _interval(seen: np.ndarray, counts: np.ndarray, worst: float, best: float, n: float) -> Interval:
    worst, best = seen.min(initial=worst), seen.max(initial=best)
    return _lower_bound(seen, counts, worst, n), -_lower_bound(-seen, counts, -best, n) + 0.0


def _lower_bound(seen: np.ndarray, counts: np.ndarray, worst: float, n: float) -> float:
    mean = float(seen @ counts / counts.sum())

    def is_rejected(candidate: float) -> bool:
        # Under a candidate mean, the likeliest shares are count / (n · (1 + λ · (value − candidate))) for the λ that
        # makes them average to it, and Pearson's statistic is n · λ · (mean − candidate). So ask whether that λ
        # exceeds the one at which the statistic reaches its limit.
        limit = Z_SQUARED / (n * (mean - candidate))
        gaps = seen - candidate
        return bool(np.sum(counts * gaps / np.maximum(1 + limit * gaps, 1e-300)) > 0)

    # Nothing above this is rejected, since unseen outcomes of the worst kind could account for it.
    low, high = worst, (n * mean + Z_SQUARED * worst) / (n + Z_SQUARED)
    while high - low > 1e-9 * max(abs(mean), abs(worst)):
        middle = (low + high) / 2
        low, high = (middle, high) if is_rejected(middle) else (low, middle)
    return min(high, mean)
