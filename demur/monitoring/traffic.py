"""A log as columns of numbers. It holds no text, so a million rows take about 100 MB."""

import math
import warnings
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np

from demur.cells import as_text, id_key
from demur.data.times import as_times
from demur.errors import InputError
from demur.monitoring.logs import Logged, nested
from demur.monitoring.shipped import Shipped
from demur.payoffs import LabelRisk
from demur.risk import Risk

Found = Sequence[tuple[int, Logged]]  # decisions, each with its place in the traffic


@dataclass(frozen=True)
class Traffic:
    """From old to new. What a row does not have is NaN."""

    confidence: np.ndarray  # calibrated; NaN for a failure
    similarity: np.ndarray  # to the memory's nearest row
    label: np.ndarray  # the best guess, by its place
    answered: np.ndarray
    expected: np.ndarray  # the payoff, going by the confidence
    worst: np.ndarray  # that the action can earn, whatever the truth
    best: np.ndarray
    refusing: np.ndarray  # what a person alone earns, at least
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
    places, numbers, unread = shipped.places, array("d"), {}
    for at, row in enumerate(decisions):
        risk, guess = row.risk, row.guess
        worst, best = stakes_of(risk, guess if isinstance(risk, LabelRisk) else "", row.answered, row.has_failed)
        expected = worst + row.confidence * (best - worst) if row.by_table is None else row.by_table
        is_usual = shipped.risk.is_by_row or risk is shipped.risk or risk == shipped.risk
        numbers.extend((row.confidence, _similarity(row), places.get(guess, math.nan), row.answered))
        numbers.extend((expected if best > worst else best, worst, best, stakes_of(risk, "", False, False)[0]))
        time = _seconds(written := as_text(row.cells.get("time")))
        numbers.extend((risk.threshold, is_usual, time, row.number))
        if written and math.isnan(time):
            unread[at] = written
    traffic = Traffic(*np.frombuffer(numbers).reshape(-1, len(fields(Traffic))).T)
    traffic = traffic[_by_time(traffic.time, unread)]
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


def keys_of(row: Logged) -> set[str]:
    """A log, and the output of `ask --log`, have both the user's id and the log's."""
    names = (row.id, *(as_text(row.cells.get(column)) for column in ("log_id", "request_id")))
    return {id_key(name) for name in names if name}


def read_traffic(decisions: Iterable[Logged], shipped: Shipped, ids: Collection[str]) -> tuple[Traffic, Found]:
    """Also the decisions that have these ids."""
    kept = []

    def keeping() -> Iterator[Logged]:
        for row in decisions:
            if ids and not keys_of(row).isdisjoint(ids):
                kept.append(row)
            yield row

    traffic = tabulate(keeping(), shipped)
    by_number = np.argsort(traffic.number)
    places = by_number[np.searchsorted(traffic.number[by_number], [row.number for row in kept])]
    return traffic, list(zip(places.tolist(), kept, strict=True))


def _by_time(times: np.ndarray, unread: Mapping[int, str]) -> np.ndarray:
    """The rows' order. `unread` holds the times that are no ISO dates. A row with none stays by its neighbours."""
    times, places = times.copy(), np.arange(len(times))
    if len(unread) > len(times) / 2:
        try:
            times[:] = np.nan
            times[list(unread)] = as_times(list(unread.values()), [f"Row {at + 1}" for at in unread])
        except InputError as error:
            warnings.warn(f"{error} So the log is taken to run from old to new.", stacklevel=2)
    if (known := np.isfinite(times)).sum() <= len(times) / 2:
        return places
    times = np.interp(places, places[known], times[known])
    steps = np.diff(times)
    ties = -places if np.sum(steps < 0) > np.sum(steps > 0) else places
    return np.lexsort((ties, times))


def _similarity(row: Logged) -> float:
    if type(own := row.cells.get("similarity")) is float and "program" in row.cells:
        return own
    match nested(row.cells.get("nearest")):
        case [{"similarity": float(similarity) | int(similarity)}, *_]:
            return similarity
    return math.nan


def _seconds(written: str) -> float:
    try:
        time = datetime.fromisoformat(written)
    except ValueError:
        return math.nan
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
