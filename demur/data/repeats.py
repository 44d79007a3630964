"""Questions that recur. Their rows weigh as often as they occur, but stand or fall together."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

FREQUENT_SHARE = 1 / 300  # of all rows
FREQUENT_TIMES = 3  # the copies of the average question
MEAN_COPIES = 3  # of a weighted row, at most: finer weights would only lengthen the splits


def are_frequent(copies: ArrayLike) -> np.ndarray:
    """Which questions recur so often that a sample is unfair both with them and without them."""
    counts = np.asarray(copies)
    frequent: np.ndarray = (counts > FREQUENT_TIMES * counts.mean()) & (counts >= FREQUENT_SHARE * counts.sum())
    return frequent


def independent_rows(questions: Iterable[Hashable]) -> float:
    """Kish's effective sample size, given each row's question."""
    return _kish(np.array(list(Counter(questions).values())))


def _kish(copies: np.ndarray) -> float:
    return float(copies.sum() ** 2 / max(copies @ copies, 1))


@dataclass(frozen=True)
class Repeats:
    """For each row, the number of its question and whether that is a frequent one. It is indexed as the rows are."""

    question: np.ndarray
    frequent: np.ndarray

    @classmethod
    def of(cls, questions: ArrayLike) -> "Repeats":
        _, numbers, copies = np.unique(np.asarray(questions), return_inverse=True, return_counts=True)
        return cls(numbers, are_frequent(copies)[numbers])

    @classmethod
    def none(cls, rows: int) -> "Repeats":
        return cls(np.arange(rows), np.zeros(rows, dtype=bool))

    def __getitem__(self, rows: slice | np.ndarray) -> "Repeats":
        return Repeats(self.question[rows], self.frequent[rows])

    @property
    def independent(self) -> float:
        return _kish(np.bincount(self.question))

    @property
    def worth(self) -> float:
        """What share of a label's evidence one row is, on average, leaving the frequent questions aside."""
        ordinary = self[~self.frequent]
        return ordinary.independent / len(ordinary.question) if len(ordinary.question) else 1.0

    def independent_so_far(self) -> np.ndarray:
        """`independent` for the first 0, 1, 2, … rows."""
        order = np.argsort(self.question, kind="stable")
        earlier = np.empty(len(order))  # copies before each row: one more takes a square from k² to (k + 1)²
        earlier[order] = np.arange(len(order)) - np.searchsorted(self.question[order], self.question[order])
        return np.concatenate([[0], np.arange(1, len(order) + 1) ** 2 / np.cumsum(2 * earlier + 1)])


def copies(weights: Sequence[float]) -> np.ndarray:
    """Whole numbers in proportion to the weights. What rounding takes from a row goes to one of like weight."""
    given = np.array(weights, dtype=float)
    scale = min(1 / given[given > 0].min(), MEAN_COPIES / given.mean())
    # A split's labels take turns, so in its own order the rounding could always favour the same one.
    order = np.lexsort((np.random.default_rng(0).random(len(given)), given))
    counts = np.zeros(len(given), dtype=int)
    counts[order] = np.diff(np.floor(np.cumsum(scale * given[order]) + 0.5), prepend=0)
    return counts
