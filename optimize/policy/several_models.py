"""A policy that says which model to ask, and whose answer to give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.eval.reports.cascade import Measured, cascade_report
from demur.eval.reports.policy import policy_report
from demur.eval.scoring.answering import RowPoints
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.orders import Offer, Weighing, payoffs_for_caps, weigh
from demur.optimize.calibration.table import Order, Table, play
from demur.optimize.policy.one_model import CapLimits, certified, parted
from demur.programs.calibrator import LogisticCalibrator
from demur.programs.decider import Decider
from demur.programs.policy import Policy
from demur.programs.reference import Reference, Spread
from demur.reports import CascadeReport, PolicyReport
from demur.risk import Risk

AS_IT_IS = LogisticCalibrator(1, 0)


def policy_among(table: Table, models: Sequence[str], risk: Risk, limits: CapLimits) -> Policy:
    is_capped = limits != (None, None)
    seen, unseen = parted(table) if is_capped else (table, table)
    weighing, stack = weigh(seen, [Offer(model) for model in models], risk, *limits)
    order = weighing.chosen.order
    handover = stack.handover(order, models, payoffs_for_caps(stack, order, risk, *limits))
    if is_capped:
        policy = certified(Decider(handover=handover), unseen, risk, limits, order)
    else:
        usual = Spread.of(play(Decider(handover=handover), table, risk, order).outcome.beliefs.probability, table.worth)
        policy = Policy(AS_IT_IS, risk, report=_report(weighing, risk), reference=Reference(usual))
    report: PolicyReport = {**policy.report, "answers_from": None, "cascade": _cascade_report(weighing, risk)}
    agrees = table.has_answers and len(order) > 1
    return replace(policy, report=report, handover=handover, offered=tuple(models), takes_answers=agrees)


def _report(weighing: Weighing, risk: Risk) -> PolicyReport:
    """Each fold is decided by the order that the other folds would choose, so the choice does not flatter it."""
    rows = weighing.rows
    folds = cross_fit(tuple(weighing.candidates), rows.groups, weighing.choose)
    played = folds.held_out(lambda chosen, candidates: candidates[chosen].played)
    raw, points = np.nan_to_num(played.outcome.beliefs.raw), RowPoints(played.answering, played.refusing, played.spent)
    return policy_report(
        raw, played.right, risk, played.answered, played.answered, None, rows.repeats, played.failed, points
    )


def _cascade_report(weighing: Weighing, risk: Risk) -> CascadeReport:
    rows, names = weighing.rows, weighing.names

    def measured(order: Order) -> Measured:
        played = weighing.played(order, risk)
        stages = zip(played.outcome.beliefs.stage, played.answered, strict=True)
        answered_by = [names(order)[stage] if answered else None for stage, answered in stages]
        asked = played.outcome.asked
        lost = {names(order)[at]: int(np.sum(~rows.scores[one].ran & (asked > at))) for at, one in enumerate(order)}
        return Measured(played.earned, played.spent, answered_by, {name: n for name, n in lost.items() if n})

    shown = [one.order for one in weighing.candidates if len(one.order) == 1 or one is weighing.best_cascade]
    costs = {offer.name: rows.cost_of(at) for at, offer in enumerate(weighing.offers)}
    return cascade_report(
        {names(order): measured(order) for order in shown},
        names(weighing.chosen.order),
        names(weighing.best_single.order),
        costs,
        len(weighing.candidates),
        risk,
        rows.worth * len(rows),
        f"Cross-validated on {len(rows):,} questions",
    )
