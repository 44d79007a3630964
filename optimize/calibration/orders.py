"""Weigh each stage, and each useful order of them, on rows that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.optimize.calibration.choice import LESSER_NOISE, NOISE, Merit, beats, choose
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.regression import log_losses
from demur.optimize.calibration.stack import Stack
from demur.optimize.calibration.table import Order, Played, Table, play, priced
from demur.programs.decider import Decider
from demur.programs.handover import Handover, log_odds
from demur.programs.scores import Beliefs, ByRow
from demur.risk import Risk

BEAM = 6  # the orders of each length that are lengthened: all of them, for up to four stages
MOST_STAGES = 4
LABELS_WEIGHT = 0.25  # against the pooled probabilities, in the stand-in for what an order earns
ROOM = 0.7  # of a cap, which a cascade aims for, since certifying leaves some unused


class Offer(NamedTuple):
    """A stage of a table. An order holds no two of one name."""

    name: str
    makes_calls: bool = True
    builds_on_first: bool = False  # whether it needs the table's first stage before it


@dataclass(frozen=True)
class Candidate(ByRow):
    """One order, on the rows that every stage scored."""

    order: Order
    played: Played
    expected: np.ndarray  # what its decisions earn by the probabilities that all the stages give together
    charge: np.ndarray  # what its calls cost, where even a free one costs a little

    def merit(self, labels_weight: float = LABELS_WEIGHT) -> Merit:
        stand_in = labels_weight * self.played.earned + (1 - labels_weight) * self.expected
        return Merit(self.played.earned - self.charge, stand_in - self.charge, round(float(self.charge.mean()), 9))


class Weighing:
    """`risk` should be that of `payoffs_for_caps` where there are caps."""

    def __init__(self, table: Table, offers: Sequence[Offer], risk: Risk) -> None:
        self.table, self.offers, self.risk = table, offers, risk
        self.rows = table[table.complete]
        self._by_cost = cheap_to_dear(table, offers)
        self._folds = cross_fit(table, table.groups, Stack)
        self._informed = self._folds.held_out(lambda stack, rows: stack.pooled(self._by_cost, rows), table.complete)
        self.candidates = self._search()

    def names(self, order: Order) -> tuple[str, ...]:
        return tuple(self.offers[at].name for at in order)

    def played(self, order: Order, risk: Risk) -> Played:
        def judge(stack: Stack, rows: Table) -> Played:
            return play(Decider(handover=stack.handover(order)), rows, risk, order)

        return self._folds.held_out(judge, self.table.complete)

    def choose(self, candidates: Sequence[Candidate]) -> int:
        """Of these candidates, which may be cut to some of the rows."""
        merits = [one.merit(self._labels_weight) for one in candidates]
        return choose(merits, self.rows.worth, NOISE if self._labels_weight == 1 else LESSER_NOISE)

    @cached_property
    def chosen(self) -> Candidate:
        return self.candidates[self.choose(self.candidates)]

    @cached_property
    def best_single(self) -> Candidate:
        return self.best([one for one in self.candidates if len(one.order) == 1])

    @cached_property
    def best_cascade(self) -> Candidate | None:
        cascades = [one for one in self.candidates if len(one.order) > 1]
        return self.best(cascades) if cascades else None

    def best(self, candidates: Sequence[Candidate]) -> Candidate:
        is_among = any(one is self.chosen for one in candidates)
        return self.chosen if is_among else candidates[self.choose(candidates)]

    @cached_property
    def _labels_weight(self) -> float:
        """Any probabilities favour the decisions that follow from them, even where they are noise.

        So the pooled ones count only if they foretell the mistakes of the best single stage, and of any cheaper ones,
        better than those stages' own do.
        """
        singles = [one for one in self.candidates if len(one.order) == 1]
        [best] = max(singles, key=lambda one: float(np.mean(one.merit().stand_in))).order
        gains = sum(map(self._pools_gain, self._by_cost[: self._by_cost.index(best) + 1]))
        return LABELS_WEIGHT if beats(gains, np.zeros(len(self.rows)), self.rows.worth, LESSER_NOISE) else 1.0

    def _pools_gain(self, stage: int) -> np.ndarray:
        """In the log-likelihood of whether that stage's guess is right."""
        own = self._folds.held_out(lambda stack, rows: stack.pooled((stage,), rows), self.table.complete)
        odds, right = log_odds(self._informed.chance_of(own.guess)), self.rows.is_right(own.guess)
        gains: np.ndarray = np.nan_to_num(log_losses(log_odds(own.probability), right) - log_losses(odds, right))
        return gains

    def _search(self) -> list[Candidate]:
        """A useful order goes from cheap to dear."""
        candidates, leaders = list[Candidate](), [set[int]()]
        for _ in range(MOST_STAGES):
            longer = {frozenset({*one, new}) for one in leaders for new in set(self._by_cost) - one}
            orders = sorted(tuple(at for at in self._by_cost if at in stages) for stages in longer)
            found = [self._tried(order, self._informed) for order in orders if self._is_possible(order)]
            candidates += found
            found.sort(key=lambda one: -np.mean(one.merit().stand_in))
            leaders = [set(one.order) for one in found[:BEAM]]
        return candidates

    def _is_possible(self, order: Order) -> bool:
        has_its_first = order[0] == 0 or not any(self.offers[at].builds_on_first for at in order)
        return has_its_first and len(set(self.names(order))) == len(order)

    def _tried(self, order: Order, informed: Beliefs) -> Candidate:
        played, risk = self.played(order, self.risk), self.risk
        answering, refusing = priced(risk, self.rows.stakes).expected_by_row(informed, played.answer)
        expected = np.where(played.answered, answering, refusing) / risk.unit
        expected = np.where(played.failed, played.earned, expected)
        calls = [self.offers[at].makes_calls for at in order]
        free_calls = np.cumsum(
            [0, *(call and not self.table.cost_of(at) for call, at in zip(calls, order, strict=True))]
        )
        token = Handover.least_gain * (risk.correct - risk.wrong) / risk.unit * free_calls[played.outcome.asked]
        return Candidate(order, played, expected, played.spent + token)


