"""Sort a table's records into those that have an answer and those that have none."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from demur.cells import as_text, simplified
from demur.data.columns import Layout, is_sample, own_answers
from demur.data.fairness import Decided, why_unfair
from demur.data.rows import Row, listed, read_row
from demur.data.tables import Record
from demur.data.truth import (
    IS_A_HESITATION,
    IS_A_LONE_WORD,
    PICKED,
    cell_named,
    chance_in,
    left_out,
    lone_words,
    right_answers,
    truth_in,
)
from demur.errors import InputError
from demur.spreadsheet import as_written

MAX_ROWS = 2_000_000
MOST_WITH_CELLS = 5000  # rows whose other columns are looked at


@dataclass
class Sorted:
    labelled: list[Row] = field(default_factory=list)
    unlabelled: list[Row] = field(default_factory=list)
    unfair: str | None = None  # why these, which are demur's own decisions, are no fair sample


def sort_rows(records: Iterable[Record], name: str, layout: Layout, labels: Sequence[str], if_blank: str) -> Sorted:
    """With `if_blank`, an empty cell is that answer. With `labels`, there need be no answers at all."""
    rows, decided, textless, hesitations = Sorted(), list[Decided](), list[Row](), list[str]()
    for number, record in enumerate(records, 1):
        if number > MAX_ROWS:
            raise InputError(f"{name} has more than the limit of {MAX_ROWS:,} rows. A sample of it is enough.")
        own = own_answers(tuple(record.cells))
        if is_ours := bool(own) or is_sample(tuple(record.cells)):
            record = Record(record.place, {name: as_written(cell) for name, cell in record.cells.items()})
        row = read_row(record, number, layout)
        row = replace(row, cells=record.cells) if len(rows.labelled) < MOST_WITH_CELLS else row
        if row.columns.answer is None and (own or not labels):
            raise InputError(f"{row.place}: {_no_answer_column(tuple(record.cells), layout)}")
        if not row.question:
            textless.append(row)
            continue
        if is_truth := is_ours and simplified(row.columns.answer or "") == "truth":
            row = _as_drawn(row, record, own)
            if not truth_in(row.answer, [*labels, *row.choices, row.guess or ""]):
                hesitations += filter(None, [as_text(row.answer)])
                row = replace(row, answer=None)
            decided += [Decided(row.place, record.cells, row.guess or "", row.choices)] * bool(own)
        if as_text(row.answer):
            rows.labelled.append(row)
        elif if_blank and not is_truth:
            rows.labelled.append(replace(row, answer=if_blank))
        elif row.choices and row.answer is not None and not is_truth:
            raise InputError(f"{row.place}: The answer is empty.")
        else:
            rows.unlabelled.append(replace(row, cells=None))
    if textless:
        warnings.warn(f"Left out the rows of {name} with no text {listed(textless)}.", stacklevel=3)
    if hesitations:
        warnings.warn(left_out(hesitations, IS_A_HESITATION), stacklevel=3)
    if not rows.labelled or any(row.guess is None for row in rows.labelled):
        return rows
    truths = right_answers([(row.place, row.answer, row.guess or "") for row in rows.labelled], labels)
    rows.labelled = [replace(row, answer=truth) for row, truth in zip(rows.labelled, truths, strict=True)]
    rows.unfair = why_unfair(decided, {row.place: row.answer for row in rows.labelled}) if decided else None
    return rows


def without_lone_words(rows: Sequence[Row], labels: Sequence[str]) -> list[Row]:
    """Among what people typed beside demur's rows."""
    typed = [as_text(row.answer) for row in rows if row.guess is not None]
    if lone := lone_words(typed, labels, [as_text(row.answer) for row in rows if row.is_new_label]):
        warnings.warn(f"{left_out(lone, IS_A_LONE_WORD)} To learn one, list it in --labels.", stacklevel=3)
    return [row for row in rows if row.guess is None or as_text(row.answer) not in lone]


def _as_drawn(row: Row, record: Record, own: Sequence[str]) -> Row:
    return replace(
        row,
        guess=as_text(record.cells[own[-1]]) if own else "",
        chance=chance_in(record.cells, row.place),
        is_picked=cell_named(record.cells, "drawn").casefold() == PICKED,
        is_new_label=bool(cell_named(record.cells, "newlabel")),
    )


def _no_answer_column(names: tuple[str, ...], layout: Layout) -> str:
    own = own_answers(names)
    if not own or (layout.answer and simplified(layout.answer) not in map(simplified, own)):
        return (
            f"No answer column among: {', '.join(names)}. Use --answer-column. If the rows have no labels yet, start "
            "with `demur review FILE --labels TEAMS`."
        )
    return (
        f"These are demur's own decisions, and {layout.answer or own[0]!r} holds what it said, right or wrong. "
        "Put the right answers in a column called truth, or name your own column with --answer-column."
    )
