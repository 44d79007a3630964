"""Kernel ridge regression from labelled texts to their labels, and its scores for a row whose group is held out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

from demur.programs.index import BLOCK, Index, Matches
from demur.programs.mix import Comparer, Embed, Mix

MOST_ROWS = 12_000  # in the kernel, whose cost grows with their cube. Further rows are merged into their neighbours.
MOST_HELD_OUT = 5000
MOST_LEFT_OUT, LITTLE_LEFT_OUT = 0.45, 0.13  # the share of the rows that a further fit goes without: large, and small

HeldOut = Iterator[
    tuple[np.ndarray, Matches, Index]
]  # some places among those asked for, their matches, and the index that those cite


@dataclass(frozen=True)
class Examples:
    """Distinct rows: first each label's name, in order, and then the labelled rows, in random order."""

    ids: Sequence[str]
    texts: Sequence[str]
    answers: np.ndarray
    groups: np.ndarray  # rows that share a number are held out together
    labels: int
    ages: np.ndarray
    sets: np.ndarray | None = None  # as in `Index`; the commoner come first

    @property
    def rows(self) -> np.ndarray:
        """The places of the labelled rows."""
        return np.arange(self.labels, len(self.texts))

    def texts_at(self, places: np.ndarray) -> list[str]:
        return [self.texts[at] for at in places]

    def targets(self, places: np.ndarray) -> np.ndarray:
        """[row, label]"""
        answers = self.answers[places]
        has: np.ndarray = answers[:, None] == np.arange(self.labels) if self.sets is None else self.sets[answers]
        return has

    def only(self, rows: np.ndarray) -> "Examples":
        kept = np.concatenate([np.arange(self.labels), rows])
        ids = [self.ids[at] for at in kept]
        arrays = {name: getattr(self, name)[kept] for name in ("answers", "groups", "ages")}
        return replace(self, ids=ids, texts=self.texts_at(kept), **arrays)


class Solution:
    """The weights for a kernel, which it uses up."""

    def __init__(self, kernel: np.ndarray, targets: np.ndarray, ridge: np.ndarray | float) -> None:
        kernel[np.diag_indices_from(kernel)] += ridge
        self._factor = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        self._targets = targets.astype(np.float32)
        self.weights = np.ascontiguousarray(cho_solve((self._factor, True), self._targets, check_finite=False))

    @cached_property
    def _root(self) -> np.ndarray:
        """The system's inverse is this matrix's transpose times itself."""
        root: np.ndarray = lapack.strtri(self._factor, lower=1, overwrite_c=1)[0]
        return root

    def held_out(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Their scores, each without its group. A group's residuals are its weights over its block of the inverse."""
        residuals = self.weights / np.einsum("ij,ij->j", self._root, self._root)[:, None]
        numbers, sizes = np.unique(groups, return_counts=True)
        for number in np.intersect1d(numbers[sizes > 1], groups[rows]):
            members = np.flatnonzero(groups == number)
            columns = self._root[:, members]
            residuals[members] = np.linalg.solve(columns.T @ columns, self.weights[members])
        scores: np.ndarray = self._targets[rows] - residuals[rows]
        return scores


class Fitted:
    def __init__(self, data: Examples, mix: Mix, embed: Embed) -> None:
        self.data, self.mix, self.embed = data, mix, embed
        embedded = mix.embed(data.texts, embed)
        centre = embedded.mean(axis=0)
        self._places, vectors, counts = _merged(data, mix, mix.centred(embedded, centre))
        vectors = vectors.astype(np.float16).astype(np.float32)  # as they are stored, so that what ships was measured
        ids, answers = [data.ids[at] for at in self._places], data.answers[self._places]
        comparer = Comparer(mix, data.texts_at(self._places), vectors)
        kernel = np.empty((len(ids), len(ids)), np.float32)
        for block in (slice(start, start + BLOCK) for start in range(0, len(ids), BLOCK)):
            kernel[block] = mix.kernel(comparer.of_rows(block))
        # A merged row has the mean vector of many, and the words of only one.
        meaning = sum(part.weight for part in mix.parts if part.by == "meaning")
        ages = data.ages[self._places]
        solution = Solution(kernel, data.targets(self._places), mix.ridges(ages) / (1 + meaning * (counts - 1)))
        self.index = Index(ids, answers, centre, solution.weights, comparer, data.sets, ages.tolist())
        self.is_merged = len(ids) < len(data.texts)
        self._solution = None if self.is_merged else solution

    def held_out(self, rows: np.ndarray, groups: np.ndarray) -> HeldOut:
        """The matches of those rows, each made without its group."""
        if not self._solution:
            yield from self.apart(self.data.texts_at(rows), groups[rows], groups)
            return
        places, groups = np.argsort(self._places)[rows], groups[self._places]
        scores = self._solution.held_out(places, groups)
        for block in (slice(start, start + BLOCK) for start in range(0, len(rows), BLOCK)):
            similarity = self.mix.similarity(self.index.comparer.of_rows(places[block]))
            similarity[groups[places[block], None] == groups] = -np.inf
            yield np.arange(len(rows))[block], self.index.matches(scores[block], similarity), self.index

    def apart(self, texts: Sequence[str], their_groups: np.ndarray, groups: np.ndarray) -> HeldOut:
        """The matches of any texts, by place, each made without the rows of its group. That takes further fits."""
        rows, is_known = self.data.rows, np.isin(their_groups, groups)
        wanted, most = np.unique(their_groups[is_known]), MOST_LEFT_OUT if self.is_merged else LITTLE_LEFT_OUT
        fits = min(math.ceil(np.isin(groups, wanted).sum() / len(rows) / most), len(wanted))
        for left_out in (wanted[turn::fits] for turn in range(fits)):
            others = Fitted(self.data.only(rows[~np.isin(groups[rows], left_out)]), self.mix, self.embed).index
            places = np.flatnonzero(np.isin(their_groups, left_out))
            yield places, others.match([texts[at] for at in places.tolist()], self.embed), others
        if len(places := np.flatnonzero(~is_known)):
            yield places, self.index.match([texts[at] for at in places.tolist()], self.embed), self.index


def _merged(data: Examples, mix: Mix, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the rows that are kept, by label; the mean vector of the rows that each stands for; their count."""
    by_label = np.argsort(data.answers, kind="stable")
    if len(data.rows) <= MOST_ROWS:
        return by_label, vectors[by_label], np.ones(len(by_label))
    groups = np.split(by_label, np.cumsum(np.bincount(data.answers))[:-1])
    sizes = np.array([len(group[1:]) for group in groups])
    quota = max(n for n in range(1, MOST_ROWS) if n == 1 or np.minimum(sizes, n).sum() <= MOST_ROWS)  # of a label
    sums, counts = vectors.copy(), np.ones(len(vectors))
    for kept, others in ((group[1 : 1 + quota], group[1 + quota :]) for group in groups):
        for rows in (others[start : start + BLOCK] for start in range(0, len(others), BLOCK)):
            homes = kept[(vectors[rows] @ vectors[kept].T).argmax(axis=1)]
            np.add.at(sums, homes, vectors[rows])
            np.add.at(counts, homes, 1)
    places = np.concatenate([group[: 1 + quota] for group in groups])
    places = places[: MOST_ROWS + data.labels]  # with very many sets of labels, the rarest are left out
    return places, mix.centred(sums[places], np.zeros_like(sums[0])), counts[places]
