"""From a log of several models to a policy that says whom to ask, and whose answer to give."""

import zlib
from dataclasses import replace

import numpy as np

from demur.data.logs import Log
from demur.data.model_logs import ModelLog
from demur.data.repeats import Repeats
from demur.errors import InputError
from demur.eval.reports.cascade import Measured, cascade_report
from demur.eval.reports.policy import policy_report
from demur.optimize.calibration.caps import checked_caps
from demur.optimize.cascade.costs import Costs, CostsLike
from demur.optimize.cascade.fit import Evidence
from demur.optimize.cascade.weigh import Candidate, best, choose, outcome, payoffs_for_caps, weigh, weigh_and_choose
from demur.programs.calibrator import LogisticCalibrator
from demur.programs.policy import Policy
from demur.reports import CascadeReport, PolicyReport
from demur.risk import Risk, RiskLike

FITTING_SHARE = 0.4  # of the questions, under caps: the others certify them
AS_IT_IS = LogisticCalibrator(1, 0)


def calibrate_models(
    log: ModelLog, risk: RiskLike, model_cost: CostsLike, max_error: float | None, max_refusals: float | None
) -> Policy:
    from demur.optimize.calibrate import calibrate_log

    stakes, caps = Risk.parse(risk), checked_caps(max_error, max_refusals)
    evidence = _evidence(log, Costs.parse(model_cost, log.models))
    is_capped = caps != (None, None)
    fitting = evidence.questions <= (FITTING_SHARE if is_capped else 1) * evidence.questions.max()
    seen, unseen = evidence[fitting], evidence[~fitting]
    weighed = weigh_and_choose(seen, stakes, *caps)
    order = weighed.chosen.order
    fixed = payoffs_for_caps(weighed.fit, order, stakes, *caps)
    if is_capped:  # to the caps, the whole cascade is one model with one confidence
        ran = outcome(order, weighed.fit.run(order, unseen, stakes, fixed), unseen, stakes)
        whole = Log(np.nan_to_num(ran.ends.probability), ran.right, log.scale)
        whole.repeats = _repeats(unseen)
        policy = calibrate_log(whole, stakes, *caps)
    else:
        policy = Policy(AS_IT_IS, stakes, None, log.scale, _report(weighed.candidates, seen, stakes))
    at_own_payoffs = {one.order: one for one in weigh(seen, stakes)} if is_capped else {}
    shown = [at_own_payoffs.get(one.order, one) for one in weighed.candidates]
    cascade = _cascade_report(weighed.candidates, shown, order, seen, stakes)
    return replace(
        policy,
        report={**policy.report, "answers_from": None, "cascade": cascade},
        handover=weighed.fit.handover(order, fixed),
        offered=log.models,
        takes_answers=log.answers is not None and len(order) > 1,
    )


def _evidence(log: ModelLog, costs: Costs) -> Evidence:
    """In an order that does not depend on the file's."""
    if costs.in_dollars:
        raise InputError("A log holds no tokens, so give each model's cost as --model-cost NAME=COST.")
    numbers = np.unique(log.ids, return_inverse=True)[1]
    seed = zlib.crc32(np.nan_to_num(log.confidences).astype("<f8").tobytes())
    questions = np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers]
    charges = np.tile([costs.of_a_call(model) for model in log.models], (len(questions), 1))
    return Evidence(log.models, log.confidences, log.correct, charges, questions, log.answers)[np.argsort(questions)]


def _repeats(rows: Evidence) -> Repeats | None:
    return Repeats.of(rows.questions) if rows.worth < 1 else None


def _report(candidates: list[Candidate], rows: Evidence, risk: Risk) -> PolicyReport:
    """Each fold is decided by the order that the other folds would choose, so the choice does not flatter it."""
    raw, (right, answered, failed) = np.zeros(len(rows.raw)), np.zeros((3, len(rows.raw)), dtype=bool)
    for out in (rows.folds == fold for fold in np.unique(rows.folds)):
        its = choose(candidates, rows.worth, ~out)
        raw[out], right[out] = np.nan_to_num(its.ends.probability[out]), its.right[out]
        answered[out], failed[out] = its.answered[out], its.failed[out]
    return policy_report(raw, right, risk, answered, answered, None, _repeats(rows), failed)


def _cascade_report(
    candidates: list[Candidate], shown: list[Candidate], chosen: tuple[int, ...], rows: Evidence, risk: Risk
) -> CascadeReport:
    def names(order: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(rows.names[at] for at in order)

    def measured(one: Candidate) -> Measured:
        by = [rows.names[at] if answered else None for at, answered in zip(one.ends.whose, one.answered, strict=True)]
        lost = {
            rows.names[at]: np.isnan(rows.raw[one.ends.asked > place, at]).sum() for place, at in enumerate(one.order)
        }
        return Measured(one.earned, one.spent, by, {name: int(count) for name, count in lost.items() if count})

    single, cascade = best(candidates)
    listed = {
        names(one.order): measured(one)
        for one in shown
        if len(one.order) == 1 or one.order == (cascade or single).order
    }
    costs, where = dict(zip(rows.names, rows.costs, strict=True)), f"Cross-validated on {len(rows.raw):,} questions"
    evidence = rows.worth * len(rows.raw)
    return cascade_report(listed, names(chosen), names(single.order), costs, len(candidates), risk, evidence, where)
