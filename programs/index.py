"""A memory's numbers: labelled rows as vectors, and the kernel ridge weights that score each label from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.programs.scores import ByRow, joined

SPREAD = 1.5  # of the kernel exp(SPREAD × (cosine − 1))
SHARPNESS = 12  # of the softmax over the labels' scores
NEAREST = 4
BLOCK = 512  # texts at a time


@dataclass(frozen=True)
class Matches(ByRow):
    """How some texts match the labelled rows."""

    scores: np.ndarray  # by label
    closest: np.ndarray  # by label: the cosine of its nearest row
    nearest: np.ndarray  # the places of the nearest rows
    cosines: np.ndarray  # and theirs

    @property
    def shares(self) -> np.ndarray:
        """By label: a raw probability."""
        weights = np.exp(SHARPNESS * (self.scores - self.scores.max(axis=1, keepdims=True)).astype(float))
        shares: np.ndarray = weights / weights.sum(axis=1, keepdims=True)
        return shares

    @property
    def signals(self) -> list[dict[str, float]]:
        """Each rises with the chance that the best-scored label is right."""
        rows, top = np.arange(len(self.scores)), self.scores.argmax(axis=1)
        gaps, others = SHARPNESS * (self.scores - self.scores[rows, top, None]).astype(float), self.closest.copy()
        gaps[rows, top], others[rows, top] = -np.inf, -1
        columns = {
            "probability": -np.logaddexp.reduce(gaps, axis=1),  # as log-odds
            "margin": -gaps.max(axis=1),
            "similarity": self.closest[rows, top],
            "distance from other labels": 1 - others.max(axis=1),
        }
        return [dict(zip(columns, row, strict=True)) for row in np.column_stack(list(columns.values())).tolist()]


@dataclass(frozen=True, eq=False)
class Index:
    """Rows are in the order of their labels. Each label's first row is its own name and description."""

    ids: Sequence[str]
    texts: Sequence[str]
    answers: np.ndarray  # each row's label, by its place
    vectors: np.ndarray  # as `centred` makes them
    centre: np.ndarray
    weights: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.answers, prepend=-1))

    def match(self, embedded: np.ndarray) -> Matches:
        blocks = []
        for start in range(0, len(embedded), BLOCK):
            cosines = centred(embedded[start : start + BLOCK], self.centre) @ self.vectors.T
            blocks.append(self.matches(kernel(cosines) @ self.weights, cosines))
        matches: Matches = joined(blocks)
        return matches

    def matches(self, scores: np.ndarray, cosines: np.ndarray) -> Matches:
        """This uses up `cosines`."""
        closest, rows = np.maximum.reduceat(cosines, self.starts, axis=1), np.arange(len(cosines))
        cosines[:, self.starts] = -np.inf  # a label's name is no labelled row
        nearest, found = np.zeros((len(rows), NEAREST), dtype=int), np.zeros((len(rows), NEAREST))
        for rank in range(NEAREST):
            nearest[:, rank] = places = cosines.argmax(axis=1)
            found[:, rank], cosines[rows, places] = cosines[rows, places], -np.inf
        return Matches(scores, closest, nearest, found)

    def __deepcopy__(self, memo: dict[int, object]) -> "Index":
        return self


def centred(embedded: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Unit vectors, less what all of the user's rows have in common."""
    moved = embedded - centre
    unit: np.ndarray = moved / np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), 1e-6)
    return unit


def kernel(cosines: np.ndarray) -> np.ndarray:
    values: np.ndarray = cosines - 1
    values *= SPREAD
    np.exp(values, out=values)
    return values
