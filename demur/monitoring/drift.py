"""Has the traffic changed? The latest rows are compared with the reference, and with the log's own first rows.

A change must be both beyond chance and large enough to matter. One check gives a false alarm with a chance of about
`DOUBT`, which its windows, baselines and tests share, so 50 checks give one in under 5% of runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtrc, ndtr

from demur.monitoring.shipped import Shipped
from demur.monitoring.traffic import Traffic
from demur.programs.reference import Reference, Spread

DOUBT = 0.001
FEWEST_ROWS = 30
WINDOWS = {125: 0.1, 500: 0.6, 2000: 0.15, 8000: 0.05}  # the latest rows, and each window's share of the doubt
WHOLE_LOG = 0.1
MOST_FIRST_ROWS = 20_000
TAIL = 4  # a row's score is the share of the baseline that lies beyond it, to this power

Kind = Literal["unfamiliar", "less sure", "surer", "labels", "failures", "refusals"]
# Each test's share of the doubt, and the share of the traffic that must have moved.
TESTS: dict[Kind, tuple[float, float]] = {
    "unfamiliar": (0.5, 0.05),
    "less sure": (0.3, 0.05),
    "surer": (0.05, 0.15),
    "labels": (0.05, 0.10),
    "failures": (0.05, 0.05),
    "refusals": (0.05, 0.03),
}


@dataclass(frozen=True)
class Change:
    kind: Kind
    size: float  # the share of the traffic that has moved, at least
    chance: float  # of so large a change, in unchanged traffic
    detail: str
    rows: int = 0
    baseline: str = ""


def find_changes(traffic: Traffic, shipped: Shipped) -> list[Change]:
    """The clearest change of each kind."""
    found: dict[Kind, Change] = {}
    for count, share in _windows(traffic):
        window, first = traffic[-count:], traffic[: min(len(traffic) - count, MOST_FIRST_ROWS)]
        reference, fitted = shipped.reference, "calibration" if shipped.policy else "compile"
        baselines = {f"at {fitted} time": reference} if reference else {}
        if len(first) > max(FEWEST_ROWS, reference.confidence.rows if reference and reference.confidence else 0):
            baselines["earlier in the log"] = describe(first, shipped)
        tests = [(name, one) for name, baseline in baselines.items() for one in _compare(window, baseline, shipped)]
        for name, change in [*tests, *(("", one) for one in _over_the_cap(window, shipped))]:
            its_share, matters = TESTS[change.kind]
            is_clear = change.chance <= DOUBT * shipped.share * share * its_share / max(len(baselines), 1)
            if is_clear and change.size >= matters and change.chance < found.get(change.kind, _NONE).chance:
                found[change.kind] = Change(change.kind, change.size, change.chance, change.detail, count, name)
    return [found[kind] for kind in TESTS if kind in found]


_NONE = Change("labels", 0, 1, "")


def describe(traffic: Traffic, shipped: Shipped) -> Reference:
    labels = dict(zip(shipped.task.labels, _label_shares(traffic, shipped).tolist(), strict=True))
    return Reference(Spread.of(traffic.confidence), Spread.of(traffic.similarity), labels, float(traffic.failed.mean()))


def is_sorted(traffic: Traffic) -> bool:
    """Whether the rows go by confidence or by label, so that the last of them are not the latest."""
    steps, labels = np.diff(traffic.confidence[~traffic.failed]), traffic.label[~np.isnan(traffic.label)]
    rises, falls = np.sum(steps > 0), np.sum(steps < 0)
    if rises + falls >= 3 and min(rises, falls) <= 0.02 * (rises + falls):
        return True
    if len(labels) < FEWEST_ROWS:
        return False
    by_chance = np.sum((np.bincount(labels.astype(int)) / len(labels)) ** 2)
    return bool(np.mean(labels[1:] == labels[:-1]) > (1 + by_chance) / 2)


def _windows(traffic: Traffic) -> Iterator[tuple[int, float]]:
    """The whole log takes the doubt of the windows that it is too short for."""
    shorter = {} if is_sorted(traffic) else {rows: share for rows, share in WINDOWS.items() if rows < len(traffic)}
    yield from shorter.items()
    if len(traffic) >= FEWEST_ROWS:
        yield len(traffic), 1 - sum(shorter.values())


def _compare(window: Traffic, baseline: Reference, shipped: Shipped) -> Iterator[Change]:
    if baseline.similarity:
        size, chance = _shift(window.similarity, baseline.similarity)
        yield Change("unfamiliar", size, chance, f"at least {size:.0%} are unlike any row in the memory")
    if not (confidence := baseline.confidence):
        return
    size, chance = _shift(window.confidence, confidence)
    yield Change("less sure", size, chance, f"at least {size:.0%} have a low confidence")
    size, chance = _shift(window.confidence, confidence, upwards=True)
    yield Change("surer", size, chance, f"at least {size:.0%} have a very high confidence")
    failed = float(window.failed.mean())
    chance = float(_rise(np.array(failed), len(window), np.array(baseline.failed), confidence.rows))
    yield Change("failures", failed - baseline.failed, chance, f"{failed:.0%} failed, against {baseline.failed:.0%}")
    if baseline.labels and (rows := int(np.sum(~np.isnan(window.label)))):
        now = _label_shares(window, shipped)
        before = np.array([baseline.labels.get(label, 0) for label in shipped.task.labels])
        at, rise = int(np.abs(now - before).argmax()), _rise(now, rows, before, confidence.rows)
        detail = f"{list(shipped.task.labels)[at]} is {now[at]:.0%} of the best guesses, against {before[at]:.0%}"
        yield Change("labels", abs(now[at] - before[at]), 2 * len(now) * min(rise[at], 1 - rise[at]), detail)


def _over_the_cap(window: Traffic, shipped: Shipped) -> Iterator[Change]:
    caps, refused = shipped.caps, int(np.sum(~window.answered))
    is_kept = caps.answer_from is not None if caps.max_error is None else bool(caps.keeping_both)
    if caps.max_refusals is not None and is_kept:
        share, chance = refused / len(window), float(bdtrc(refused - 1, len(window), caps.max_refusals))
        detail = f"{share:.0%} were refused, over the cap of {caps.max_refusals:.0%}"
        yield Change("refusals", share - caps.max_refusals, chance, detail)


def _shift(values: np.ndarray, baseline: Spread, *, upwards: bool = False) -> tuple[float, float]:
    """A two-sample rank test that weighs one tail, since a new kind of question gathers there and leaves the rest."""
    values, step = values[~np.isnan(values)], -1 if upwards else 1
    if len(values) < FEWEST_ROWS:
        return 0.0, 1.0
    before = np.array(baseline.shares)[::step]
    now = np.bincount(np.searchsorted(baseline.edges, values), minlength=len(before))[::step] / len(values)
    pooled = (len(values) * now + baseline.rows * before) / (len(values) + baseline.rows)
    scores = _scores(pooled)
    variance = pooled @ (scores - pooled @ scores) ** 2 * (1 / len(values) + 1 / baseline.rows)
    chance = float(ndtr(-((now - before) @ scores) / np.sqrt(variance))) if variance > 0 else 1.0
    scores = _scores(before)  # they are at most 1, so no smaller share of the rows could raise their mean this far
    return float((now - before) @ scores / (1 - before @ scores)), chance


def _scores(shares: np.ndarray) -> np.ndarray:
    scores: np.ndarray = np.maximum(1 - np.cumsum(shares) + shares / 2, 0) ** TAIL
    return scores


def _rise(now: np.ndarray, rows: float, before: np.ndarray, rows_before: float) -> np.ndarray:
    """For each share, the chance of rising so far. The arcsine keeps the test fair to shares near 0."""
    now, before = (np.arcsin(np.sqrt((n * p + 3 / 8) / (n + 3 / 4))) for p, n in ((now, rows), (before, rows_before)))
    chances: np.ndarray = ndtr(2 * (before - now) / np.sqrt(1 / rows + 1 / rows_before))
    return chances


def _label_shares(traffic: Traffic, shipped: Shipped) -> np.ndarray:
    labels = traffic.label[~np.isnan(traffic.label)].astype(int)
    return np.bincount(labels, minlength=len(shipped.task.labels)) / max(len(labels), 1)
