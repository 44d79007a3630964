"""Logged results: each answer's confidence, and whether it was right."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from demur.data.columns import ID_NAMES, QUESTION_NAMES, Layout, NamedColumns, simplified
from demur.data.fairness import only_mistakes
from demur.data.repeats import Repeats, copies
from demur.data.tables import as_text, read_file
from demur.data.truth import SPELLINGS, chance_in, truth_in
from demur.errors import InputError
from demur.percentages import ROUNDING, Scale, from_percent, read_number
from demur.question import fold

CONFIDENCE_NAMES = ("confidence", "conf", "probability", "prob", "score", "confidencescore", "confidencepercent")
CORRECT_NAMES = ("correct", "iscorrect", "wascorrect", "right", "correctness", "truth")
HIGHEST_RATING = 0.1  # a log that stops at 10 holds ratings, where 1.0 is the lowest and not certainty

Place = Callable[[int], str]


class _Columns(NamedTuple):
    confidences: np.ndarray  # from 0 to 1
    correct: np.ndarray
    scale: Scale


class Log(_Columns):
    """It unpacks as those three."""

    repeats: Repeats | None = None  # None where no question is known to recur
    answers: np.ndarray | None = None  # each row's, as text
    truths: np.ndarray | None = None  # the right ones, where the log gave those in place of marks


def read_log(
    path: Path,
    *,
    confidence_column: str | None = None,
    correct_column: str | None = None,
    where: Sequence[str] = (),
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    id_column: str | None = None,
    question_column: str | Sequence[str] | None = None,
    answer_column: str | None = None,
) -> Log:
    """`where` keeps the rows that match each `column=value`. Rows that share an id or a question are repeats."""
    if bad := [condition for condition in where if "=" not in condition]:
        raise InputError(f"--where is column=value, not {bad[0]!r}.")
    conditions = [tuple(map(str.strip, condition.split("=", 1))) for condition in where]
    parts = Layout(question_column).question_columns
    named = [("--id-column", (id_column,))] if id_column else []
    named += [("--question-column", (part,)) for part in parts]
    wanted = (
        ("--confidence-column", (confidence_column,) if confidence_column else CONFIDENCE_NAMES),
        ("--correct-column", (correct_column,) if correct_column else CORRECT_NAMES),
        *(("--where", (column,)) for column, _ in conditions),
        *[("--answer-column", (answer_column or "",))] * bool(answer_column),
        *named,
    )
    layout = NamedColumns(wanted=wanted, encoding=encoding, sheet=sheet)
    places, confidences, correct, models, passed_over = [], [], [], set(), 0
    names: list[dict[str, str]] = []
    chances: list[float | None] = []
    answers: list[object] = []
    for place, cells in read_file(path, layout):
        found = layout.find(tuple(cells), place)
        confidence, right, *others = (cells[name] for name in found)
        is_drawn = simplified(found[1]) == "truth" and "chance" in map(simplified, cells)
        if is_drawn and not (truth_in(right) and chance_in(cells, place)):
            passed_over += 1
        elif all(as_text(cell) == value for cell, (_, value) in zip(others, conditions, strict=False)):
            chances.append(chance_in(cells, place) if is_drawn else None)
            naming = found[-len(named) :] if named else _naming_columns(tuple(cells))
            names.append({column: _name(cells[column], column) for column in naming})
            if len(parts) > 1:  # rows are of one question only if they agree in all of its parts
                names[-1][""] = "\n".join(names[-1].pop(column, "") for column in found[-len(parts) :]).strip()
            places.append(place)
            confidences.append(confidence)
            correct.append(right)
            answers += others[len(conditions) :][: bool(answer_column)]
            models.add(as_text(cells.get("model") or cells.get("Model")))
    if passed_over:
        warnings.warn(f"Left out the rows of {path} with no truth or no chance ({passed_over:,}).", stacklevel=2)
    if not places:
        raise InputError(f"{path} holds no rows{' that match --where' if where else ''}.")
    if len(models - {""}) > 1:
        warnings.warn(
            f"{path} mixes {len(models - {''})} models, and a policy holds for one. "
            f"Choose with, for example, --where 'model={max(models)}'.",
            stacklevel=2,
        )
    log = as_log(confidences, correct, places.__getitem__, answers=answers or None)
    if passed_over and only_mistakes(1.0 - log.correct):
        raise InputError(f"Only the mistakes in {path} are marked. Write 1 beside the right answers too.")
    columns = [[row.get(column, "") for row in names] for column in set().union(*names)]
    # One value all down a column, such as a prompt's template, does not name questions whose confidences differ.
    log.repeats = _repeats(
        [column for column in columns if named or len(set(column)) > 1 or not np.ptp(log.confidences)]
    )
    return _in_proportion(log, [1 / chance for chance in chances if chance]) if all(chances) else log


def _in_proportion(log: Log, weights: Sequence[float]) -> Log:
    """Rows that `demur label` drew, as a fair sample of the traffic. Copies add weight, and no evidence."""
    rows = np.repeat(np.arange(len(weights)), copies(weights))
    fair = Log(log.confidences[rows], log.correct[rows], log.scale)
    fair.answers, fair.truths = (None if texts is None else texts[rows] for texts in (log.answers, log.truths))
    questions = np.unique(log.repeats.question[rows] if log.repeats else rows, return_inverse=True)[1]
    fair.repeats = Repeats(questions, np.zeros(len(rows), dtype=bool))
    return fair


@lru_cache(maxsize=256)
def _naming_columns(columns: tuple[str, ...]) -> tuple[str, ...]:
    """Every column of ids, since one may number the rows and another the questions; and the question's text."""
    texts = [column for usual in QUESTION_NAMES for column in columns if simplified(column) == usual]
    return (*(column for column in columns if simplified(column) in (*ID_NAMES, "qid")), *texts[:1])


