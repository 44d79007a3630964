"""The file that a person labels in: the id, the text and `truth` first, and the bookkeeping after them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from demur.data.columns import Layout
from demur.errors import InputError
from demur.files import replacing
from demur.monitoring.labelled import read_labelled, truth_column
from demur.question import Task
from demur.spreadsheet import Form, as_csv, write_workbook

Cells = Mapping[str, Any]


def check_out(path: Path, inputs: Sequence[Path], layout: Layout, tasks: Sequence[Task]) -> None:
    if path.is_dir() or path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"--out {path} must name a .csv or .xlsx file.")
    if not path.exists():
        return
    if any(one.exists() and path.samefile(one) for one in inputs):
        raise InputError(f"--out {path} would overwrite an input. Name another file.")
    try:
        labels = [one for task in tasks for one in read_labelled(path, layout, task)]
        is_spare = not any(one.is_outcome or one.cells["truth"] for one in labels)
    except InputError:
        is_spare = False
    if not is_spare:
        raise InputError(f"--out {path} already holds labels or other work, which would be lost. Name another file.")


def header_of(rows: Sequence[Cells], shown: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    """`shown` names the id and the text."""
    return list(dict.fromkeys([*shown, *map(truth_column, tasks), *(name for row in rows for name in row)]))


def as_cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def write_sheet(path: Path, rows: Sequence[Cells], shown: Sequence[str], tasks: Sequence[Task]) -> None:
    """A workbook hides the other columns, demur's guess among them, since that would sway the label."""
    header = header_of(rows, shown, tasks)
    table: list[Sequence[object]] = [header, *([as_cell(row.get(name)) for name in header] for row in rows)]
    choices = {truth_column(task): list(task.labels) for task in tasks}
    try:
        with replacing(path) as scratch:
            if path.suffix.lower() == ".xlsx":
                write_workbook(scratch, table, Form(_widths(table, [*shown, *choices], choices), choices, len(rows)))
            else:  # without the mark of utf-8-sig, Excel misreads anything but ASCII
                scratch.write_text(as_csv(table), encoding="utf-8-sig", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"Cannot write --out {path}: {error.strerror}.") from None


def _widths(
    table: Sequence[Sequence[Any]], shown: Sequence[str], choices: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    columns = {cells[0]: [*cells, *choices.get(cells[0], ())] for cells in zip(*table, strict=True)}
    return {name: min(max(12, *(len(str(cell or "")) + 2 for cell in columns[name])), 80) for name in shown}
