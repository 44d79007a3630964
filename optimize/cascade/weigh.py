"""Weigh each model, and each useful order of them, on rows that it was not fitted on; and choose."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from demur.eval.scoring.answering import row_points
from demur.optimize.cascade.fit import Evidence, Fit, Order
from demur.programs.handover import MEMORY, Ends
from demur.risk import Risk

BEAM = 6  # the orders of each length that are lengthened: all of them, for up to four models
MOST_STAGES = 4
LABELS_WEIGHT = 0.25  # against the pooled probabilities, in what a candidate is taken to be worth
NOISE = 1.0  # standard errors: two would forgo a quarter of the gain at 300 labels, and a lucky cascade costs little
ROOM = 0.7  # of a cap, which a cascade aims for, since certifying leaves some unused


@dataclass(frozen=True)
class Candidate:
    """What one order did on each row. `ends.whose` counts among the evidence's models."""

    order: Order
    ends: Ends
    answered: np.ndarray
    right: np.ndarray
    spent: np.ndarray  # in the units of S, as are the next two
    earned: np.ndarray
    expected: np.ndarray  # by the probability of its guess, given what every model said

    @property
    def failed(self) -> np.ndarray:
        failed: np.ndarray = self.ends.failed & ~self.answered
        return failed

    @property
    def values(self) -> np.ndarray:
        """One error moves S a long way, and the readings that were not asked for show much of what was luck."""
        values: np.ndarray = LABELS_WEIGHT * self.earned + (1 - LABELS_WEIGHT) * self.expected - self.spent
        return values


@dataclass(frozen=True)
class Weighed:
    candidates: list[Candidate]
    chosen: Candidate
    fit: Fit  # on all of the rows


def weigh_and_choose(
    evidence: Evidence, risk: Risk, max_error: float | None, max_refusals: float | None, advisers: Collection[str] = ()
) -> Weighed:
    fit = Fit(evidence)
    stakes = payoffs_for_caps(fit, cheap_to_dear(evidence), risk, max_error, max_refusals) or risk
    candidates = weigh(evidence, stakes, advisers)
    return Weighed(candidates, choose(candidates, evidence.worth), fit)


def cheap_to_dear(evidence: Evidence) -> Order:
    return tuple(sorted(range(len(evidence.names)), key=lambda at: (evidence.names[at] != MEMORY, evidence.costs[at])))


def weigh(evidence: Evidence, risk: Risk, advisers: Collection[str] = ()) -> list[Candidate]:
    """A useful order goes from cheap to dear. `advisers` are stages that need the memory before them."""
    names = evidence.names
    by_cost = cheap_to_dear(evidence)
    masks = [evidence.folds == fold for fold in np.unique(evidence.folds)]
    folds = [(Fit(evidence[~out]), evidence[out]) for out in masks]
    back = np.argsort(np.concatenate([np.flatnonzero(out) for out in masks]))
    pooled = [
        fit.handover(by_cost).chances(fit.odds(rows)[:, by_cost], rows.guesses_of(by_cost)) for fit, rows in folds
    ]
    informed = np.concatenate(pooled)[back][:, np.argsort(by_cost)]

    def tried(order: Order) -> Candidate:
        columns = zip(*(fit.run(order, rows, risk) for fit, rows in folds), strict=True)
        return outcome(order, Ends(*(np.concatenate(column)[back] for column in columns)), evidence, risk, informed)

    def is_useful(order: Order) -> bool:
        return names[order[0]] == MEMORY or all(names[at] not in advisers for at in order)

    candidates, leaders = list[Candidate](), [set[int]()]
    for _ in range(MOST_STAGES):
        longer = {tuple(at for at in by_cost if at in {*one, new}) for one in leaders for new in set(by_cost) - one}
        candidates += (found := [tried(order) for order in sorted(longer) if is_useful(order)])
        leaders = [set(one.order) for one in sorted(found, key=lambda one: -one.values.mean())[:BEAM]]
    return candidates


def outcome(order: Order, ends: Ends, evidence: Evidence, risk: Risk, informed: np.ndarray | None = None) -> Candidate:
    rows, ends = np.arange(len(evidence.raw)), ends._replace(whose=np.array(order)[ends.whose])
    answered = np.isfinite(ends.probability) & ((ends.probability > risk.threshold) | (risk.threshold <= 0))
    right = evidence.right[rows, ends.whose]
    spent = np.sum(evidence.charges[:, order] * (np.arange(len(order)) < ends.asked[:, None]), axis=1) / risk.unit
    earned = row_points(right, answered, risk, ends.failed & ~answered)
    chance = ends.probability if informed is None else informed[rows, ends.whose]
    expected = np.where(answered, (risk.wrong + (risk.correct - risk.wrong) * chance) / risk.unit, earned)
    return Candidate(order, ends, answered, right, spent, earned, expected)


def best(candidates: Sequence[Candidate], rows: np.ndarray | slice = slice(None)) -> tuple[Candidate, Candidate | None]:
    """The best single model, and the best cascade. Of those that tie, the first is the shortest."""
    ranked = sorted(candidates, key=lambda one: -round(one.values[rows].mean(), 9))
    return next(one for one in ranked if len(one.order) == 1), next((one for one in ranked if len(one.order) > 1), None)


def choose(candidates: Sequence[Candidate], worth: float, rows: np.ndarray | slice = slice(None)) -> Candidate:
    """The best single model, unless a cascade beats it by more than noise."""
    single, cascade = best(candidates, rows)
    if cascade is None or len(gains := (cascade.values - single.values)[rows]) < 2:
        return single
    return cascade if gains.mean() > NOISE * gains.std(ddof=1) / math.sqrt(worth * len(gains)) + 1e-9 else single


def payoffs_for_caps(
    fit: Fit, order: Order, risk: Risk, max_error: float | None, max_refusals: float | None
) -> Risk | None:
    """A cap is like a dearer error, or a dearer refusal. These are the mildest payoffs that would about keep it."""
    if max_error is None and max_refusals is None:
        return None
    span = risk.correct - risk.wrong
    for _ in range(40):
        ran = outcome(order, fit.run(order, fit.seen, risk, risk), fit.seen, risk)
        error_rate = 1 - ran.ends.probability[ran.answered].mean() if ran.answered.any() else 0
        if max_error is not None and error_rate > ROOM * max_error:
            refuse = max(risk.refuse, risk.wrong + span / 100)
            risk = Risk(risk.correct, risk.correct - 1.25 * (risk.correct - risk.wrong), refuse)
        elif max_error is None and max_refusals is not None and 1 - ran.answered.mean() > max_refusals:
            risk = Risk(risk.correct, risk.wrong, risk.refuse - span / 40)
        else:
            break
    return risk
