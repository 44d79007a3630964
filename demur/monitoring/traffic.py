"""A log as columns of numbers. It holds no text, so a million rows take about 100 MB."""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from demur.data.tables import as_text
from demur.errors import InputError
from demur.monitoring.logs import Logged, nested
from demur.monitoring.shipped import Shipped
from demur.payoffs import LabelRisk
from demur.risk import Risk


@dataclass(frozen=True)
class Traffic:
    """In the log's order. What a row does not have is NaN."""

    confidence: np.ndarray  # calibrated; NaN for a failure
    similarity: np.ndarray  # to the memory's nearest row
    label: np.ndarray  # the best guess, by its place
    answered: np.ndarray
    expected: np.ndarray  # the payoff, going by the confidence
    worst: np.ndarray  # that the action can earn, whatever the truth
    best: np.ndarray
    threshold: np.ndarray
    usual_risk: np.ndarray  # whether it was decided at the payoffs that the report is about
    time: np.ndarray
    number: np.ndarray

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: slice | np.ndarray) -> "Traffic":
        return Traffic(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def failed(self) -> np.ndarray:
        failed: np.ndarray = np.isnan(self.confidence)
        return failed

    @property
    def at_stake(self) -> np.ndarray:
        """Where the payoff depends on the truth. A refusal's seldom does."""
        differs: np.ndarray = self.best > self.worst
        return differs


def tabulate(decisions: Iterable[Logged], shipped: Shipped) -> Traffic:
    places, numbers = shipped.places, array("d")
    for row in decisions:
        risk, guess = row.risk, row.guess
        worst, best = stakes_of(risk, guess if isinstance(risk, LabelRisk) else "", row.answered, row.has_failed)
        expected = worst + row.confidence * (best - worst) if row.by_table is None else row.by_table
        is_usual = shipped.risk.is_by_row or risk is shipped.risk or risk == shipped.risk
        numbers.extend((row.confidence, _similarity(row), places.get(guess, math.nan), row.answered))
        numbers.extend((expected if best > worst else best, worst, best, risk.threshold, is_usual))
        numbers.extend((_seconds(row.cells.get("time")), row.number))
    traffic = Traffic(*np.frombuffer(numbers).reshape(-1, len(fields(Traffic))).T)
    times = traffic.time[np.isfinite(traffic.time)]
    if np.sum(np.diff(times) < 0) > 2 * np.sum(np.diff(times) > 0):
        raise InputError("The log has its newest rows first, and is read as running from old to new. Sort it by time.")
    return replace(traffic, answered=traffic.answered > 0, usual_risk=traffic.usual_risk > 0)


@lru_cache(maxsize=4096)
def stakes_of(risk: Risk, guess: str, answered: bool, failed: bool) -> tuple[float, float]:
    """The least and the most that an action can earn."""
    if failed:
        return risk.extremes[0], risk.extremes[0]
    if not isinstance(risk, LabelRisk):
        return (risk.wrong, risk.correct) if answered else (risk.refuse, risk.refuse)
    payoffs = with_new_label(risk).matrix[:, risk.places[guess] if answered else -1]
    return float(payoffs.min()), float(payoffs.max())


@lru_cache(maxsize=16)
def with_new_label(risk: LabelRisk) -> LabelRisk:
    """The same payoffs, in which "" stands for any label that the program does not know."""
    return replace(risk, labels=(*risk.labels, ""))


def id_key(name: str) -> str:
    """An id, less what a spreadsheet may do to it: another case, a guarding apostrophe, or no leading zeros."""
    plain = name.casefold().lstrip("'")
    return plain.lstrip("0") or "0" if plain.isdigit() else plain


def keys_of(row: Logged) -> set[str]:
    """The output of `ask --log` has the user's id, and the log's too."""
    return {id_key(name) for name in (row.id, as_text(row.cells.get("log_id"))) if name}


def keeping(decisions: Iterable[Logged], ids: set[str], kept: list[tuple[int, Logged]]) -> Iterator[Logged]:
    """The decisions, of which those with these ids are also put in `kept`, each with its place."""
    for at, row in enumerate(decisions):
        if ids and not ids.isdisjoint(keys_of(row)):
            kept.append((at, row))
        yield row


def _similarity(row: Logged) -> float:
    if type(own := row.cells.get("similarity")) is float and "program" in row.cells:
        return own
    match nested(row.cells.get("nearest")):
        case [{"similarity": float(similarity) | int(similarity)}, *_]:
            return similarity
    return math.nan


def _seconds(cell: object) -> float:
    try:
        time = datetime.fromisoformat(as_text(cell))
    except ValueError:
        return math.nan
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
