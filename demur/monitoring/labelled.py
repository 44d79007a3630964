"""Read a labelled file as people save it: sorted anew, partly filled in, and in any letter case."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.data.answers import label_key
from demur.data.columns import Layout, NamedColumns, simplified
from demur.data.logs import SPELLINGS
from demur.data.rows import as_list
from demur.data.tables import as_text, read_file
from demur.errors import InputError
from demur.monitoring.logs import known_names
from demur.percentages import read_number
from demur.question import option_keys
from demur.spreadsheet import as_written

VERDICTS = ("right", "wrong", "correct", "incorrect")


@dataclass(frozen=True)
class Label:
    place: str
    truth: str  # empty where nobody has filled it in
    chance: float | None  # None for a row that `label` did not draw
    cells: Mapping[str, Any]

    @property
    def id(self) -> str:
        return as_text(self.cells.get("id"))


def read_labelled(path: Path, layout: Layout) -> list[Label]:
    wanted = (("", ("truth",)), ("", ("chance",)), ("", ("id",)))
    labels = []
    for place, given in read_file(path, NamedColumns(wanted=wanted, encoding=layout.encoding, sheet=layout.sheet)):
        cells = dict(zip(known_names(tuple(given)), given.values(), strict=True))
        if "truth" not in cells:
            raise InputError(
                f"{place}: There is no column called truth. Put people's answers under that name: "
                "`demur label` writes such a file."
            )
        written = as_text(cells.get("chance"))
        chance = read_number(written)[0] if written else None
        if chance is not None and not 0 < chance <= 1:
            raise InputError(
                f"{place}: The chance is {written[:40]!r}, and must be above 0 and at most 1. "
                "Leave that column as `demur label` wrote it, with all of its digits."
            )
        labels.append(Label(place, as_text(as_written(cells["truth"])), chance, cells))
    return labels


def are_marks(truths: Sequence[str], answers: Sequence[str]) -> bool:
    """Whether 1 and 0, or yes and no, say right and wrong. They do unless the answers look like that themselves."""
    if any(label_key(answer) in SPELLINGS or not math.isnan(read_number(answer)[0]) for answer in answers):
        return all(label_key(truth) in VERDICTS for truth in truths) and not {*VERDICTS} & {*map(label_key, answers)}
    return True


def as_mark(truth: str) -> bool | None:
    mark = SPELLINGS.get(label_key(truth), read_number(truth)[0])
    return bool(mark) if mark in (0, 1) else None


def as_label(truth: str, labels: Sequence[str]) -> str | None:
    """The label that was meant, or None for a new one. `card arrival` is `card_arrival`, and 7 may be 007."""
    for key in (label_key, simplified, lambda name: name.lstrip("0")):
        if len(found := [label for label in labels if key(label) == key(truth)]) == 1:
            return found[0]
    return None


def as_option(truth: str, choices: object, place: str) -> str:
    """The option that was meant, by its text or its letter."""
    options = [as_text(choice) for choice in as_list(choices)]
    by_key = dict(zip(option_keys(len(options)), options, strict=True))
    if (found := as_label(truth, options) or by_key.get(truth.upper().strip("()."))) is None:
        raise InputError(f"{place}: The truth {truth[:40]!r} is none of the choices. Give its text or its letter.")
    return found
