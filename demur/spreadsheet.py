"""CSV files and workbooks in which users' text stays text."""

import csv
import io
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

EXCEL_ROWS = 1_048_576
EXCEL_CHARACTERS = 32_767  # in a cell
CHOICES = "demur_labels"  # the hidden sheet that a drop-down reads

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(?:\.\d+)?")
# What XML cannot hold, which Excel spells as _x001B_; and the underscore of text that only looks like that.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def inert(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def as_written(cell: object) -> object:
    """The cell as it was before `inert`."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and inert(cell[1:]) == cell else cell


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()


class Form(NamedTuple):
    """A sheet that a person fills in."""

    widths: Mapping[str, int]  # of the columns that show
    choices: Mapping[str, Sequence[str]]  # for a drop-down, by column
    rows: int


def write_workbook(path: Path, rows: Iterable[Sequence[object]], form: Form | None = None) -> None:
    """The first row is the header. Rows that one sheet has no room for go on under it in another."""
    import openpyxl
    from openpyxl.writer.excel import ExcelWriter

    def cell(value: object) -> object:
        if value is None or (isinstance(value, int | float) and abs(value) < 1e15):  # Excel keeps 15 digits
            return value
        if isinstance(value, float) and math.isnan(value):
            return None
        text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
        if len(text) > EXCEL_CHARACTERS:
            warnings.warn(f"Excel cuts a cell at {EXCEL_CHARACTERS:,} characters. A .csv file keeps all.", stacklevel=1)
        written = openpyxl.cell.WriteOnlyCell(sheet, text)
        written.data_type = "s"  # and so never a formula
        if form:
            written.alignment = openpyxl.styles.Alignment(wrap_text=True, vertical="top")
        return written

    book, body = openpyxl.Workbook(write_only=True), iter(rows)
    sheet, header = book.create_sheet(), next(body)
    # What a full disk leaves open would fail again when it is collected, and print a traceback.
    try:
        if form:
            _lay_out(sheet, header, form)
        sheet.append(list(map(cell, header)))
        for number, row in enumerate(body):
            if number and number % (EXCEL_ROWS - 1) == 0:
                sheet = book.create_sheet()
                sheet.append(list(map(cell, header)))
            sheet.append(list(map(cell, row)))
        if form and any(form.choices.values()):
            sheet = book.create_sheet(CHOICES)
            sheet.sheet_state = "hidden"
            for row in zip_longest(*form.choices.values()):
                sheet.append(list(map(cell, row)))
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).write_data()
    finally:
        for unfinished in (one for one in book if not one.closed):
            with suppress(Exception):
                unfinished.close()


def _lay_out(sheet: Any, header: Sequence[Any], form: Form) -> None:
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    letters = {name: get_column_letter(number) for number, name in enumerate(header, 1)}
    sheet.freeze_panes = "A2"
    for name, letter in letters.items():
        sheet.column_dimensions[letter].width = form.widths.get(name, 12)
        sheet.column_dimensions[letter].hidden = name not in form.widths
    for number, (name, choices) in enumerate(form.choices.items(), 1):
        if choices:  # with no error message, so that a new label can still be typed
            source = f"{CHOICES}!${get_column_letter(number)}$1:${get_column_letter(number)}${len(choices)}"
            cells = f"{letters[name]}2:{letters[name]}{form.rows + 1}"
            sheet.data_validations.append(DataValidation("list", source, allow_blank=True, sqref=cells))
