"""From logged results to a policy, with no model call."""

import math
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from demur.data.logs import Log, as_log
from demur.data.model_logs import by_model
from demur.data.repeats import Repeats
from demur.errors import InputError
from demur.eval.reports.policy import policy_report
from demur.optimize.calibration.caps import MOST_PLANNING_ROWS, checked_caps, describe_caps, fit_caps
from demur.optimize.calibration.curve import fit_curve, probabilities
from demur.optimize.calibration.diagnosis import ConfidenceWarning, diagnose
from demur.optimize.cascade.costs import CostsLike
from demur.optimize.cascade.from_log import calibrate_models
from demur.programs.calibrator import CurveCalibrator
from demur.programs.caps import Caps
from demur.programs.policy import Policy
from demur.programs.reference import Reference, Spread
from demur.risk import Risk, RiskLike

FOLDS = 10
FOLDS_OF_A_LARGE_LOG = 2  # half of it fits as well as all of it
LARGE = 100_000
PLANNING_SHARE = 0.1  # of the rows: they choose the thresholds that the others put to the test


def calibrate(
    confidences: Iterable[Any],
    correct: Iterable[Any],
    risk: RiskLike,
    max_error: float | None = None,
    max_refusals: float | None = None,
    *,
    ids: Iterable[Any] | None = None,
    models: Iterable[Any] | None = None,
    model_cost: CostsLike = None,
    answers: Iterable[Any] | None = None,
) -> Policy:
    """Fit a policy to logged results. Its `report` holds the cross-validated S, coverage and error rate.

    `max_error` caps the error rate among answers, and `max_refusals` the share refused, each with 95% confidence.
    Where questions recur, give each row's question or its id in `ids`: otherwise the repeats pass for evidence.
    With each row's model in `models`, the policy chooses among them by `model_cost`, and is used through `step`.
    `answers` then lets it see whether they agree.
    """
    if models is not None:
        log = by_model(as_log(confidences, correct), models, ids, answers)
        return calibrate_models(log, risk, model_cost, max_error, max_refusals)
    if model_cost or answers is not None:
        raise InputError("model_cost and answers are for a log of several models. Give `models` too.")
    return calibrate_log(as_log(confidences, correct, ids=ids), risk, max_error, max_refusals)


def calibrate_log(log: Log, risk: RiskLike, max_error: float | None, max_refusals: float | None) -> Policy:
    stakes = Risk.parse(risk)
    max_error, max_refusals = checked_caps(max_error, max_refusals)
    raw, right, repeats = shuffled_by_question(log, log.repeats) if log.repeats else (*shuffled(log), None)
    questions = repeats.question if repeats else np.arange(len(raw))
    distinct = np.diff(questions, prepend=-1) > 0
    auroc, doubts = diagnose(raw[distinct], right[distinct])
    for doubt in doubts:
        warnings.warn(doubt, ConfidenceWarning, stacklevel=3)

    curve, caps = fit_policy(raw, right, max_error, max_refusals, repeats)
    folds = questions % (FOLDS if len(raw) < LARGE else FOLDS_OF_A_LARGE_LOG)
    capped, uncapped = np.zeros((2, len(raw)), dtype=bool)
    for fold in range(folds.max() + 1):
        out = folds == fold
        its_curve, its_caps = fit_policy(raw[~out], right[~out], max_error, max_refusals, repeats and repeats[~out])
        uncapped[out] = answers(its_curve, None, stakes, raw[out])
        capped[out] = answers(its_curve, its_caps, stakes, raw[out]) if its_caps else uncapped[out]
    answered = answers(curve, caps, stakes, raw)
    if not answered.any():  # what some fold would have done is beside the point
        capped[:] = False

    report = policy_report(raw, right, stakes, answered, capped, uncapped if caps else None, repeats)
    if caps:
        planned = _planning_rows(len(raw), max_error, repeats)
        tested, rows = 1 - planned / len(raw) or 1, (raw[planned:], right[planned:])
        report["caps"] = describe_caps(caps, *rows, planned, "labels in all", tested, repeats)
        report["notes"] = report["caps"].pop("notes") + _tie_note(caps, curve, stakes, raw) + report["notes"]
    usual = Spread.of(probabilities(curve, raw), repeats.independent / len(raw) if repeats else 1)
    policy = Policy(curve, stakes, caps, log.scale, reference=Reference(usual))
    return replace(policy, report={**report, "auroc": auroc, "warnings": doubts})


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


def answers(curve: CurveCalibrator, caps: Caps | None, risk: Risk, raw: np.ndarray) -> np.ndarray:
    """Whether `Policy.decide` would answer, for many confidences at once."""
    if caps and caps.max_error is not None:
        return raw >= caps.cut(risk)
    pays: np.ndarray = (probabilities(curve, raw) > risk.threshold) | (risk.threshold <= 0)
    return pays | (raw >= (caps.answer_from or 0.0)) if caps else pays


def _tie_note(caps: Caps, curve: CurveCalibrator, risk: Risk, raw: np.ndarray) -> list[str]:
    tied = raw == caps.answer_from
    room = caps.tied_refused * np.mean(tied & ~answers(curve, None, risk, raw))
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


def shuffled(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """In an order that does not depend on the file's, so that sorting a log changes nothing."""
    hits, misses = np.sort(log.confidences[log.correct]), np.sort(log.confidences[~log.correct])
    raw = np.concatenate([hits, misses])
    order = _generator(raw, len(hits)).permutation(len(raw))
    return raw[order], order < len(hits)


def shuffled_by_question(log: Log, repeats: Repeats) -> tuple[np.ndarray, np.ndarray, Repeats]:
    """Likewise, with each question's rows together, the questions numbered in order, and the frequent ones last."""
    by_content = np.lexsort((log.correct, log.confidences))
    raw, right, repeats = log.confidences[by_content], log.correct[by_content], repeats[by_content]
    totals = [np.bincount(repeats.question, weights) for weights in (None, raw, right)]
    places = np.empty(len(totals[0]), dtype=int)
    places[np.lexsort(totals)] = _generator(raw, int(right.sum())).permutation(len(places))
    numbers = np.unique(places[repeats.question] + repeats.frequent * len(places), return_inverse=True)[1]
    order = np.argsort(numbers, kind="stable")
    return raw[order], right[order], Repeats(numbers, repeats.frequent)[order]


def _generator(raw: np.ndarray, hits: int) -> np.random.Generator:
    """With one seed for all logs, the same rows would always be set aside: at some sizes, mostly errors."""
    return np.random.default_rng([zlib.crc32(raw.astype("<f8").tobytes()), hits])
