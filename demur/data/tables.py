"""Read a file as a stream of records, each of which knows its place in the file."""

import csv
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from demur.cells import as_text as as_text
from demur.data.columns import Layout, NamedColumns, choices_among
from demur.data.header import header_among, width
from demur.errors import InputError
from demur.question import MAX_QUESTION_CHARACTERS
from demur.spreadsheet import CHOICES

HEADER_WITHIN = 50  # rows: titles and notes may stand above the header
MMLU_COLUMNS = ("question", "A", "B", "C", "D", "answer_key")

Rows = Iterator[tuple[int, list[str]]]


class Record(NamedTuple):
    place: str
    cells: dict[str, Any]


def read_file(path: Path, layout: Layout) -> Iterator[Record]:
    reader = READERS.get(path.suffix.lower())
    if path.exists() and reader is None:
        raise InputError(f"Cannot tell what {path} holds. Save it as one of: {', '.join(READERS)}.")
    try:
        yield from (reader or _delimited)(path, layout)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {layout.encoding.removesuffix('-sig')} text. Name its encoding with --encoding, "
            "such as cp1252 (Excel on Windows) or utf-16."
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"--encoding: {error}.") from None


def _delimited(path: Path, layout: Layout) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 10 * MAX_QUESTION_CHARACTERS))
    with path.open(encoding=layout.encoding, newline="") as file:
        head = list(islice(file, HEADER_WITHIN))

        def fit(delimiter: str) -> tuple[int, int]:
            rows = list(csv.reader(head, delimiter=delimiter, skipinitialspace=True)) or [[]]
            header = max(rows, key=layout.header_score)
            return layout.header_score(header), len(header)

        delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=fit)
        yield from _under_header(_split(chain(head, file), delimiter, path), layout, str(path), "line")


def _split(lines: Iterable[str], delimiter: str, path: Path) -> Rows:
    # Strict quoting catches a quote that swallows the following rows; it needs closing quotes to end their cell.
    spaces_after_quote = re.compile(rf'(?<!")("(?:"")*) +(?=[{delimiter}\r\n]|$)')
    tidy = (spaces_after_quote.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, has_warned = 1, False
    try:
        for row in reader:
            # Much TSV is written with no quoting. Then each line that a stray quote took in has a whole row's tabs.
            more = reader.line_num - line
            if more and delimiter == "\t" and not has_warned and "".join(row).count("\t") == more * (len(row) - 1):
                has_warned = True
                warnings.warn(
                    f'{path}, line {line}: Quotes join {more + 1} lines into one row. If each is a row, remove the " '
                    "that opens the cell, and any others that start one.",
                    stacklevel=1,
                )
            yield line, [as_text(cell) for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}, line {line}: {error}. A cell that starts with " must end with it, and double any " inside.'
        ) from None


def _head(rows: Rows) -> list[tuple[int, list[str]]]:
    """The first rows, from the first that is not blank."""
    return list(islice(dropwhile(lambda row: not any(row[1]), rows), HEADER_WITHIN))


def _under_header(rows: Rows, layout: Layout, name: str, unit: str) -> Iterator[Record]:
    head = _head(rows)
    filled = [row for _, row in head if any(row)]
    if not filled:
        return
    header: Sequence[str]
    if all(len(row) == 6 and row[5].upper() in ("A", "B", "C", "D") for row in filled):
        header = MMLU_COLUMNS  # MMLU's files have no header
    elif (at := header_among([row for _, row in head], layout)) is not None:
        header, head = head[at][1], head[at + 1 :]
    else:
        header = max(filled, key=width)
        raise InputError(f"{name} {layout.no_header(', '.join(cell[:40] for cell in header if cell))}")
    names = _distinct(header, layout, name)
    for line, row in _above_footer(chain(head, rows), width(header), f"{name}, {unit}"):
        if any(row[len(header) :]):
            raise InputError(
                f"{name}, {unit} {line}: {len(row)} cells under {len(header)} columns. "
                "Put text that contains the separator in double quotes."
            )
        if any(row) and row not in (header, ["```"]):  # pasted exports repeat it, and chats end in a fence
            cells = zip(names, chain(row, [""] * len(header)), strict=False)
            yield Record(f"{name}, {unit} {line}", {column: cell for column, cell in cells if column})


def _distinct(header: Sequence[str], layout: Layout, name: str) -> list[str]:
    """Jira writes a column for each of a field's values. They become `Labels`, `Labels (2)` and so on."""
    names: list[str] = []
    for column in header:
        spellings = (f"{column} ({number})" for number in count(2))
        if column and column in names and layout.would_read(column, header):
            raise InputError(f"{name} has two columns called {column!r}. Rename one.")
        is_new = not column or column not in names
        names.append(column if is_new else next(one for one in spellings if one not in (*header, *names)))
    return names