def cheap_to_dear(table: Table, offers: Sequence[Offer]) -> Order:
    return tuple(sorted(range(len(offers)), key=lambda at: (offers[at].makes_calls, table.cost_of(at))))


def payoffs_for_caps(
    stack: Stack, order: Order, risk: Risk, max_error: float | None, max_refusals: float | None
) -> Risk | None:
    """A cap is like a dearer error, or a dearer refusal. These are the mildest payoffs that would about keep it."""
    if max_error is None and max_refusals is None:
        return None
    risk, span, rows = risk.plain, risk.correct - risk.wrong, stack.table[stack.table.complete]
    for _ in range(40):
        played = play(Decider(handover=stack.handover(order, fixed=risk)), rows, risk, order)
        error_rate = 1 - played.outcome.beliefs.probability[played.answered].mean() if played.answered.any() else 0
        if max_error is not None and error_rate > ROOM * max_error:
            refuse = max(risk.refuse, risk.wrong + span / 100)
            risk = Risk(risk.correct, risk.correct - 1.25 * (risk.correct - risk.wrong), refuse)
        elif max_error is None and max_refusals is not None and 1 - played.answered.mean() > max_refusals:
            risk = Risk(risk.correct, risk.wrong, risk.refuse - span / 40)
        else:
            break
    return risk


def weigh(
    table: Table, offers: Sequence[Offer], risk: Risk, max_error: float | None = None, max_refusals: float | None = None
) -> tuple[Weighing, Stack]:
    """The orders' held-out figures, and the stack that is fitted on all of the rows."""
    stack = Stack(table)
    stakes = payoffs_for_caps(stack, cheap_to_dear(table, offers), risk, max_error, max_refusals)
    return Weighing(table, offers, stakes or risk), stack
