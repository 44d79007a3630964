"""Rows that `demur label` drew with unequal chances.

Repeats weigh as they occur and add no evidence, which is just what a weight does. So a row is repeated by its weight.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from demur.data.dataset import Dataset
from demur.data.repeats import copies
from demur.data.split import Split, in_traffic_order, shuffled_groups, sort_by_agreement
from demur.question import Question


def only_drawn(dataset: Dataset) -> Dataset:
    def drawn(rows: Sequence[Question]) -> list[Question]:
        return [row for row in rows if dataset.weights.get(row, 1)]

    return replace(dataset, questions=drawn(dataset.questions), held_out=dataset.held_out and drawn(dataset.held_out))


def with_undrawn(rows: Split, dataset: Dataset) -> Split:
    """Rows that are no random sample can still teach a memory."""
    if not (undrawn := [row for row in dataset.questions if not dataset.weights.get(row, 1)]):
        return rows
    use = "The memory learns them, and they are" if rows.known else "They are"
    if others := sum(row not in dataset.picked or not rows.known for row in undrawn):
        warnings.warn(f"{others:,} rows have no chance, so are no random sample. {use} in no figure.", stacklevel=2)
    if not rows.known:
        return rows
    digest = dataset.task.digest
    taken = set(map(digest, (*rows.known, *rows.disputed, *rows.test, *rows.certify)))
    unlearnt = (*rows.test * (not rows.learns_test), *rows.certify * (not rows.learns_certify))
    taken |= {row.group for row in unlearnt if row.group}
    groups = shuffled_groups([row for row in undrawn if taken.isdisjoint((digest(row), row.group))], dataset.task, 0)
    return replace(rows, known=[*rows.known, *sort_by_agreement(in_traffic_order(groups), dataset.task, 0)[0]])


def in_proportion(rows: Split, weights: Mapping[Question, float]) -> Split:
    """The splits that fit or measure, as fair samples of the traffic."""

    def repeated(part: list[Question]) -> list[Question]:
        if weights.keys().isdisjoint(part):
            return part
        counts = copies([weights.get(row, 1) for row in part]).tolist()
        return in_traffic_order([[row] * count for row, count in zip(part, counts, strict=True)])

    return replace(rows, validation=repeated(rows.validation), test=repeated(rows.test), certify=repeated(rows.certify))
