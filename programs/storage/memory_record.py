"""A memory's part of program.json. Its arrays are little-endian floats in Base64."""

from dataclasses import asdict
from itertools import chain
from typing import Any, Literal

import numpy as np
from pydantic import Field

from demur.models.embedder import FIRST, Recipe
from demur.programs.index import Index, as_table
from demur.programs.mix import COLUMN, MOST_NEIGHBOURS, NEIGHBOURS, OPENING, WHOLE, Comparer, Mix, decoded, encoded
from demur.programs.skills.answer import Answer
from demur.programs.skills.recall import Recall
from demur.programs.skills.shortlist import ShortlistAnswer
from demur.programs.storage.records import Record, restore_step
from demur.question import Task


class SavedShortlist(Record):
    kind: Literal["shortlist"]
    instructions: str
    logprobs: bool

    def build(self, task: Task) -> ShortlistAnswer:
        answer = Answer(task, logprobs=self.logprobs)
        restore_step(answer.step, self.instructions)
        return ShortlistAnswer(answer)


class SavedRecall(Record):
    kind: Literal["recall"]
    embedder: str
    ids: list[str]
    texts: list[str]
    answers: list[int]
    centre: list[float]
    vectors: str
    weights: str
    mix: Mix = Mix(is_literal=True)
    recipe: Recipe = FIRST
    tested: tuple[str, ...] = ()
    sets: list[list[int]] | None = None  # each answer's labels, where rows have several
    ages: list[int] = Field(default_factory=list)  # of its rows, after a refit
    reserved: list[tuple[str, str, str]] = Field(default_factory=list)

    def index(self, task: Task) -> Index:
        """Raises `ValueError` unless the parts fit together."""
        rows, answers = len(self.texts), np.array(self.answers)
        labels = self.mix.heads[-1].stop or len(task.vocabulary)
        spans = {head.output: len(range(labels)[head.span]) for head in self.mix.heads}
        if spans.get(task.output) != len(task.vocabulary) or not all(0 <= n < labels for n in chain(*self.sets or ())):
            raise ValueError("a memory needs a score for each label")
        known = set(range(labels)) <= set(self.answers) <= set(range(len(self.sets or range(labels))))
        is_in_order = known and self.answers == sorted(self.answers)
        if not is_in_order or not len(self.ids) == len(answers) == rows:
            raise ValueError("a memory needs an id and a label for each row, and a row for each label")
        views, parts = {WHOLE, OPENING, NEIGHBOURS, *(COLUMN + name for name in self.mix.columns)}, self.mix.parts
        if not any(part.view == WHOLE and part.weight > 0 for part in parts) or {one.view for one in parts} - views:
            raise ValueError("a memory's mix needs the whole text, and can read only its own columns")
        embedded = self.mix.embedded_views
        fewest = (MOST_NEIGHBOURS + 1) * len(self.centre) // max(len(embedded), 1)
        if NEIGHBOURS in embedded and (embedded[0] != WHOLE or len(decoded(self.mix.pool, "<f2")) < fewest):
            raise ValueError("a memory that goes by neighbours needs their vectors")
        if len(self.ages) not in (0, rows) or {label for *_, label in self.reserved} - set(task.labels):
            raise ValueError("a memory needs an age for each row, and one of its labels for each that it keeps back")
        vectors = decoded(self.vectors, "<f2").reshape(rows, len(self.centre))
        weights = decoded(self.weights, "<f4").reshape(rows, labels)
        centre, sets = np.array(self.centre, np.float32), as_table(self.sets, labels) if self.sets else None
        return Index(self.ids, answers, centre, weights, Comparer(self.mix, self.texts, vectors), sets, self.ages)

    def build(self, task: Task) -> Recall:
        memory = Recall(task, self.index(task), self.embedder, self.recipe)
        memory.tested, memory.reserved = frozenset(self.tested), self.reserved
        return memory


def describe_recall(memory: Recall) -> dict[str, Any]:
    index = memory.index
    return {
        "kind": "recall",
        "embedder": memory.embedder_name,
        "ids": list(index.ids),
        "texts": list(index.texts),
        "answers": index.answers.tolist(),
        "centre": index.centre.tolist(),
        "vectors": encoded(index.vectors, "<f2"),
        "weights": encoded(index.weights, "<f4"),
        "mix": asdict(index.mix),
        "recipe": asdict(memory.recipe),
        "tested": sorted(memory.tested),
        "ages": list(index.ages) if any(index.ages) else [],
        "reserved": memory.reserved,
        **({} if index.sets is None else {"sets": [np.flatnonzero(one).tolist() for one in index.sets]}),
    }


def describe_shortlist(skill: ShortlistAnswer) -> dict[str, Any]:
    step = skill.answer.step
    return {"kind": "shortlist", "instructions": step.signature.instructions, "logprobs": "logprobs" in step.config}
