"""The only fold loop: each row is judged by what was fitted without it and without its copies."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from demur.programs.scores import joined, taken

FOLDS = 5

Fitted = TypeVar("Fitted")
Judged = TypeVar("Judged")


def group_numbers(names: Sequence[Hashable]) -> np.ndarray:
    """Rows of one name share a number. Names are numbered as they first come."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return np.array([numbers[name] for name in names], dtype=int)


@dataclass(frozen=True)
class CrossFit(Generic[Fitted]):
    rows: Any
    folds: list[tuple[np.ndarray, Fitted]]  # which rows each holds out, and what was fitted on the others

    def held_out(self, judge: Callable[[Fitted, Any], Judged], among: np.ndarray | bool = True) -> Judged:
        """What `judge` makes of each fold's rows by that fold's fit, in the order of the rows."""
        folds = [(out & among, fitted) for out, fitted in self.folds if (out & among).any()]
        judged = joined([judge(fitted, taken(self.rows, out)) for out, fitted in folds])
        places = np.concatenate([np.flatnonzero(out) for out, _ in folds])
        ordered: Judged = taken(judged, np.argsort(places, kind="stable"))
        return ordered


def cross_fit(rows: Any, groups: np.ndarray, fit: Callable[[Any], Fitted], folds: int = FOLDS) -> CrossFit[Fitted]:
    """`rows` is an array, a `ByRow` or a tuple of those. Rows of one group share a fold."""
    fold = (np.cumsum(np.bincount(groups) > 0) - 1)[groups] % folds
    masks = [fold == number for number in range(fold.max(initial=-1) + 1)]
    return CrossFit(rows, [(out, fit(taken(rows, ~out))) for out in masks])
