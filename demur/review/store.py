"""The file of labels. It is the review's only state, and each change is on disk before it is acknowledged."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from demur.cells import as_text
from demur.data.columns import NamedColumns
from demur.data.tables import read_file
from demur.errors import InputError
from demur.files import replacing
from demur.monitoring.sheet import as_cell
from demur.review.items import Cells
from demur.spreadsheet import as_csv, as_written


class Store:
    """A CSV file that is replaced whole, so that no reader and no crash meets half a row."""

    def __init__(self, path: Path, truths: Sequence[str], key_of: Callable[[Cells], str]) -> None:
        if path.is_dir() or path.suffix.lower() != ".csv":
            raise InputError(f"--out {path} must name a .csv file.")
        self.path, self.truths = path, truths
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another review is writing {path}. Open its page, or name another --out.") from None
        rows = list(self._read()) if path.exists() else []
        self.rows: dict[str, Cells] = {key_of(row): row for row in rows}
        if len(self.rows) < len(rows):
            raise InputError(
                f"{path} has two rows with one id, and one would be lost. Remove it, or name another --out."
            )
        self._header, self._lines, self._seen = list[str](), dict[str, str](), self._state()

    def is_done(self, key: str) -> bool:
        return any(as_text(self.rows.get(key, {}).get(truth)) for truth in self.truths)

    def change(self, changes: Mapping[str, Cells | None]) -> None:
        """None removes a row. If the file cannot be written, nothing has changed."""
        if self._state() != self._seen:
            raise InputError(f"Something else has changed {self.path}. Start the review again, so that it is not lost.")
        rows = {key: row for key, row in {**self.rows, **changes}.items() if row is not None}
        unwritten = [row for key, row in rows.items() if key in changes or key not in self._lines]
        header = list(dict.fromkeys([*self._header, *(name for row in unwritten for name in row)]))
        kept = {key: line for key, line in self._lines.items() if key not in changes} if header == self._header else {}
        lines = {
            key: kept.get(key) or as_csv([[as_cell(row.get(name)) for name in header]]) for key, row in rows.items()
        }
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            file.write((as_csv([header]) + "".join(lines.values())).encode("utf-8-sig", "backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        self.rows, self._header, self._lines, self._seen = rows, header, lines, self._state()

    def close(self) -> None:
        self._lock.release()

    def _read(self) -> list[Cells]:
        wanted = NamedColumns(wanted=(("", (self.truths[0],)), ("", ("drawn",))))
        try:
            records = list(read_file(self.path, wanted))
            for place, cells in records[:1]:
                wanted.find(tuple(cells), place)
        except InputError as error:
            raise InputError(f"--out holds something other than labels from `review` or `label`. {error}") from None
        return [{name: as_written(cell) for name, cell in cells.items()} for _, cells in records]

    def _state(self) -> tuple[int, int] | None:
        return (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path.exists() else None
