"""A policy for one column of confidences, with its cross-validated report."""

import math
import warnings
from dataclasses import replace

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.reports.policy import policy_report
from demur.eval.scoring.answering import RowPoints
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.caps import MOST_PLANNING_ROWS, describe_caps, fit_caps
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.calibration.diagnosis import ConfidenceWarning, diagnose
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.table import Table, play
from demur.optimize.policy.tables import plain_table
from demur.programs.calibrator import CurveCalibrator
from demur.programs.caps import Caps
from demur.programs.decider import Decider
from demur.programs.policy import Policy
from demur.programs.reference import Reference, Spread
from demur.programs.stage_calibrator import StageCalibrator
from demur.risk import Risk

FOLDS = 10
FOLDS_OF_A_LARGE_LOG = 2  # half of it fits as well as all of it
LARGE = 100_000
PLANNING_SHARE = 0.1  # of the rows: they choose the thresholds that the others put to the test
FITTING_SHARE = 0.4  # of the questions, where more than a curve is fitted under caps: the others certify them

CapLimits = tuple[float | None, float | None]  # on errors, and on refusals


def policy_for(table: Table, risk: Risk, limits: CapLimits) -> Policy:
    if limits == (None, None) or not table.has_labels:
        return _policy(table, risk, limits)
    fitting, others = parted(table)
    inner = fit_calibrator(fitting)
    if not inner.combiner:  # the labels do not differ, so no row need be spent on them
        [scores] = table.scores
        return _policy(plain_table(scores.confidence, table.is_right(scores.guess), table.repeats), risk, limits)
    policy = certified(Decider(inner), others, risk, limits)
    assert isinstance(policy.calibrator, CurveCalibrator)
    return replace(policy, calibrator=StageCalibrator.around(policy.calibrator, combiner=inner.combiner))


def parted(table: Table) -> tuple[Table, Table]:
    fitting = table.groups <= FITTING_SHARE * table.groups.max()
    return table[fitting], table[~fitting]


def certified(decider: Decider, table: Table, risk: Risk, limits: CapLimits, order: tuple[int, ...] = (0,)) -> Policy:
    """To the caps, a decider that was fitted on other rows is one model with one confidence."""
    played = play(decider, table, risk, order)
    repeats = table.repeats and Repeats.of(table.groups)
    plain = plain_table(np.nan_to_num(played.outcome.beliefs.raw), played.right, repeats)
    return _policy(plain, risk, limits, played.spent)


def _policy(table: Table, risk: Risk, limits: CapLimits, spent: np.ndarray | float = 0.0) -> Policy:
    def fit(rows: Table) -> Decider:
        if limits == (None, None):
            return Decider(fit_calibrator(rows))
        curve, caps = fit_policy(rows.scores[0].confidence, rows.right[:, 0], *limits, rows.repeats)
        return Decider(curve, caps=caps)

    def judge(decider: Decider, rows: Table) -> tuple[np.ndarray, ...]:
        played = play(decider, rows, risk)
        uncapped = risk.weigh(played.outcome.beliefs).pays
        return played.answered, uncapped, played.right, played.answering, played.refusing, played.outcome.beliefs.raw

    decider, repeats = fit(table), table.repeats
    folds = cross_fit(table, table.groups, fit, FOLDS if len(table) < LARGE else FOLDS_OF_A_LARGE_LOG)
    held_out, uncapped, right, answering, refusing, ranked = folds.held_out(judge)
    final, raw, caps = play(decider, table, risk), table.scores[0].confidence, decider.caps
    if not final.answered.any():  # what some fold would have done is beside the point
        held_out[:] = False
    by_label = getattr(decider.calibrator, "combiner", None)
    distinct = np.diff(table.groups, prepend=-1) > 0
    auroc, doubts = diagnose((ranked if by_label else raw)[distinct], table.is_right(table.scores[0].guess)[distinct])
    for doubt in doubts:
        warnings.warn(doubt, ConfidenceWarning, stacklevel=5)

    points = RowPoints(answering, refusing, spent)
    report = policy_report(
        raw, right, risk, final.answered, held_out, uncapped if caps else None, repeats, points=points
    )
    if caps:
        planned = _planning_rows(len(raw), caps.max_error, repeats)
        tested = 1 - planned / len(raw) or 1
        report["caps"] = describe_caps(caps, raw[planned:], right[planned:], planned, "labels in all", tested, repeats)
        would_refuse = ~risk.weigh(final.outcome.beliefs).pays
        report["notes"] = report["caps"].pop("notes") + _tie_note(caps, raw, would_refuse) + report["notes"]
    assert decider.calibrator
    usual = Spread.of(final.outcome.beliefs.probability, repeats.independent / len(raw) if repeats else 1)
    report |= {"auroc": auroc, "warnings": doubts}
    return Policy(decider.calibrator, risk, caps, report=report, reference=Reference(usual))


def fit_policy(
    raw: np.ndarray,
    right: np.ndarray,
    max_error: float | None,
    max_refusals: float | None,
    repeats: Repeats | None = None,
) -> tuple[CurveCalibrator, Caps | None]:
    """The rows must be in random order. The curve may see them all: it only chooses among certified thresholds."""
    curve = fit_curve(raw, right, worth=repeats.worth if repeats else 1)
    if max_error is None and max_refusals is None:
        return curve, None
    planned = _planning_rows(len(raw), max_error, repeats)
    rows = raw[:planned], raw[planned:], right[planned:]
    return curve, fit_caps(*rows, curve, max_error, max_refusals, planning_correct=right[:planned], repeats=repeats)


def _tie_note(caps: Caps, raw: np.ndarray, would_refuse: np.ndarray) -> list[str]:
    tied = raw == caps.answer_from
    room = caps.tied_refused * np.mean(tied & would_refuse)
    if caps.max_error is not None or room < 0.01:
        return []
    return [
        f"{tied.mean():.0%} of the rows tie at the cap's threshold, and these figures answer them all. Pass each "
        f"question's id, as in decide(confidence, id=…), to hand back a further {room:.0%} within the cap."
    ]


def _planning_rows(rows: int, max_error: float | None, repeats: Repeats | None) -> int:
    if max_error is None or not rows:
        return 0
    starts = np.flatnonzero(np.diff(repeats.question, prepend=-1)) if repeats else range(rows)
    planned = min(math.ceil(PLANNING_SHARE * len(starts)), MOST_PLANNING_ROWS)
    return int(starts[planned]) if planned < len(starts) else rows
