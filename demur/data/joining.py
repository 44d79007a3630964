"""--labelled: join the labels of other files to a table's rows, by id."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from demur.cells import as_text, id_key, simplified
from demur.data.columns import Layout, NamedColumns
from demur.data.rows import read_row
from demur.data.tables import Record, read_file
from demur.data.truth import cell_named, truth_in
from demur.errors import InputError
from demur.question import fold
from demur.spreadsheet import as_written

File = str | os.PathLike[str]
CARRIED = ("chance", "drawn", "new_label")


class Given(NamedTuple):
    place: str
    id: str
    truth: Any
    cells: dict[str, Any]


def as_paths(files: File | Sequence[File] | None) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(dict.fromkeys(map(Path, files or ())))


def label_columns(layout: Layout) -> NamedColumns:
    """A file from `label` has `truth` and `id`. A help desk's export has the names that were given or compiled from."""
    truths = ("truth", *filter(None, [layout.answer]), *layout.usual_answers)
    ids = (*filter(None, [layout.id_column]), *layout.usual_ids)
    wanted = (("--answer-column", truths), ("--id-column", ids))
    return NamedColumns(wanted=wanted, encoding=layout.encoding, sheet=layout.sheet)


def read_given(files: Sequence[Path], layout: Layout) -> dict[str, Given]:
    """By the key of each row's id. A row that nobody has filled in is there too."""
    wanted, given = label_columns(layout), dict[str, Given]()
    for place, written in (record for path in files for record in read_file(path, wanted)):
        cells = {name: as_written(cell) for name, cell in written.items()}
        truth, name = (cells[column] for column in wanted.find(tuple(cells), place))
        one = Given(place, as_text(name), truth, cells)
        earlier = given.setdefault(id_key(one.id), one)
        if len({simplified(truth_in(label.truth)) for label in (earlier, one)} - {""}) > 1:
            raise InputError(f"{place} and {earlier.place} label the row {one.id!r} in two ways. Correct one.")
        if not truth_in(earlier.truth):
            given[id_key(one.id)] = one
    return given


def with_given(records: Iterable[Record], files: Sequence[Path], layout: Layout, name: str) -> Iterator[Record]:
    """The records as a file from `label` would have them. The table's own labels fill any gaps."""
    given, found = read_given(files, layout), dict[str, str]()
    own_layout = replace(layout, answer_column=None)
    for number, record in enumerate(records, 1):
        has_column = simplified(layout.answer or "") in map(simplified, record.cells)
        row = read_row(record, number, layout if has_column else own_layout)
        keys = (id_key(one) for one in (as_text(record.cells.get("request_id")), row.id) if one)
        label = next((given[key] for key in keys if key in given), None)
        if label and found.setdefault(id_key(label.id), fold(row.question)) != fold(row.question):
            raise InputError(
                f"{row.place}: Two rows have the id {label.id!r}. Name a column of unique ids: --id-column."
            )
        if label and not _has_the_text(label, record, row.columns.questions):
            raise InputError(
                f"{label.place}: The row {label.id!r} has another text in {row.place}. If the rows have no ids, "
                f"{name} must keep the order that it had."
            )
        replaced = {"truth", *map(simplified, (*CARRIED, row.columns.answer or ""))}
        cells = {column: cell for column, cell in record.cells.items() if simplified(column) not in replaced}
        carried = {column: cell_named(label.cells if label else {}, simplified(column)) for column in CARRIED}
        truth = label.truth if label and as_text(label.truth) else row.answer
        yield Record(label.place if label else record.place, cells | carried | {"truth": truth})
    filled = [label for label in given.values() if truth_in(label.truth)]
    lost = [label for label in filled if id_key(label.id) not in found]
    if lost and len(lost) == len(filled):
        raise InputError(f"{lost[0].place}: No row of {name} has the id {lost[0].id!r}, or that of any other label.")
    if lost:
        warnings.warn(f"Left out {len(lost):,} labels whose ids are not in {name}, from {lost[0].place}.", stacklevel=2)


def _has_the_text(label: Given, record: Record, columns: Sequence[str]) -> bool:
    """Only `label` and `review` copy it as it was. A spreadsheet may cut a long one short."""
    if not cell_named(label.cells, "drawn"):
        return True
    pairs = ((label.cells[name], as_written(record.cells[name])) for name in columns if name in label.cells)
    return all(simplified(as_text(ours))[:40] == simplified(as_text(theirs))[:40] for ours, theirs in pairs)
