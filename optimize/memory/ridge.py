"""Kernel ridge regression from embedded rows to their labels, and what it makes of each row when that is held out.

The constants were chosen on training rows alone: docs/peers.md says how.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from demur.programs.index import BLOCK, Index, Matches, centred, kernel
from demur.programs.scores import joined

RIDGE = 0.2
MOST_ROWS = 12_000  # in the kernel, whose cost grows with their cube. Further rows are merged into their neighbours.
MOST_HELD_OUT = 5000


@dataclass(frozen=True)
class Embedded:
    """Distinct rows: first each label's name, in order, and then the labelled rows, in random order."""

    ids: Sequence[str]
    texts: Sequence[str]
    answers: np.ndarray
    vectors: np.ndarray
    labels: int

    @property
    def rows(self) -> int:
        return len(self.texts) - self.labels

    def only(self, rows: range) -> "Embedded":
        kept = [*range(self.labels), *(self.labels + row for row in rows)]
        ids, texts = ([column[at] for at in kept] for column in (self.ids, self.texts))
        return Embedded(ids, texts, self.answers[kept], self.vectors[kept], self.labels)


def fit_index(data: Embedded) -> tuple[Index, Matches, Index]:
    """The index of all rows; matches of the first rows, each made without that row; and the index that they cite."""
    index, places, factor = _solved(data)
    if data.rows > MOST_ROWS:
        others = _solved(data.only(range(MOST_HELD_OUT, data.rows)))[0]
        return index, others.match(data.vectors[data.labels :][:MOST_HELD_OUT]), others
    # Leaving one row out has a closed form: its residual is its weight over its entry on the inverse's diagonal.
    inverse = lapack.strtri(factor, lower=1, overwrite_c=1)[0]
    diagonal = np.array([column[at:] @ column[at:] for at, column in enumerate(inverse.T)])
    held_out, blocks = np.argsort(places)[data.labels :][:MOST_HELD_OUT], []
    for rows in (held_out[start : start + BLOCK] for start in range(0, len(held_out), BLOCK)):
        scores, cosines = -index.weights[rows] / diagonal[rows, None], index.vectors[rows] @ index.vectors.T
        scores[range(len(rows)), index.answers[rows]] += 1
        cosines[range(len(rows)), rows] = -np.inf
        blocks.append(index.matches(scores, cosines))
    return index, joined(blocks), index


def _solved(data: Embedded) -> tuple[Index, np.ndarray, np.ndarray]:
    """The index, the place in `data` of each of its rows, and the Cholesky factor of its system."""
    centre = data.vectors.mean(axis=0)
    places, vectors, counts = _merged(data, centred(data.vectors, centre))
    vectors = vectors.astype(np.float16).astype(np.float32)  # as they are stored, so that what ships was measured
    system = kernel(vectors @ vectors.T)
    system[np.diag_indices_from(system)] += RIDGE / counts
    factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
    answers = data.answers[places]
    targets = (answers[:, None] == np.arange(data.labels)).astype(np.float32)
    weights = np.ascontiguousarray(cho_solve(factor, targets, check_finite=False))
    ids, texts = ([column[at] for at in places] for column in (data.ids, data.texts))
    return Index(ids, texts, answers, vectors, centre, weights), places, factor[0]


def _merged(data: Embedded, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the rows that are kept, by label; the mean vector of the rows that each stands for; their count."""
    by_label = np.argsort(data.answers, kind="stable")
    if data.rows <= MOST_ROWS:
        return by_label, vectors[by_label], np.ones(len(by_label))
    groups = np.split(by_label, np.cumsum(np.bincount(data.answers))[:-1])
    sizes = np.array([len(group) - 1 for group in groups])
    quota = max(
        n for n in range(1, MOST_ROWS) if n == 1 or np.minimum(sizes, n).sum() <= MOST_ROWS
    )  # rare labels keep all
    sums, counts = vectors.copy(), np.ones(len(vectors))
    for kept, others in ((group[1 : 1 + quota], group[1 + quota :]) for group in groups):
        for rows in (others[start : start + BLOCK] for start in range(0, len(others), BLOCK)):
            homes = kept[(vectors[rows] @ vectors[kept].T).argmax(axis=1)]
            np.add.at(sums, homes, vectors[rows])
            np.add.at(counts, homes, 1)
    places = np.concatenate([group[: 1 + quota] for group in groups])
    return places, centred(sums[places], np.zeros_like(sums[0])), counts[places]
