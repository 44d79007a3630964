"""Which rows to label next. Most are picked for what they teach, and a share is drawn at random for the figures."""

import hashlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from demur.data.truth import PICKED
from demur.labelling.raw import Labelled, Raw, RawRow
from demur.models.embedder import NO_EMBEDDER, Embedder, EmbedderLike, connect_embedder, named
from demur.models.hosted_embedder import share_addresses
from demur.optimize.memory.examples import examples_of, plain_mix, pool_of, remembering, shuffled
from demur.optimize.memory.learn import recall_of
from demur.optimize.memory.mixing import MixSearch, first_mix
from demur.optimize.memory.ridge import Fitted
from demur.programs.skills.recall import Recall
from demur.question import Question, Task, fold

RANDOM = 0.25  # of the labels; and of the rows, which are set aside for that and never picked
AT_RANDOM = "at random"
MOST_ROWS = 7000  # that picks are made among
FEWEST_TO_CHOOSE = 150  # labels, by which to choose the mix
DOUBTFUL, LATER_DOUBTFUL, LATER = 0.5, 0.2, 200  # the share of the rows to pick among, before and after so many labels
MOST_CLUSTERED, GUESS_WEIGHT = 1500, 0.3


class Pick(NamedTuple):
    row: RawRow
    is_random: bool

    def as_row(self) -> dict[str, Any]:
        """For the file of labels."""
        drawn = {"chance": RANDOM, "drawn": AT_RANDOM} if self.is_random else {"chance": "", "drawn": PICKED}
        return {"id": self.row.id, **self.row.cells, "truth": "", **drawn}


class Picker:
    """Picks would take the hard rows out of a later draw. So each row's lane is fixed by its id, whatever the seed."""

    def __init__(self, raw: Raw, embedder: Embedder, seed: int = 0) -> None:
        self.raw, self.embedder, self.embed, self.seed = raw, embedder, remembering(embedder), seed
        self.guessed: Mapping[str, str] = {}  # a model's labels, by text. They steer the picks, and are no truth.
        in_lane = {row.id: _draw("lane", row.id) < RANDOM for row in raw.rows.values()}
        self.lane = sorted((row for row in raw.rows.values() if in_lane[row.id]), key=lambda row: _draw(seed, row.id))
        others = {row.text: row for row in raw.rows.values() if not in_lane[row.id]}
        self.others = [others[text] for text in shuffled(others)]

    @cached_property
    def pool(self) -> str:
        return pool_of((row.text for row in self.raw.rows.values()), self.embed)

    def memory(self, labelled: Sequence[Labelled]) -> Recall:
        task, embeds = self.raw.task_with(labelled), self.embedder.name != NO_EMBEDDER
        rows, plain = as_questions(labelled, task), plain_mix(task, self.pool)
        mix = first_mix(plain, embeds=embeds)
        if len(rows) >= FEWEST_TO_CHOOSE:
            mix = MixSearch(examples_of(rows, task), plain, self.embed if embeds else None).best().mix
        known = {row.question for row in rows}
        rows += [Question(text, (), label, age=1) for text, label in self.guessed.items() if text not in known]
        index = Fitted(examples_of(rows, task), replace(mix, decay=GUESS_WEIGHT), self.embed).index
        return recall_of(task, index, self.embedder)

    def batch(
        self, count: int, labelled: Sequence[Labelled], memory: Recall, taken: Sequence[RawRow] = ()
    ) -> list[Pick]:
        """The random rows are spread among the others, so that a person can stop anywhere."""
        gone = {row.id: row for row in (*taken, *(one.row for one in labelled))}
        texts = {fold(row.text) for row in gone.values()}
        lane = self.undrawn(gone.values())
        others = [row for row in self.others[: MOST_ROWS + len(gone)] if fold(row.text) not in texts]
        done = [one.is_random for one in labelled if not one.row.label]
        wanted = np.clip(round(RANDOM * (len(done) + count)) - sum(done), count // 8, count // 2)
        drawn = lane[: max(int(wanted), count - len(others))]
        picked = self._most_telling(others, count - len(drawn), memory, len(labelled))
        placed = [
            ((rank + 0.5) / len(rows), Pick(row, rows is drawn))
            for rows in (picked, drawn)
            for rank, row in enumerate(rows)
        ]
        return [pick for _, pick in sorted(placed, key=lambda one: one[0])]

    def undrawn(self, gone: Iterable[RawRow]) -> list[RawRow]:
        """The random rows that are left, in the order of their draw."""
        ids = {row.id for row in gone}
        return [row for row in self.lane if row.id not in ids]

    def typical(self, count: int, memory: Recall) -> list[RawRow]:
        """Rows from all over the file, for a model to guess at."""
        return self._most_telling(self.others[:MOST_ROWS], count, memory, 0)

    def _most_telling(self, rows: Sequence[RawRow], count: int, memory: Recall, labels: int) -> list[RawRow]:
        """The doubtful rows in clusters, and the most typical of each: the doubtful alone would be alike, or odd."""
        if count < 1 or len(rows) <= count:
            return list(rows[: max(count, 0)])
        texts, rng = [row.text for row in rows], np.random.default_rng([self.seed, labels])
        scores = memory.index.match(texts, self.embed).scores
        margins = np.diff(np.partition(scores, -2, axis=1)[:, -2:]).ravel()
        share = 1 if not labels else DOUBTFUL if labels < LATER else LATER_DOUBTFUL
        doubtful = np.argsort(margins, kind="stable")[: max(round(share * len(rows)), 2 * count)]
        doubtful = rng.permutation(doubtful)[: max(MOST_CLUSTERED, 4 * count)]
        points = memory.index.mix.embed([texts[at] for at in doubtful], self.embed)
        points = points if points.size else scores[doubtful]
        with warnings.catch_warnings(action="ignore"):  # of rows that are all alike
            distances = KMeans(count, n_init=1, max_iter=20, random_state=self.seed).fit_transform(points)
        nearest = dict.fromkeys([*distances.argmin(axis=0).tolist(), *range(len(doubtful))])
        return [rows[doubtful[at]] for at in list(nearest)[:count]]


def as_questions(labelled: Sequence[Labelled], task: Task) -> list[Question]:
    """One of each text."""
    choices, distinct = tuple(task.labels), {fold(one.row.text): one for one in labelled if one.label}
    return [Question(one.row.text, choices, one.label, one.row.id) for one in distinct.values()]


def _draw(seed: object, name: str) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode(errors="replace")).digest()[:6]) / 256**6


def picker_for(
    raw: Raw, embedder: EmbedderLike, api_base: str | None, seed: int = 0, *, has_model: bool
) -> tuple[Picker, str | None]:
    """Also the address that is left for a model, once a hosted embedder has had it."""
    access, rest = share_addresses(named(embedder), api_base, has_models=has_model)
    connected = connect_embedder(embedder, access=access)
    return Picker(raw, connected, seed), api_base if rest else None
