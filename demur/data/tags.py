"""Several labels to a row: in a list, or joined in one cell."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from demur.cells import as_text
from demur.data.answers import fixed_labels, label_key
from demur.data.rows import Row, as_one_label, label_cell
from demur.data.truth import as_label
from demur.question import NOT_PRESENT, Question, Task, as_set

JOINERS = "|;,+/"
FEWEST_JOINED = 3  # labels that look so, for a warning


def labels_in(cell: Any, separator: str) -> list[Any]:
    cell = label_cell(cell)
    if not isinstance(cell, list):
        cell = cell.split(separator) if separator and isinstance(cell, str) else [cell]
    return [label for label in cell if as_text(label) not in ("", "[]", NOT_PRESENT)]


def has_several(rows: Sequence[Row], separator: str) -> bool:
    return any(len(labels_in(row.answer, separator)) > 1 for row in rows)


def tags_of(rows: Sequence[Row], described: dict[str, str], separator: str) -> dict[str, str]:
    return fixed_labels([one for row in rows for one in _each(row, separator)], described)


def with_tags(rows: Sequence[Row], task: Task) -> list[Question]:
    by_spelling = {label_key(name): name for name in task.tags}
    sets = (as_set(by_spelling[label_key(as_text(one.answer))] for one in _each(row, task.separator)) for row in rows)
    return [Question(row.question, (), its, row.id, is_exact=True) for row, its in zip(rows, sets, strict=True)]


def as_answer(cell: Any, task: Task) -> str:
    """A set of labels as a person or a log has written it. One that the task lacks stays as it is."""
    labels = map(as_text, labels_in(cell, task.separator or JOINERS[0]))
    return as_set(as_label(label, list(task.tags)) or label for label in labels)


def _each(row: Row, separator: str) -> list[Row]:
    return [as_one_label(replace(row, answer=label)) for label in labels_in(row.answer, separator)]


def warn_if_joined(labels: Collection[str]) -> None:
    """Labels look joined where their parts turn up in other labels too."""
    for joiner in JOINERS:
        parts = {label: {part.strip() for part in label.split(joiner)} for label in labels}
        counts = Counter(part for its in parts.values() for part in its)
        joined = [label for label, its in parts.items() if len(its) > 1 and min(map(counts.__getitem__, its)) > 1]
        if len(joined) >= FEWEST_JOINED:
            warnings.warn(
                f"{len(joined):,} labels look like several joined, as {min(joined)!r} does, and each is taken for one. "
                f"To learn their parts, add --label-separator '{joiner}'.",
                stacklevel=2,
            )
            return