def _above_footer(rows: Iterable[tuple[int, list[str]]], columns: int, place: str) -> Rows:
    """A report ends in blank rows and then notes in its first column, such as a copyright line."""
    held: list[tuple[int, list[str]]] = []
    blanks = 0
    for line, row in rows:
        blanks += not any(row) and not held
        # In a sheet, or a file that one has saved, a note fills the row. One blank row may then be a slip.
        if blanks and columns > 1 and width(row) <= 1 and (len(row) < columns or blanks > 1 or held):
            held += [(line, row)] * any(row)
        elif any(row):
            yield from (*held, (line, row))
            held, blanks = [], 0
    if held and held[0][1] != ["```"]:
        line, (note, *_) = held[0]
        message = f"{place} {line}: Left out what stands under the table, from {note[:40]!r}. If those are rows, "
        warnings.warn(f"{message}remove the blank lines above them.", stacklevel=1)


def _json_lines(path: Path, layout: Layout) -> Iterator[Record]:
    with path.open(encoding=layout.encoding) as file:
        for number, line in enumerate(file, 1):
            text = line.strip().lstrip("\ufeff")
            if number == 1 and text.startswith("["):  # one array under another name
                yield from _json(path, layout)
                return
            if text:
                yield _object(_parsed(text, path, number), f"{path}, line {number}")


def _json(path: Path, layout: Layout) -> Iterator[Record]:
    text = path.read_text(encoding=layout.encoding).lstrip("\ufeff")
    if re.match(r"\s*\{.*\}\s*\n\s*\{", text):  # JSON Lines under another name
        yield from _json_lines(path, layout)
        return
    rows = _parsed(text, path, 1)
    if isinstance(rows, dict):
        tables = [value for value in rows.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        rows = tables[0] if len(tables) == 1 else [rows]
    for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
        column = isinstance(row, str) and isinstance(layout, NamedColumns) and layout.bare
        yield _object({column: row} if column else row, f"{path}, item {number}")


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from None


def _object(row: object, place: str) -> Record:
    if not isinstance(row, dict):
        raise InputError(f'{place}: expected an object such as {{"question": …, "choices": […], "answer": …}}.')
    return Record(place, row)


def _parquet(path: Path, layout: Layout) -> Iterator[Record]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(batch_size=2048))
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        kinds = described.get("info", {}).get("features", {}).items()
        class_names = {column: kind["names"] for column, kind in kinds if isinstance(kind, dict) and "names" in kind}
        for number, row in enumerate(with_class_names(rows, file.schema_arrow.names, class_names), 1):
            yield Record(f"{path}, row {number}", row)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def with_class_names(
    rows: Iterable[dict[str, Any]], columns: Sequence[str], class_names: Mapping[str, Sequence[str]]
) -> Iterator[dict[str, Any]]:
    """Class labels are stored as numbers; their names are what a model can read. Beside options they are positions."""
    named = {} if choices_among(columns) else {c: dict(enumerate(class_names[c])) for c in columns if c in class_names}
    for row in rows:
        yield row | {column: names.get(row[column]) for column, names in named.items() if type(row[column]) is int}


def _excel(path: Path, layout: Layout) -> Iterator[Record]:
    import openpyxl

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some exporters record a wrong size, which would hide rows
        for number, row in enumerate(sheet.iter_rows(), 1):
            yield number, [_shown(cell) for cell in row]

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError):
        raise InputError(f"{path} is not a readable Excel workbook. Save it again as .xlsx.") from None
    try:
        if layout.sheet:
            sheets = [sheet for sheet in book if sheet.title == layout.sheet]
        else:
            own = (sheet for sheet in book if sheet.title != CHOICES)
            sheets = [
                sheet for sheet in own if header_among([row for _, row in _head(rows(sheet))], layout) is not None
            ]
            sheets = sheets or book.worksheets[:1]
        if len(sheets) != 1:
            raise InputError(f"{path} has the sheets {', '.join(book.sheetnames)}. Choose one with --sheet.")
        yield from _under_header(rows(sheets[0]), layout, str(path), "row")
    finally:
        book.close()


def _shown(cell: Any) -> str:
    """Excel stores a code such as 007 as the number 7 with the format 000, and a carriage return as _x000D_."""
    if isinstance(cell.value, str):
        return as_text(re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), cell.value))
    padded = isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format)
    return as_text(cell.value).zfill(len(cell.number_format)) if padded else as_text(cell.value)


READERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _excel,
    ".xlsm": _excel,
}