def _name(cell: object, column: str) -> str:
    """Case and spacing do not make another question, but may make another id."""
    return as_text(cell) if simplified(column).endswith("id") else fold(as_text(cell))


def _repeats(columns: Sequence[Sequence[str]]) -> Repeats | None:
    """Rows are of one question if any column gives them the same name. An empty cell names nothing."""
    rows = len(columns[0]) if columns else 0
    links = [(row, first) for column in columns for row, first in _first_of_its_name(column) if row != first]
    if not links:
        return None
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(rows, rows))
    return Repeats.of(connected_components(graph, directed=False)[1])


def _first_of_its_name(column: Sequence[str]) -> list[tuple[int, int]]:
    firsts: dict[str, int] = {}
    return [(row, firsts.setdefault(name, row)) for row, name in enumerate(column) if name]


def as_log(
    confidences: Iterable[Any],
    correct: Iterable[Any],
    place: Place = lambda row: f"Row {row + 1}",
    ids: Iterable[Any] | None = None,
    answers: Iterable[Any] | None = None,
) -> Log:
    given, marks = _column(confidences), _column(correct)
    if len(given) != len(marks) or not len(given):
        raise InputError(f"Calibrating needs one result for each confidence; got {len(given):,} and {len(marks):,}.")
    right = marks if marks.dtype != object else np.array([_mark(mark) for mark in marks])
    texts, truths = None if answers is None else _texts(answers, len(given), "answer"), None
    if texts is not None and np.any((right != 0) & (right != 1)):
        truths = _texts(marks, len(given), "result")
        agree = [fold(text) == fold(truth) for text, truth in zip(texts, truths, strict=True)]
        if any(agree) and np.mean((right == 0) | (right == 1)) < 0.9:  # else they are marks, with a slip among them
            right = np.where(truths == "", np.nan, agree)
    if len(unclear := np.flatnonzero((right != 0) & (right != 1))):
        found = _quoted(marks[unclear[0]])
        raise InputError(f"{place(unclear[0])}: `correct` is {found}. Write 1 or 0, yes or no, or true or false.")
    values, scale = _on_one_scale(given, place)
    log = Log(values, right.astype(bool), scale)
    log.answers, log.truths = texts, truths
    if ids is not None:
        log.repeats = _repeats([_texts(ids, len(given), "id").tolist()])
    return log


def _texts(cells: Iterable[Any], rows: int, kind: str) -> np.ndarray:
    texts = np.array([as_text(cell) for cell in cells], dtype=object)
    if len(texts) != rows:
        raise InputError(f"`{kind}s` needs one {kind} for each confidence; got {len(texts):,} for {rows:,}.")
    return texts


def _column(cells: Iterable[Any]) -> np.ndarray:
    """Numbers as they are, which is fast; anything else as objects, to be read one by one."""
    if not isinstance(cells, Iterable):
        raise InputError(f"Confidences and results must each be a list, not {cells!r}.")
    listed = cells if hasattr(cells, "shape") else list(cells)
    try:
        array = np.asarray(listed)
    except ValueError:  # some cell holds a list
        array = np.fromiter(listed, object)
    if array.ndim != 1:
        raise InputError("Confidences and results must each be one flat list.")
    return array.astype(float if array.dtype.kind in "biuf" else object)


def _mark(cell: object) -> float:
    return SPELLINGS.get(as_text(cell).casefold(), read_number(cell)[0])


def _on_one_scale(given: np.ndarray, place: Place) -> tuple[np.ndarray, Scale]:
    values, signed = given, np.zeros(len(given), dtype=bool)
    if given.dtype == object:
        values, signs = np.array([read_number(cell) for cell in given]).T
        signed = signs.astype(bool)
    above_one = ~signed & (values > 1 + ROUNDING)
    fractions = ~signed & (values > 0) & (values < 1)
    percentages = bool(above_one.sum() > fractions.sum())
    if percentages:
        distinct, at = np.unique(values, return_inverse=True)
        values = np.where(signed, values, np.array([from_percent(value) for value in distinct])[at])
    if len(bad := np.flatnonzero(~((values >= -ROUNDING) & (values <= 1 + ROUNDING)))):
        scale = "the others are percentages" if percentages else "it must be from 0 to 1, or all must be percentages"
        hint = " If these are log-probabilities, take their exponential." if values[bad[0]] < 0 else ""
        raise InputError(f"{place(bad[0])}: The confidence is {_quoted(given[bad[0]])}; {scale}.{hint}")
    if percentages and fractions.any():
        first = int(fractions.argmax())
        doubt = f"{place(first)}: The confidence is {_quoted(given[first])}, and most others are percentages."
        if fractions.mean() > 0.05:
            raise InputError(f"{doubt} Put them all on one scale, or write % after each percentage.")
        warnings.warn(f"{doubt} It was read as one too, as were any others under 1.", stacklevel=4)
    values = np.clip(values, 0, 1) + 0.0  # -0.0 is 0
    if percentages and (values.max() <= HIGHEST_RATING or np.any((values > 0) & (values <= 0.01))):
        return values, "percentages"
    return values, "either" if percentages or signed.any() else "fractions"


def _quoted(cell: object) -> str:
    return repr(text[:40]) if (text := as_text(cell)) else "empty"
