"""Read a labelled file as people save it: sorted anew, partly filled in, and in any letter case."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.data.columns import Layout, NamedColumns
from demur.data.rows import as_list
from demur.data.tables import as_text, read_file
from demur.data.truth import as_label, chance_in, truth_in
from demur.errors import InputError
from demur.monitoring.logs import named_cells
from demur.question import Task, option_keys
from demur.spreadsheet import as_written


@dataclass(frozen=True)
class Label:
    place: str
    truth: str  # empty where nobody has filled it in
    chance: float | None  # None for a row that `label` did not draw
    cells: Mapping[str, Any]

    @property
    def id(self) -> str:
        return as_text(self.cells.get("id"))


def truth_column(task: Task) -> str:
    return f"{task.output}.truth".removeprefix(".")


def read_labelled(path: Path, layout: Layout, task: Task) -> list[Label]:
    wanted = (("", (truth_column(task),)), ("", ("chance",)), ("", ("id",)))
    labels = []
    for place, given in read_file(path, NamedColumns(wanted=wanted, encoding=layout.encoding, sheet=layout.sheet)):
        cells = named_cells(given, task)
        if "truth" not in cells:
            raise InputError(
                f"{place}: There is no column called {truth_column(task)}. Put people's answers under that name: "
                "`demur label` writes such a file."
            )
        labels.append(Label(place, truth_in(as_written(cells["truth"])), chance_in(cells, place), cells))
    return labels


def as_option(truth: str, choices: object, place: str) -> str:
    """The option that was meant, by its text or its letter."""
    options = [as_text(choice) for choice in as_list(choices)]
    by_key = dict(zip(option_keys(len(options)), options, strict=True))
    if (found := as_label(truth, options) or by_key.get(truth.upper().strip("()."))) is None:
        raise InputError(f"{place}: The truth {truth[:40]!r} is none of the choices. Give its text or its letter.")
    return found
