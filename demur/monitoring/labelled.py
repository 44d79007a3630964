"""Read a labelled file as people save it: sorted anew, partly filled in, and in any letter case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from demur.data.columns import InformedLayout, Layout, NamedColumns, own_answers, simplified
from demur.data.joining import label_columns
from demur.data.rows import as_list
from demur.data.tables import as_text, read_file
from demur.data.truth import (
    IS_A_HESITATION,
    IS_A_LONE_WORD,
    as_label,
    as_mark,
    chance_in,
    left_out,
    lone_words,
    truth_in,
)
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
    is_outcome: bool = False  # from the user's own records, and not from `label`

    @property
    def id(self) -> str:
        return as_text(self.cells.get("id"))


def truth_column(task: Task) -> str:
    return f"{task.output}.truth".removeprefix(".")


def read_labelled(path: Path, layout: Layout, task: Task) -> list[Label]:
    """A file from `label`; or a help desk's export, with the columns that the program was compiled from."""
    informed = InformedLayout.for_task(layout, task)
    informed = replace(informed, remembered_answer=task.output or task.answer_column)
    (_, truths), (_, ids) = label_columns(informed).wanted
    wanted = (("", (truth_column(task), *truths)), ("", ("chance",)), ("", ids))
    labels = []
    for place, given in read_file(path, NamedColumns(wanted=wanted, encoding=layout.encoding, sheet=layout.sheet)):
        cells, by_name = named_cells(given, task), {simplified(name): cell for name, cell in given.items()}
        if is_outcome := "truth" not in cells:
            own = own_answers(tuple(given))
            columns = [
                name for name in map(simplified, truths[1:]) if name in by_name and name not in map(simplified, own)
            ]
            if own or not columns:
                raise InputError(
                    f"{place}: There is no column called {truth_column(task)}. Put people's answers under it, as "
                    "in a file from `demur label`. For an export of your own, name theirs with --answer-column."
                )
            cells["truth"] = by_name[columns[0]]
        if is_outcome or layout.id_column or "id" not in cells:
            cells["id"] = next(
                (by_name[name] for name in (*map(simplified, ids), "requestid") if name in by_name), None
            )
        written = as_text(as_written(cells["truth"]))
        truth = truth_in(written, [*task.vocabulary, as_text(cells.get("best_guess"))])
        former = as_label(truth, list(task.renamed))
        labels.append(
            Label(place, task.renamed[former] if former else truth, chance_in(cells, place), cells, is_outcome)
        )
    return labels


def without_doubts(labels: Sequence[Label], task: Task) -> tuple[list[Label], list[str]]:
    """A word that is no label is never silently a mistake. It is left blank, and these notes say so."""
    hesitations = [word for one in labels if not one.truth and (word := as_text(one.cells["truth"]).strip("?-–—.… '"))]
    typed = [one.truth for one in labels if one.truth and as_mark(one.truth) is None and task.labels]
    declared = [one.truth for one in labels if one.is_outcome or as_text(one.cells.get("new_label"))]
    lone = lone_words(typed, list(task.labels), declared)
    notes = [left_out(words, why) for words, why in ((hesitations, IS_A_HESITATION), (lone, IS_A_LONE_WORD)) if words]
    return [replace(one, truth="") if one.truth in lone else one for one in labels], notes


def as_option(truth: str, choices: object, place: str) -> str:
    """The option that was meant, by its text or its letter."""
    options = [as_text(choice) for choice in as_list(choices)]
    by_key = dict(zip(option_keys(len(options)), options, strict=True))
    if (found := as_label(truth, options) or by_key.get(truth.upper().strip("()."))) is None:
        raise InputError(f"{place}: The truth {truth[:40]!r} is none of the choices. Give its text or its letter.")
    return found
