"""CSV files and workbooks in which users' text stays text."""

import csv
import io
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

EXCEL_ROWS = 1_048_576
EXCEL_CHARACTERS = 32_767  # in a cell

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


def write_workbook(path: Path, rows: Iterable[Sequence[object]]) -> None:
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
        return written

    book, body = openpyxl.Workbook(write_only=True), iter(rows)
    sheet, header = book.create_sheet(), next(body)
    # What a full disk leaves open would fail again when it is collected, and print a traceback.
    try:
        sheet.append(list(map(cell, header)))
        for number, row in enumerate(body):
            if number and number % (EXCEL_ROWS - 1) == 0:
                sheet = book.create_sheet()
                sheet.append(list(map(cell, header)))
            sheet.append(list(map(cell, row)))
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).write_data()
    finally:
        for unfinished in (one for one in book if not one.closed):
            with suppress(Exception):
                unfinished.close()
