"""A memory's numbers: labelled rows as vectors, and the kernel ridge weights that score each label from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.programs.calibrator import Calibrator
from demur.programs.skills.confidence import Combiner

SPREAD = 1.5  # of the kernel exp(SPREAD × (cosine − 1))
SHARPNESS = 12  # of the softmax over the labels' scores
NEAREST = 4
BLOCK = 512  # texts at a time


class Readings(NamedTuple):
    """A row for each text."""

    scores: np.ndarray  # by label
    closest: np.ndarray  # by label: the cosine of its nearest row
    nearest: np.ndarray  # the places of the nearest rows
    cosines: np.ndarray  # and theirs

    @classmethod
    def joined(cls, blocks: Sequence["Readings"]) -> "Readings":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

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

    def read(self, embedded: np.ndarray) -> Readings:
        blocks = []
        for start in range(0, len(embedded), BLOCK):
            cosines = centred(embedded[start : start + BLOCK], self.centre) @ self.vectors.T
            blocks.append(self.readings(kernel(cosines) @ self.weights, cosines))
        return Readings.joined(blocks)

    def readings(self, scores: np.ndarray, cosines: np.ndarray) -> Readings:
        """This uses up `cosines`."""
        closest, rows = np.maximum.reduceat(cosines, self.starts, axis=1), np.arange(len(cosines))
        cosines[:, self.starts] = -np.inf  # a label's name is no labelled row
        nearest, found = np.zeros((len(rows), NEAREST), dtype=int), np.zeros((len(rows), NEAREST))
        for rank in range(NEAREST):
            nearest[:, rank] = places = cosines.argmax(axis=1)
            found[:, rank], cosines[rows, places] = cosines[rows, places], -np.inf
        return Readings(scores, closest, nearest, found)

    def __deepcopy__(self, memo: dict[int, object]) -> "Index":
        return self


@dataclass(frozen=True)
class LabelCalibrator:
    """From readings to a probability for every label."""

    combiner: Combiner
    curve: Calibrator
    power: float  # how sharply the scores rank the other labels, where the best-scored one is wrong

    def __call__(self, readings: Readings) -> np.ndarray:
        rows, top = np.arange(len(readings.scores)), readings.scores.argmax(axis=1)
        # The combiner alone is too sure at the top, where labels are noisy; the curve alone too timid with few rows.
        right = np.array([(raw + self.curve.probability(raw)) / 2 for raw in map(self.combiner, readings.signals)])
        scores = self.power * SHARPNESS * readings.scores.astype(float)
        scores[rows, top] = -np.inf
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities: np.ndarray = shares * ((1 - right) / shares.sum(axis=1))[:, None]
        probabilities[rows, top] = right
        return probabilities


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
