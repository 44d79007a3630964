"""Unlabelled questions to decide, streamed from a file of any length."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from demur.data.columns import InformedLayout, Layout
from demur.data.rows import listed, read_row
from demur.data.sample import sampled, warn_of_unread_text, without_ids
from demur.data.sources import read_source
from demur.data.tables import as_text
from demur.errors import InputError
from demur.question import Task
from demur.risk import Risk
from demur.stakes import parse_risk


@dataclass(frozen=True)
class Request:
    id: str | None
    question: Any  # text, or a module's inputs
    choices: list[str]
    risk: Risk
    columns: dict[str, Any] = field(default_factory=dict)  # the row as it came, less its id
    read_from: str = ""  # the column or columns of the question, in words
    own_id: str | None = None  # `id`, unless that is only the row's number


def read_requests(source: Any, layout: Layout, task: Task, risk: Risk | None) -> Iterator[Request]:
    """A row's own `risk` wins over the given one. A source that has splits gives its evaluation split.

    A row with no text has the question "".
    """
    layout = InformedLayout.for_task(layout, task)
    records, evaluation = read_source(source, layout, max_bytes=None)
    sample, records = sampled(evaluation or records)
    layout = without_ids(layout, sample)
    if not task.question_columns:
        warn_of_unread_text(layout, sample)
    blank = []
    for number, record in enumerate(records, 1):
        row = read_row(record, number, layout)
        own = record.cells[row.columns.risk] if row.columns.risk else None
        try:
            stakes = parse_risk(own if as_text(own) else risk)
            choices = task.options_for(row.question, None if task.free_text else row.choices) if row.question else []
        except InputError as error:
            raise InputError(f"{row.place}: {error}") from None
        columns = {name: cell for name, cell in record.cells.items() if name != row.columns.id or name.lower() != "id"}
        own_id = as_text(record.cells[row.columns.id]) if row.columns.id else None
        yield Request(row.id, row.question, choices, stakes, columns, row.columns.questions_in_words, own_id)
        blank += [row] * (not row.question)
    if blank:
        warnings.warn(f"The rows with no text go to a person, as failures {listed(blank)}.", stacklevel=2)
