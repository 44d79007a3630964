"""Read --labels: each label's name and what it means."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from demur.cells import as_text, simplified
from demur.data.columns import Layout, NamedColumns
from demur.data.tables import read_file
from demur.errors import InputError

NAMES = ("label", "name", "category", "class", "team", "intent")
MEANINGS = ("description", "meaning", "definition", "desc", "explanation")

Labels = Mapping[str, str] | Sequence[str] | str | os.PathLike[str] | None


def read_labels(labels: Labels, layout: Layout) -> dict[str, str]:
    """A mapping, a list of names, or a file: a table, a JSON list, or one object from label to meaning."""
    if not isinstance(labels, str | os.PathLike):
        return dict(labels) if isinstance(labels, Mapping) else dict.fromkeys(labels or (), "")
    records = list(read_file(Path(labels), NamedColumns(wanted=(("", NAMES),), bare="label", encoding=layout.encoding)))
    described: dict[str, str] = {}
    for place, cells in records:
        named = {simplified(column): as_text(cell) for column, cell in cells.items()}
        column = next((name for name in NAMES if name in named), None)
        is_row = column == "label" or len(records) > 1 or not named.keys().isdisjoint(MEANINGS)
        if not (column and is_row):
            described |= {name.strip(): as_text(meaning) for name, meaning in cells.items()}
        elif name := named.pop(column):
            described[name] = _meaning(named, labels)
        else:
            raise InputError(f"{place}: The label is empty.")
    if not described:
        raise InputError(f"--labels {labels} holds no labels.")
    return described


def with_new_names(described: Mapping[str, str], renamed: Mapping[str, str]) -> dict[str, str]:
    """Where two are merged, the one that keeps its name keeps its description."""
    today = {renamed.get(name, name): meaning for name, meaning in described.items()}
    return {name: described.get(name) or meaning for name, meaning in today.items()}


def _meaning(others: Mapping[str, str], path: object) -> str:
    if usual := [name for name in MEANINGS if name in others]:
        return others[usual[0]]
    for name in [name for name, text in others.items() if " " in text][:1]:
        warnings.warn(f"If the column {name!r} of {path} describes the labels, call it description.", stacklevel=1)
    return ""
