"""A log of several models on the same questions: one row for each question and model."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demur.data.columns import ID_NAMES, NamedColumns
from demur.data.logs import CONFIDENCE_NAMES, CORRECT_NAMES, Log, as_log
from demur.data.tables import as_text, read_file
from demur.errors import InputError
from demur.percentages import Scale

FEWEST_QUESTIONS = 20
MOST_LISTED = 20  # models, in a message


class ModelLog(NamedTuple):
    """A row for each question, and a column for each model. Where a model has no row, its confidence is NaN."""

    models: tuple[str, ...]
    confidences: np.ndarray
    correct: np.ndarray
    ids: list[str]
    answers: np.ndarray | None
    scale: Scale
    truths: np.ndarray | None = None  # by question, where the log gave them


def read_model_log(path: Path, columns: dict[str, str | None], where: Sequence[str], **reading: Any) -> ModelLog:
    """`columns` gives the user's name, if any, for each of confidence, correct, model, id and answer."""
    if bad := [condition for condition in where if "=" not in condition]:
        raise InputError(f"--where is column=value, not {bad[0]!r}.")
    usual = {
        "confidence": CONFIDENCE_NAMES,
        "correct": CORRECT_NAMES,
        "model": ("model",),
        "id": (*ID_NAMES, "question"),
    }
    kinds = [*usual, *["answer"] * bool(columns["answer"])]
    conditions = [tuple(map(str.strip, condition.split("=", 1))) for condition in where]
    wanted = [(f"--{kind}-column", (name,) if (name := columns[kind]) else usual[kind]) for kind in kinds]
    layout = NamedColumns(wanted=(*wanted, *(("--where", (column,)) for column, _ in conditions)), **reading)
    places, rows = [], []
    for place, cells in read_file(path, layout):
        row = [cells[name] for name in layout.find(tuple(cells), place)]
        if all(as_text(cell) == value for cell, (_, value) in zip(row[len(kinds) :], conditions, strict=True)):
            places.append(place)
            rows.append(row[: len(kinds)])
    if not rows:
        raise InputError(f"{path} holds no rows{' that match --where' if where else ''}.")
    confidences, correct, models, ids, *answers = zip(*rows, strict=True)
    log = as_log(confidences, correct, places.__getitem__, answers=answers[0] if answers else None)
    return by_model(log, models, ids, places)


def by_model(
    log: Log,
    models: Iterable[Any],
    ids: Iterable[Any] | None,
    places: Sequence[str] = (),
) -> ModelLog:
    """A question that recurs is paired up in the order of its rows."""
    names, questions = [as_text(model) for model in models], [as_text(one) for one in (() if ids is None else ids)]
    if {len(names), len(questions)} != {len(log.confidences)}:
        raise InputError("With several models, each confidence needs its model, and its question's id in `ids`.")
    if "" in names or "" in questions:
        at = [name and question for name, question in zip(names, questions, strict=True)].index("")
        raise InputError(f"{places[at] if places else f'Row {at + 1}'}: The model or the id is empty.")
    seen, keys = Counter[tuple[str, str]](), []
    for pair in zip(questions, names, strict=True):
        keys.append((pair[0], seen[pair]))
        seen[pair] += 1
    rows = {key: at for at, key in enumerate(sorted(set(keys)))}
    columns = {name: at for at, name in enumerate(sorted(set(names)))}
    cells = [rows[key] for key in keys], [columns[name] for name in names]
    raw = np.full((len(rows), len(columns)), np.nan)
    right, guesses = np.zeros(raw.shape, dtype=bool), np.full(raw.shape, "", dtype=object)
    raw[cells], right[cells], guesses[cells] = log.confidences, log.correct, "" if log.answers is None else log.answers
    if (shared := int(np.isfinite(raw).all(axis=1).sum())) < max(FEWEST_QUESTIONS, len(raw) / 2):
        counts = [f"{name!r} {count:,}" for name, count in Counter(names).most_common()]
        listed = ", ".join(counts[:MOST_LISTED]) + ", …" * (len(counts) > MOST_LISTED)
        raise InputError(
            f"Only {shared:,} of the {len(raw):,} questions have a row for every model. Rows by model: {listed}. "
            f"Choosing among models needs all of them on most questions, and on at least {FEWEST_QUESTIONS}. "
            "Spell each model in one way, check --id-column, or drop a model."
        )
    if lacking := [f"{name} {n:,}" for name, n in zip(columns, np.isnan(raw).sum(axis=0), strict=True) if n]:
        warnings.warn(
            f"Some questions have no row for a model, and count as failed calls: {', '.join(lacking)}.", stacklevel=2
        )
    truths = np.full(len(raw), "", dtype=object)
    truths[cells[0]] = "" if log.truths is None else log.truths
    answers, known = None if log.answers is None else guesses, None if log.truths is None else truths
    return ModelLog(tuple(columns), raw, right, [key[0] for key in rows], answers, log.scale, known)
