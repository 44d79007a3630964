"""Join labelled files to the log, and work out what each labelled decision earned."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from demur.cells import id_key
from demur.data.answers import label_key
from demur.data.columns import choices_among
from demur.data.fairness import picking_in
from demur.data.rows import as_list
from demur.data.tables import as_text
from demur.data.tags import as_answer
from demur.data.truth import are_marks, as_label, as_mark
from demur.errors import InputError
from demur.monitoring.draws import as_draw
from demur.monitoring.labelled import Label, as_option
from demur.monitoring.logs import Logged
from demur.monitoring.measure import Draw
from demur.monitoring.shipped import Shipped
from demur.monitoring.traffic import Found, Traffic, keys_of, with_new_label
from demur.payoffs import LabelRisk
from demur.percentages import read_number
from demur.question import NOT_PRESENT, Matcher, Question, is_absent
from demur.spreadsheet import as_written

FEWEST_OUTCOMES, MOST_OPEN = 30, 0.5  # for an export to speak for its stretch of the log: rows, and the share it lacks


@dataclass
class Graded:
    draws: list[Draw] = field(default_factory=list)  # from the earliest rows to the latest
    other_labels: int = 0  # that were not drawn
    new_labels: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def grade(
    files: Mapping[Path, Sequence[Label]],
    found: Found,
    traffic: Traffic,
    shipped: Shipped,
    match: Matcher | None = None,
) -> Graded:
    graded, judged, drawn = Graded(), dict[int, tuple[bool, Label]](), set[int]()
    parts = [(path, part, join(part, found)) for path, labels in files.items() for part in _by_draw(labels)]
    for path, part, rows in sorted(parts, key=lambda one: max((at for at, _, _ in one[2]), default=0)):
        if lost := len(part) - len(rows):
            graded.notes.append(f"{lost:,} rows of {path} are not among this log's decisions, and were left out.")
        filled = [(at, row, label) for at, row, label in rows if label.truth and not row.has_failed]
        answers = [*shipped.task.vocabulary, *(row.guess for _, row, _ in filled)]
        has_marks, outcomes = are_marks([label.truth for _, _, label in filled], answers), {}
        for at, row, label in filled:
            right, truth = _judge(row, label, shipped, has_marks, match)
            if (earlier := judged.setdefault(at, (right, label)))[0] != right:
                raise InputError(f"{label.place} and {earlier[1].place} label one decision in two ways. Correct one.")
            if truth is not None and truth not in shipped.task.labels and earlier[1] is label:
                graded.new_labels[truth] += 1
            outcomes[at] = _earned(row, right, truth), float(not right)
        is_everything = len(outcomes) == np.sum(~traffic.failed)  # all of the log is a fair sample of it
        chance = {at: one for at, _, label in rows if (one := 1 if is_everything else label.chance) and at not in drawn}
        if not is_everything and rows and rows[0][2].is_outcome and (stretch := _stretch_of(outcomes, traffic)):
            chance = dict.fromkeys(set(stretch) - drawn, 1.0)
            graded.notes.append(
                f"{path} has the outcomes of {len(outcomes):,} of the {len(stretch):,} decisions in its stretch of the "
                "log. The figures hold if the others are like them, and if people do correct a wrong label."
            )
        if others := [at for at in outcomes if at not in chance and at not in drawn]:
            graded.other_labels += len(others)
            graded.notes.append(
                f"{len(others):,} labels in {path} have no chance, so they are no random sample and are in no figure. "
                f"They show {sum(outcomes[at][1] for at in others if traffic.answered[at]):,.0f} wrong answers."
            )
        if not chance.keys() & outcomes.keys():
            graded.notes += [] if outcomes or lost else [f"Nobody has filled in the truth column of {path} yet."]
            continue
        draw, notes = as_draw(path, rows, len(part), chance, outcomes, traffic)
        graded.draws += [draw] if draw else []
        graded.other_labels += 0 if draw else len(chance.keys() & outcomes.keys())
        graded.notes += notes
        drawn |= chance.keys() & outcomes.keys()
    graded.notes += _new_label_notes(graded.new_labels, shipped)
    return graded


def _by_draw(labels: Sequence[Label]) -> list[list[Label]]:
    """One file may hold several samples, and further rows."""
    draws = defaultdict(list)
    for label in labels:
        draws[picking_in(label.cells)].append(label)
    return list(draws.values())


def _stretch_of(outcomes: Collection[int], traffic: Traffic) -> list[int]:
    """The decisions from the first of these to the last, unless these are so few as to be only complaints."""
    stretch = [
        at
        for at in range(min(outcomes, default=0), max(outcomes, default=-1) + 1)
        if not math.isnan(traffic.confidence[at])
    ]
    return stretch if len(outcomes) >= max(FEWEST_OUTCOMES, (1 - MOST_OPEN) * len(stretch)) else []


def join(labels: Sequence[Label], found: Found) -> list[tuple[int, Logged, Label]]:
    """By id. Ids may recur, within a log or from one log to the next, so the confidence must agree too."""
    by_id, rows = defaultdict(list), []
    for at, row in found:
        for key in keys_of(row):
            by_id[key].append((at, row))
    for label in labels:
        if not label.id and "log_row" not in label.cells:
            raise InputError(f"{label.place}: There is no id, so the row cannot be found in the log.")
        alike = [(at, row) for at, row in by_id[key_of(label)] if _agree(row, label)]
        number = read_number(label.cells.get("log_row"))[0]
        rows += [(*min(alike, key=lambda one: one[1].number != number), label)] if alike else []
    return rows


def key_of(label: Label) -> str:
    """In a log with no ids, a row goes by its number."""
    return id_key(as_text(label.cells.get("log_id")) or label.id or as_text(label.cells.get("log_row")))


def _agree(row: Logged, label: Label) -> bool:
    logged, copied = (read_number(cells.get("confidence"))[0] for cells in (row.cells, label.cells))
    return not abs(logged - copied) > 0.006 * max(logged, 1)  # a spreadsheet may round it to two places


def _judge(
    row: Logged, label: Label, shipped: Shipped, has_marks: bool, match: Matcher | None
) -> tuple[bool, str | None]:
    """Whether the best guess was right, and the true label where the task has labels and the file gives one."""
    task, mark = shipped.task, as_mark(label.truth)
    if task.output and row.guess and is_absent(label.truth) and not as_label(label.truth, list(task.vocabulary)):
        label = replace(label, truth=NOT_PRESENT)
    if task.labels and (known := as_label(label.truth, list(task.labels))):
        return known == row.guess, known
    if mark is not None and has_marks and not (len(label.truth) == 1 and label.truth.isalpha() and _choices(row)):
        return mark, None
    if (shipped.policy and not task.labels) or not row.guess:
        raise InputError(f"{label.place}: The truth is {label.truth[:40]!r}. Write 1 for a right answer, or else 0.")
    if task.tags:
        return as_answer(label.truth, task) == row.guess, None
    if task.labels:
        return False, label_key(label.truth)
    if not task.free_text and (choices := _choices(row)):
        return as_option(label.truth, choices, label.place) == row.guess, None
    first, *others = [*map(as_text, as_list(label.truth))] or [label.truth]
    right = Question("", answer=first, also_accepted=(*others, label.truth)).is_right(row.guess, match)
    if task.output and not match and not row.guess.startswith("0"):  # a module or a spreadsheet writes 9.5 for 9.50
        right = right or read_number(label.truth)[0] == read_number(row.guess)[0]
    if not right and not match and shipped.has_own_judge:
        raise InputError(
            f"{label.place}: The truth differs from the answer, and only your own judge can say if that matters. "
            "Give it as --match module:function, or write 1 for a right answer and 0 for a wrong one."
        )
    return right, None


def _choices(row: Logged) -> list[object]:
    cells = [as_written(row.cells[name]) for name in choices_among(tuple(row.cells))]
    return as_list(cells[0]) if len(cells) == 1 else cells


def _earned(row: Logged, right: bool, truth: str | None) -> float:
    risk = with_new_label(row.risk) if isinstance(row.risk, LabelRisk) else row.risk
    known = row.guess if right else truth if truth in getattr(risk, "places", ()) else ""
    return risk.earned(("correct" if right else "wrong") if row.answered else "refused", known, row.guess)


def _new_label_notes(new: Counter[str], shipped: Shipped) -> list[str]:
    if not new:
        return []
    listed = ", ".join(f"{name[:40]} ({count:,})" for name, count in new.most_common(5))
    notes = [f"The labels include {len(new):,} that the program does not know: {listed}."]
    for name, _ in new.most_common(20):
        for near in get_close_matches(name, list(shipped.task.labels), 1, 0.85):
            notes.append(f"If {name!r} is a slip for {near!r}, correct it: it counts as another label.")
    return notes
