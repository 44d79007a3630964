"""Find the records behind whatever was given as data: a file, a folder, a name, a table or a list."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from demur.data.columns import Layout
from demur.data.hub import NAMED, dataset_records, read_hub
from demur.data.parts import EVALUATION_SPLITS, share_out
from demur.data.tables import READERS, Record, read_file
from demur.errors import InputError
from demur.question import Question

STARTER = Path(__file__).with_name("starter.jsonl")
MAX_FILE_BYTES = 2 * 1024**3

Splits = tuple[Iterator[Record], Iterator[Record] | None]


def name_of(source: Any) -> str:
    if source is None:
        return "starter"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__


def read_source(
    source: Any, layout: Layout, seed: int = 0, *, max_bytes: int | None = MAX_FILE_BYTES, labelled: bool = False
) -> Splits:
    """The records, and apart from them those of an evaluation split where the source has one.

    With `labelled`, a split whose labels are hidden is passed over.
    """
    if source is not None and not isinstance(source, str | os.PathLike):
        return _in_memory(source), None
    name = name_of(source)
    path = Path(name).expanduser()
    if source is None or (name == "starter" and not path.exists()):
        return read_file(STARTER, Layout()), None
    if path.is_dir():
        return _folder(path, layout, max_bytes, labelled)
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+(?::[\w.-]+)?", name) and path.suffix.lower() not in READERS
    if not path.exists() and (name.lower() in NAMED or (is_hub_id and not path.parent.exists())):
        return read_hub(name, seed, layout if labelled else None)
    if not path.exists():
        raise InputError(
            f"There is no file at {path}. Data is a file, a folder, a hub id or one of {', '.join(NAMED)}."
        )
    return _files([path], layout, max_bytes), None


def _folder(folder: Path, layout: Layout, max_bytes: int | None, labelled: bool) -> Splits:
    """Files or sub-folders named as splits are kept apart; any other files are simply joined."""
    parts = {
        entry.stem.lower(): _tables_in(entry) if entry.is_dir() else [entry]
        for entry in sorted(folder.iterdir())
        if entry.stem.lower() in ("train", *EVALUATION_SPLITS) and (entry.is_dir() or entry.suffix.lower() in READERS)
    }
    if len(parts) < 2:
        return _files(_tables_in(folder), layout, max_bytes), None

    def records(*names: str) -> Iterator[Record]:
        return _files([path for name in names for path in parts[name]], layout, max_bytes)

    fitting, evaluation = share_out(parts, records, layout if labelled else None)
    return records(*fitting), records(evaluation) if evaluation else None


def _tables_in(folder: Path) -> list[Path]:
    suffixes = READERS.keys() - {".txt"}
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.name[0] not in ".~")


def _files(paths: list[Path], layout: Layout, max_bytes: int | None) -> Iterator[Record]:
    for path in paths:
        if max_bytes and path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over the limit of {max_bytes / 1024**3:g} GiB. A sample of it is enough.")
        yield from read_file(path, layout)


def _in_memory(source: Any) -> Iterator[Record]:
    if hasattr(source, "features"):
        yield from dataset_records(source, "Dataset")
        return
    rows = source.astype(object).where(source.notna(), None).to_dict("records") if hasattr(source, "notna") else source
    for number, row in enumerate(rows, 1):
        place = f"{name_of(source)}, row {number}"
        if isinstance(row, Question):
            position = row.choices.index(row.answer) if row.answer in row.choices else row.answer
            row = asdict(row) | {"answer": [row.answer, *row.also_accepted] if row.also_accepted else position}
        elif not isinstance(row, Mapping) and not hasattr(row, "toDict"):
            raise InputError(f"{place}: expected a dspy.Example, a demur.Question or a dict.")
        yield Record(place, {str(column): cell for column, cell in row.items()})
