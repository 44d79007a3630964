"""Labelled questions, checked whole before any model is called."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from demur.data import answers
from demur.data.columns import Layout, simplified
from demur.data.rows import Row, read_row
from demur.data.sources import name_of, read_source
from demur.data.tables import Record, as_text, read_file
from demur.errors import InputError
from demur.question import Question, Task

MAX_ROWS = 2_000_000

Labels = Mapping[str, str] | Sequence[str] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Dataset:
    name: str
    task: Task
    questions: list[Question]
    held_out: list[Question] | None = None  # an evaluation split that came with the data
    read_from: str = ""  # the columns used, in words
    test_name: str | None = None

    @property
    def fingerprint(self) -> str:
        """Of the content, so the same in any file format."""
        digest = hashlib.sha256(json.dumps(list(self.task.labels)).encode())
        for part in (self.questions, self.held_out or ()):
            for row in part:
                options = () if self.task.labels else row.choices
                digest.update(json.dumps([row.question, options, row.answer, row.also_accepted]).encode())
            digest.update(b"\n")
        return digest.hexdigest()[:16]


def load_dataset(
    data: Any = None,
    test_data: Any = None,
    *,
    layout: Layout | None = None,
    labels: Labels = None,
    free_text: bool = False,
    instructions: str = "",
    seed: int = 0,
) -> Dataset:
    """Read `data`, which is the bundled starter set if None. `test_data` replaces any evaluation split it has."""
    layout = layout or Layout()
    records, evaluation = read_source(data, layout, seed)
    if test_data is not None:
        whole, its_evaluation = read_source(test_data, layout, seed)
        evaluation = its_evaluation or whole
    parts = [_rows(records, name_of(data), layout)]
    if evaluation:
        parts.append(_rows(evaluation, name_of(data if test_data is None else test_data), layout))

    task = Task(instructions.strip(), free_text=free_text)
    has_options = any(row.choices for row in chain(*parts))
    if labels and isinstance(labels, Mapping) and all(row.choices == tuple(labels) for row in chain(*parts)):
        parts, has_options = [_options_as_answers(rows, layout) for rows in parts], False  # the labels, spelt out
    if labels and (free_text or has_options):
        raise InputError("--labels is for rows that have no choices, and cannot be used with --free-text.")
    if free_text and has_options:
        parts = [[replace(row, answer=[row.answer]) for row in _options_as_answers(rows, layout)] for rows in parts]
    if free_text:
        questions = [answers.in_free_text(rows) for rows in parts]
    elif has_options:
        stated = "letter" if name_of(data) == "starter" and test_data is None else layout.answer_format
        questions = [answers.with_options(rows, stated) for rows in parts]
    else:
        task = replace(task, labels=answers.fixed_labels(list(chain(*parts)), read_labels(labels, layout)))
        questions = [answers.with_labels(rows, task.labels) for rows in parts]
    test_name = None if test_data is None else name_of(test_data)
    columns = parts[0][0].columns
    read_from = f"questions from {columns.question!r}, answers from {columns.answer!r}"
    return Dataset(name_of(data), task, questions[0], questions[1] if evaluation else None, read_from, test_name)


def _rows(records: Iterable[Record], name: str, layout: Layout) -> list[Row]:
    rows = []
    for number, record in enumerate(records, 1):
        if number > MAX_ROWS:
            raise InputError(f"{name} has more than the limit of {MAX_ROWS:,} rows. A sample of it is enough.")
        row = read_row(record, number, layout)
        if row.columns.answer is None:
            raise InputError(f"{row.place}: No answer column among: {', '.join(record.cells)}. Use --answer-column.")
        if not as_text(row.answer):
            raise InputError(f"{row.place}: The answer is empty.")
        rows.append(row)
    if not rows:
        raise InputError(f"{name} holds no questions.")
    return rows


def _options_as_answers(rows: list[Row], layout: Layout) -> list[Row]:
    """Multiple-choice rows asked without their options: the right option's text is the answer."""
    questions = answers.with_options(rows, layout.answer_format)
    return [replace(row, answer=question.answer) for row, question in zip(rows, questions, strict=True)]


def read_labels(labels: Labels, layout: Layout) -> dict[str, str]:
    """A mapping, a list of names, or a file with the columns `label` and `description`."""
    if not isinstance(labels, str | os.PathLike):
        return dict(labels) if isinstance(labels, Mapping) else dict.fromkeys(labels or (), "")
    described: dict[str, str] = {}
    for place, cells in read_file(Path(labels), Layout(question_column="label", encoding=layout.encoding)):
        named = {simplified(column): as_text(cell) for column, cell in cells.items()}
        if "label" not in named:  # a JSON object from label to description
            described |= {name.strip(): as_text(meaning) for name, meaning in cells.items()}
        elif named["label"]:
            described[named["label"]] = named.get("description", "")
        else:
            raise InputError(f"{place}: The label is empty.")
    if not described:
        raise InputError(f"--labels {labels} holds no labels.")
    return described
