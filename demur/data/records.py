"""Rows with several outputs. They are split as whole records, and each field is then a labelled row of its own."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from demur.cells import simplified
from demur.data.dataset import Dataset
from demur.data.example_row import ExampleRow
from demur.errors import InputError
from demur.programs.inputs import as_inputs
from demur.question import NOT_PRESENT, Question, Task, is_absent
from demur.stakes import of_field

OWN_DECISIONS = "These are demur's own decisions, and several outputs are learnt only from a plain table."

Row = TypeVar("Row", bound=Question)


def record_task(tasks: Sequence[Task]) -> Task:
    if odd := [task.output for task in tasks if ";" in task.output or task.output.strip() in ("", "*")]:
        raise InputError(f"{odd[0]!r} cannot name a field, since --risk could not refer to it. Rename it.")
    first, fields = tasks[0], {task.output: task for task in tasks}
    return Task(first.instructions, free_text=True, question_columns=first.question_columns, fields=fields)


def as_record(row: Row, fields: Mapping[str, Question]) -> Row:
    """Its own answer is only for telling whether two copies agree."""
    answer = json.dumps({name: one.answer for name, one in fields.items()}, ensure_ascii=False)
    return replace(row, choices=(), answer=answer, also_accepted=(), fields=fields)


def rows_of(records: Iterable[Question], output: str) -> list[Question]:
    """That field of each record in which it is labelled."""
    return [record.fields[output] for record in records if record.fields and output in record.fields]


def of_output(dataset: Dataset, output: str) -> Dataset:
    questions, held_out = rows_of(dataset.questions, output), dataset.held_out and rows_of(dataset.held_out, output)
    return replace(dataset, task=dataset.task.fields[output], questions=questions, held_out=held_out)


def with_placed_fields(dataset: Dataset) -> Dataset:
    """Each field takes on its record's group, time and payoffs."""

    def placed(record: Question) -> Question:
        shared = {"group": record.group, "time": record.time}
        fields = {name: _asking_for(name, row, record, shared) for name, row in (record.fields or {}).items()}
        return replace(record, fields=fields)

    questions, held_out = (
        [placed(row) for row in part if row.fields] for part in (dataset.questions, dataset.held_out or ())
    )
    return replace(dataset, questions=questions, held_out=held_out or None)


def _asking_for(output: str, row: Question, record: Question, shared: Mapping[str, object]) -> Question:
    if not isinstance(row, ExampleRow):
        row = ExampleRow(row.question, row.choices, row.answer, row.id, row.also_accepted, is_exact=row.is_exact)
    own = {"output": output, "inputs": as_inputs(record.asked, output), "risk": of_field(record.risk, output)}
    return replace(row, **own, **shared, verdicts={})  # type: ignore[arg-type]


def file_records(read: Callable[[str], Dataset], outputs: Sequence[str], described: Mapping[str, str]) -> Dataset:
    """`read` gives the dataset of one column. `described` may give the meaning of any field's labels."""
    with warnings.catch_warnings(record=True, action="always") as raised:
        datasets = {name: read(name) for name in outputs}
    for warning in {str(one.message): one for one in raised or ()}.values():  # most are the same for each column
        warnings.warn(warning.message, stacklevel=2)
    first = datasets[outputs[0]]
    if first.weights or first.unfair or len({len(one.questions) for one in datasets.values()}) > 1:
        raise InputError(f"{first.name}: {OWN_DECISIONS}")
    for name, one in datasets.items():
        if one.task.labels and (blank := sum(row.answer == NOT_PRESENT for row in one.questions)):
            warnings.warn(
                f"{blank:,} rows have no {name!r}, which is learnt as the answer {NOT_PRESENT}.", stacklevel=2
            )

    def records(parts: Sequence[Sequence[Question]]) -> list[Question]:
        rows = zip(*parts, strict=True)
        return [as_record(row[0], dict(zip(outputs, map(_with_absence, row), strict=True))) for row in rows]

    def with_meanings(labels: Mapping[str, str]) -> dict[str, str]:
        return {label: described.get(label, "") for label in labels}

    each = list(datasets.values())
    tasks = [
        replace(one.task, labels=with_meanings(one.task.labels), tags=with_meanings(one.task.tags)) for one in each
    ]
    answers = set(map(simplified, outputs))
    return replace(
        first,
        task=record_task(tasks),
        questions=records([one.questions for one in each]),
        held_out=records([one.held_out or () for one in each]) or None,
        read_from=", ".join([first.read_from, *map(repr, outputs[1:])]),
        unused={name: cells for name, cells in first.unused.items() if simplified(name) not in answers},
    )


def _with_absence(row: Question) -> Question:
    return replace(row, answer=NOT_PRESENT) if not row.choices and is_absent(str(row.answer)) else row
