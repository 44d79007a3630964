"""A file of rows that have no labels yet, and the labels that people have given some of them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from demur.cells import as_text, id_key
from demur.data.columns import InformedLayout, Layout, own_answers
from demur.data.joining import Given
from demur.data.labels import Labels, read_labels
from demur.data.rows import listed, read_row
from demur.data.sample import sampled, warn_of_unread_text, without_ids
from demur.data.sources import name_of, read_source
from demur.data.truth import as_label, cell_named, lone_words, truth_in
from demur.errors import InputError
from demur.question import MAX_MEMORY_LABELS, Task


class RawRow(NamedTuple):
    id: str
    text: str
    cells: Mapping[str, Any]  # those that make up the text
    label: str = ""  # where the file has one already


class Labelled(NamedTuple):
    row: RawRow
    label: str  # empty for a row that was passed over
    is_random: bool


@dataclass(frozen=True)
class Raw:
    name: str
    task: Task
    rows: Mapping[str, RawRow]  # by the key of the id

    def labelled(self, given: Iterable[Given]) -> list[Labelled]:
        """The file's own labels, and those of `given`. A label that is new keeps its spelling."""
        filled = [one for one in given if as_text(one.truth)]
        known = [one for one in filled if id_key(one.id) in self.rows]
        if filled and not known:
            raise InputError(
                f"{filled[0].place}: No row of {self.name} has the id {filled[0].id!r}, or any other there."
            )
        labels = list(self.task.labels)
        truths = [truth_in(one.truth, labels) for one in known]
        lone = lone_words(truths, labels, [as_text(one.truth) for one in known if cell_named(one.cells, "newlabel")])
        found = {key: Labelled(row, row.label, False) for key, row in self.rows.items() if row.label}
        for one, truth in zip(known, truths, strict=True):
            label = "" if truth in lone else truth and (as_label(truth, labels) or truth)
            labels += [label] * bool(label and label not in labels)
            found[id_key(one.id)] = Labelled(self.rows[id_key(one.id)], label, bool(cell_named(one.cells, "chance")))
        return list(found.values())

    def task_with(self, labelled: Sequence[Labelled]) -> Task:
        new = sorted({one.label for one in labelled} - {"", *self.task.labels})
        return replace(self.task, labels={**self.task.labels, **dict.fromkeys(new, "")})


def read_raw(source: Any, labels: Labels, layout: Layout | None, known: Task | None = None) -> Raw:
    """`known` is the task of a program that was compiled from such rows."""
    informed, name = InformedLayout.for_task(layout, known), name_of(source)
    described = {**(known.labels if known else {}), **read_labels(labels, informed)}
    sample, records = sampled(read_source(source, informed)[0])
    if not sample:
        raise InputError(f"{name} holds no rows.")
    if own_answers(tuple(sample[0].cells)):
        raise InputError(f"{name} holds demur's own decisions. Give --program: the program that made them.")
    if not 2 <= len(described) <= MAX_MEMORY_LABELS:
        raise InputError(
            f"Give --labels, a file that lists 2 to {MAX_MEMORY_LABELS:,} labels; or for a log, --program."
        )
    informed = without_ids(informed, sample)
    warn_of_unread_text(informed, sample)
    rows, textless = dict[str, RawRow](), []
    label_of = cache(lambda cell: as_label(cell, list(described)) or "")
    for number, record in enumerate(records, 1):
        row = read_row(record, number, informed)
        if not row.question:
            textless.append(row)
            continue
        cells = {column: record.cells[column] for column in row.columns.questions}
        raw = RawRow(row.id, row.question, cells, label_of(as_text(row.answer)))
        if rows.setdefault(id_key(row.id), raw).text != raw.text:
            raise InputError(f"{row.place}: Two rows have the id {row.id!r}. Name a column of unique ids: --id-column.")
    if textless:
        warnings.warn(f"Left out the rows of {name} with no text {listed(textless)}.", stacklevel=2)
    columns = tuple(dict(row.columns.parts)) or (row.columns.question,)
    return Raw(name, Task(labels=described, question_columns=columns), rows)
