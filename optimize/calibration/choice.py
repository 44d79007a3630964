"""The only rule for who wins: among prompts, sets of demonstrations, calibrators, stages and their orders."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

NOISE = 2.0  # standard errors: many comparisons are made, and some are won by luck
LESSER_NOISE = 1.0  # for a stand-in that has few large values; twice that forgoes a quarter of a cascade's gain


class Merit(NamedTuple):
    """One candidate's held-out figures, row by row."""

    net: np.ndarray  # what it earned after costs
    stand_in: np.ndarray  # a steadier measure of that, since one error moves it a long way
    price: float  # more, for one that makes more calls or has more to it
    tiebreak: tuple[float, ...] = ()


def choose(merits: Sequence[Merit], worth: float = 1, margin: float = NOISE) -> int:
    """The winner's index.

    Whatever earns clearly less than the best is out. Among the rest the stand-in decides, but a dearer candidate must
    lead a cheaper one by `margin` standard errors. Where questions recur, each row is `worth` that share of a label.
    """
    best = max(merits, key=lambda merit: float(np.mean(merit.net)))
    level = [index for index, merit in enumerate(merits) if not beats(best.net, merit.net, worth)]

    def rank(index: int) -> tuple[float, ...]:
        return round(float(np.mean(merits[index].stand_in)), 9), *merits[index].tiebreak, -index

    prices = sorted({merits[index].price for index in level})
    winner, *dearer = (max((index for index in level if merits[index].price == price), key=rank) for price in prices)
    for index in dearer:
        if beats(merits[index].stand_in, merits[winner].stand_in, worth, margin):
            winner = index
    return winner


def beats(first: ArrayLike, second: ArrayLike, worth: float = 1, margin: float = NOISE) -> bool:
    """Whether the first is higher by more than noise."""
    lead, error = paired_lead(first, second, worth)
    return lead > margin * error + 1e-9


def paired_lead(first: ArrayLike, second: ArrayLike, worth: float = 1) -> tuple[float, float]:
    """The mean difference and its standard error, on the first rows, which both have seen."""
    ours, theirs = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    gaps = ours[: len(theirs)] - theirs[: len(ours)]
    if len(gaps) < 2:
        return 0.0, math.inf
    return float(gaps.mean()), float(gaps.std(ddof=1) / math.sqrt(worth * len(gaps)))
