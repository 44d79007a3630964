"""A memory's numbers: labelled rows, and the kernel ridge weights that score each label from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur.programs.mix import SHARPNESS, Comparer, Embed, Head, Mix
from demur.programs.scores import FAMILIARITY, ByRow, joined

NEAREST = 4
BLOCK = 512  # texts at a time


@dataclass(frozen=True)
class Matches(ByRow):
    """How some texts match the labelled rows."""

    scores: np.ndarray  # by label
    closest: np.ndarray  # by label: the cosine of its nearest row
    nearest: np.ndarray  # the places of the nearest rows
    cosines: np.ndarray  # and theirs
    sharpness: float = SHARPNESS

    def of(self, head: Head) -> "Matches":
        return replace(
            self, scores=self.scores[:, head.span], closest=self.closest[:, head.span], sharpness=head.sharpness
        )

    @property
    def shares(self) -> np.ndarray:
        """By label: a raw probability."""
        weights = np.exp(self.sharpness * (self.scores - self.scores.max(axis=1, keepdims=True)).astype(float))
        shares: np.ndarray = weights / weights.sum(axis=1, keepdims=True)
        return shares

    @property
    def signals(self) -> list[dict[str, float]]:
        """Each rises with the chance that the best-scored label is right."""
        rows, top = np.arange(len(self.scores)), self.scores.argmax(axis=1)
        gaps, others = self.sharpness * (self.scores - self.scores[rows, top, None]).astype(float), self.closest.copy()
        gaps[rows, top], others[rows, top] = -np.inf, -1
        columns = {
            "probability": -np.logaddexp.reduce(gaps, axis=1),  # as log-odds
            "margin": -gaps.max(axis=1),
            FAMILIARITY: self.closest[rows, top],
            "distance from other labels": 1 - others.max(axis=1),
        }
        return by_row(columns)


def by_row(columns: dict[str, np.ndarray]) -> list[dict[str, float]]:
    return [dict(zip(columns, row, strict=True)) for row in np.column_stack(list(columns.values())).tolist()]


def as_table(sets: Sequence[Sequence[int]], labels: int) -> np.ndarray:
    """[set, label]"""
    table = np.zeros((len(sets), labels), bool)
    for row, places in zip(table, sets, strict=True):
        row[list(places)] = True
    return table


@dataclass(frozen=True, eq=False)
class Index:
    """Rows are in the order of their answers. Each label's first row is its own name and description."""

    ids: Sequence[str]
    answers: np.ndarray  # each row's label, by its place; or its place in `sets`
    centre: np.ndarray  # of their vectors
    weights: np.ndarray
    comparer: Comparer
    sets: np.ndarray | None = None  # [answer, label], where rows have several. The first are each label alone.
    ages: Sequence[int] = ()  # of its rows, if any has outlived a refit

    @property
    def mix(self) -> Mix:
        return self.comparer.mix

    @property
    def texts(self) -> Sequence[str]:
        return self.comparer.texts

    @property
    def vectors(self) -> np.ndarray:
        return self.comparer.vectors

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.answers, prepend=-1))

    @property
    def names(self) -> np.ndarray:
        """The places of the rows that are labels' names."""
        return self.starts[: self.weights.shape[1]]

    def labels_of(self, row: int, head: Head) -> list[int]:
        """By their places among that head's."""
        answer = self.answers[row]
        return [answer] if self.sets is None else np.flatnonzero(self.sets[answer, head.span]).tolist()

    def match(self, texts: Sequence[str], embed: Embed) -> Matches:
        vectors, blocks = self.mix.centred(self.mix.embed(texts, embed), self.centre), []
        for block in (slice(start, start + BLOCK) for start in range(0, len(texts), BLOCK)):
            cosines = self.comparer.of_texts(texts[block], vectors[block])
            blocks.append(self.matches(self.mix.kernel(cosines) @ self.weights, self.mix.similarity(cosines)))
        matches: Matches = joined(blocks)
        return matches

    def matches(self, scores: np.ndarray, cosines: np.ndarray) -> Matches:
        """This uses up `cosines`."""
        closest, rows = np.maximum.reduceat(cosines, self.starts, axis=1), np.arange(len(cosines))
        if self.sets is not None:
            labels, answers = np.nonzero(self.sets[self.answers[self.starts]].T)
            closest = np.maximum.reduceat(closest[:, answers], np.flatnonzero(np.diff(labels, prepend=-1)), axis=1)
        cosines[:, self.names] = -np.inf  # a label's name is no labelled row
        nearest, found = np.zeros((len(rows), NEAREST), dtype=int), np.zeros((len(rows), NEAREST))
        for rank in range(NEAREST):
            nearest[:, rank] = places = cosines.argmax(axis=1)
            found[:, rank], cosines[rows, places] = cosines[rows, places], -np.inf
        return Matches(scores, np.maximum(closest, -1), nearest, found)

    def __deepcopy__(self, memo: dict[int, object]) -> "Index":
        return self
