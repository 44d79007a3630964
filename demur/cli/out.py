"""The file that `ask --out` writes, in the format that its name promises."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from demur.errors import InputError
from demur.files import replacing
from demur.spreadsheet import as_csv, write_workbook

Row = dict[str, Any]


@contextmanager
def writing(out: Path, header: Sequence[str]) -> Iterator[Callable[[Row], None]]:
    """Rows wait in a file that has no name, so that even a killed run leaves nothing behind."""

    def keep(row: Row) -> None:
        with _writing_to(out):
            waiting.write(json.dumps(row, default=str) + "\n")

    with _writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        waiting = TemporaryFile("w+", encoding="utf-8", dir=out.parent)  # noqa: SIM115
    with waiting:
        yield keep
        with _writing_to(out), replacing(out) as scratch:
            waiting.seek(0)
            WRITERS.get(out.suffix.lower(), _csv)(scratch, header, map(json.loads, waiting))


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write --out {out}: {error.strerror}.") from None


def _table(header: Sequence[str], rows: Iterable[Row]) -> Iterator[Sequence[object]]:
    def cell(value: object) -> object:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value

    from demur.programs.decision import flat

    return chain([header], ([cell(row.get(name)) for name in header] for row in map(flat, rows)))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(lines)


def _csv(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    _write_lines(path, (as_csv([cells]) for cells in _table(header, rows)))


def _json_lines(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    _write_lines(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _excel(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    write_workbook(path, _table(header, rows))


WRITERS = {".csv": _csv, ".jsonl": _json_lines, ".xlsx": _excel}
# Names that promise another format. Any name that promises none, such as decisions.txt, gets CSV.
NOT_WRITTEN = {".xls", ".xlsm", ".xlsb", ".ods", ".json", ".parquet", ".arrow", ".feather", ".gz", ".zip"}
