"""95% intervals for a mean payoff that allow for costly errors not yet seen.

Thirty right answers say little about an error that costs eight, and a bootstrap cannot resample what it never saw.
This is the score interval of a multinomial whose outcomes include the worst and best possible values, observed or
not. With two outcomes it is Wilson's interval.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

Z_SQUARED = 1.959964**2
Interval = tuple[float, float]


def mean_interval(values: Sequence[float], worst: float, best: float, independent: float | None = None) -> Interval:
    """`independent` is how many independent values these amount to, where some are of the same question."""
    n = independent or len(values)
    return _lower_bound(values, worst, n), -_lower_bound([-value for value in values], -best, n) + 0.0


def paired_interval(
    first: Sequence[float], second: Sequence[float], worst: float, best: float, independent: float | None = None
) -> Interval:
    """For the mean of `first` minus `second`, scored on the same questions."""
    return mean_interval([a - b for a, b in zip(first, second, strict=True)], worst - best, best - worst, independent)


def _lower_bound(values: Sequence[float], worst: float, n: float) -> float:
    tally = Counter(values)
    seen, counts = np.array(list(tally), dtype=float), np.array(list(tally.values()))
    mean = float(seen @ counts / len(values))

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
