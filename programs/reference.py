"""What questions looked like when a program or policy was fitted. `demur check` compares a log with it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

BINS = 40
BEYOND = 1e-6  # how far past every value that was seen the outer bins begin


@dataclass(frozen=True)
class Spread:
    """A histogram whose bins hold about equal shares. `rows` is how many independent rows it amounts to."""

    edges: tuple[float, ...]
    shares: tuple[float, ...]  # one more than the edges
    rows: float

    def __post_init__(self) -> None:
        if len(self.shares) != len(self.edges) + 1 or list(self.edges) != sorted(self.edges) or self.rows <= 0:
            raise ValueError("a histogram needs rows, rising edges, and a share for each bin")

    @classmethod
    def of(cls, values: np.ndarray, worth: float = 1) -> Self | None:
        """NaN is no value. Where questions recur, each row is `worth` only that share of an independent one."""
        seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if not (rows := int(counts.sum())):
            return None
        marks = np.searchsorted(np.cumsum(counts), np.arange(1, BINS) * rows / BINS)
        # A value that fills a bin gets it to itself. Edges lie between values, so rounding moves no tie across one.
        cuts = np.union1d(marks, marks[1:][marks[1:] == marks[:-1]] - 1)
        cuts = cuts[(cuts >= 0) & (cuts < len(seen) - 1)]
        edges = (seen[0] - BEYOND, *(seen[cuts] + seen[cuts + 1]) / 2, seen[-1] + BEYOND)
        shares = np.bincount(np.searchsorted(edges, seen), counts, len(edges) + 1) / rows
        return cls(tuple(map(float, edges)), tuple(shares.tolist()), rows * worth)


@dataclass(frozen=True)
class Reference:
    """It holds no text but the task's labels."""

    confidence: Spread | None  # calibrated
    similarity: Spread | None = None  # to a memory's nearest row
    labels: dict[str, float] = field(default_factory=dict)  # each one's share of the best guesses
    failed: float = 0.0
