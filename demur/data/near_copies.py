"""Find rows that are all but the same: a reply that quotes its ticket, or one message with another order number."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from demur.data.dataset import Dataset
from demur.data.repeats import are_frequent
from demur.programs.words import MOST_CHARACTERS, numbered, runs, words_of
from demur.question import FOUND, Question, Task, fold

SHINGLE = 5  # words
CONTAINED = 0.7  # the share of a row's uncommon shingles that its near copy has too
BLOCK = 2048  # rows at a time
_WITH_A_DIGIT = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")


def recurs_from(rows: int) -> int:
    """Text that more rows than this share is a template or a signature, and will come again in new traffic."""
    return int(min(np.clip(rows / 100, 20, 50), rows / 10))


def with_near_copies(dataset: Dataset) -> Dataset:
    """A queue's rows that have no group join their near copies. A given test split stays as it was given."""
    parts = dataset.questions, dataset.held_out or []
    if not dataset.task.has_vocabulary or all(row.group for part in parts for row in part):
        return dataset
    names = _names(Counter(fold(row.question) for part in parts for row in part), dataset.task)
    questions, held_out = _grouped(dataset.questions, names, FOUND), _grouped(parts[1], names, f"{FOUND}test ")
    learnt = {names.get(fold(row.question)) for row in questions} - {None}
    across = sum(names.get(fold(row.question)) in learnt for row in held_out)
    hints = list(dataset.hints)
    if across > len(held_out) / 10:
        hints.append(
            f"{across:,} of the {len(held_out):,} test rows have a near copy among the rows that are learnt. The "
            "figures hold only if new questions do too. Without --test-data, near copies stay on one side."
        )
    found = [row for row in questions if row.group and not row.thread]
    spellings = Counter(group for group, _ in {(row.group, fold(row.question)) for row in found})
    near = sum(spellings[row.group] > 1 for row in found)
    return replace(dataset, questions=questions, held_out=held_out or None, near_copies=near, hints=hints)


def _names(copies: Mapping[str, int], task: Task) -> dict[str, str]:
    """For each text that has near copies, a name that they share, whatever the order of the file."""
    texts = list(compress(copies, ~are_frequent(list(copies.values()))))
    numbers = near_copy_groups(texts)
    sizes = np.bincount(numbers)
    number_of = {text: number for text, number in zip(texts, numbers.tolist(), strict=True) if sizes[number] > 1}
    last = {number_of[text]: text for text in sorted(number_of)}
    return {text: task.digest(Question(last[number])) for text, number in number_of.items()}


def _grouped(rows: Sequence[Question], names: Mapping[str, str], opening: str) -> list[Question]:
    """A thread's first message often has no parent's id, and so joins the thread that quotes it."""
    its_names = [names.get(fold(row.question), "") for row in rows]
    threads = dict(sorted((name, row.group) for name, row in zip(its_names, rows, strict=True) if name and row.group))
    return [
        replace(row, group=threads.get(name, opening + name)) if name and not row.group else row
        for name, row in zip(its_names, rows, strict=True)
    ]


def near_copy_groups(texts: Sequence[str]) -> np.ndarray:
    """A number for each of these distinct texts, which near copies share."""
    shingles = [_shingles(text) for text in texts]
    _, columns, rows_with = np.unique(np.concatenate(shingles), return_inverse=True, return_counts=True)
    rows = np.repeat(np.arange(len(texts)), list(map(len, shingles)))
    is_uncommon = rows_with[columns] <= recurs_from(len(texts))
    uncommon = np.bincount(rows[is_uncommon], minlength=len(texts))
    kept = is_uncommon & (rows_with[columns] > 1)
    has = sparse.csr_array((np.ones(kept.sum(), np.int32), (rows[kept], columns[kept])), (len(texts), len(rows_with)))
    by_shingle, links = has.T.tocsr(), []
    for start in range(0, len(texts), BLOCK):
        shared = (has[start : start + BLOCK] @ by_shingle).tocoo()
        shared.data = shared.data >= CONTAINED * uncommon[start + shared.row]
        shared.eliminate_zeros()
        links.append(shared)
    groups: np.ndarray = connected_components(sparse.vstack(links), directed=False)[1]
    return groups


def _shingles(text: str) -> np.ndarray:
    """A quotation is usually at the end, so a long text gives both of its ends."""
    half = MOST_CHARACTERS // 4
    text = text if len(text) <= 2 * half else f"{text[:half]} {text[-half:]}"
    words = numbered(words_of(_WITH_A_DIGIT.sub("0", text)))
    shingles: np.ndarray = np.unique(runs(words, min(SHINGLE, len(words))))
    return shingles
