"""From logged results to a policy, with no model call."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from demur import conflicts
from demur.data.logs import Log, as_log
from demur.data.model_logs import ModelLog, by_model
from demur.data.payoffs import by_label
from demur.errors import InputError
from demur.models.costs import Costs, CostsLike
from demur.optimize.calibration.caps import checked_caps
from demur.optimize.policy.one_model import CapLimits, policy_for
from demur.optimize.policy.several_models import policy_among
from demur.optimize.policy.tables import labels_of, table_of_log, table_of_models
from demur.programs.policy import Policy
from demur.question import Task
from demur.released import moved_names
from demur.risk import Risk, RiskLike

__getattr__ = moved_names(__name__)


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
    payoffs: Any = None,
    refuse_labels: Sequence[str] = (),
) -> Policy:
    """Fit a policy to logged results. Its `report` holds the cross-validated S, coverage and error rate.

    Args:
        confidences: Each answer's, from 0 to 1 or as a percentage.
        correct: Whether each answer was right. With `answers`, it may hold the right answers instead.
        risk: The payoffs, such as "1,-8".
        max_error: A cap on the error rate among answers, which holds with 95% confidence.
        max_refusals: The same, on the share refused.
        ids: Each row's question or its id. Without them, repeats pass for evidence.
        models: Each row's model. The policy then chooses among them, and is used through `step`.
        model_cost: What a call to each of them costs, by name.
        answers: Each row's answer. Where they are a few labels, each may get a curve of its own. Among several
            models, the policy sees whether they agree.
        payoffs: A table of payoffs by label, as `demur.compile` takes it. It needs `answers`.
        refuse_labels: Labels that always go to a person.

    Example:
        >>> policy = demur.calibrate(log.confidence, log.correct, "1,-4", answers=log.prediction)
        >>> policy.decide(0.9, answer="polite").action
        'answer'
    """
    settings = max_error, max_refusals, payoffs, refuse_labels
    if models is not None:
        log = by_model(as_log(confidences, correct, answers=answers), models, ids)
        return calibrate_models(log, risk, model_cost, *settings)
    if model_cost:
        raise InputError("model_cost is for a log of several models. Give `models` too.")
    return calibrate_log(as_log(confidences, correct, ids=ids, answers=answers), risk, *settings)


def calibrate_log(
    log: Log,
    risk: RiskLike,
    max_error: float | None,
    max_refusals: float | None,
    payoffs: Any = None,
    refuse_labels: Sequence[str] = (),
) -> Policy:
    labels, limits = labels_of(log.answers, log.truths), checked_caps(max_error, max_refusals)
    stakes = _stakes(risk, labels, payoffs, refuse_labels, limits)
    policy = policy_for(table_of_log(log, labels), stakes, limits)
    by_label = bool(getattr(policy.calibrator, "combiner", None))
    if by_label:
        policy.report["answers_from"] = None
        policy.report["notes"].append("The confidence means another thing for each label. Give decide the answer too.")
    return _noted(replace(policy, scale=log.scale, labels=labels, takes_answers=by_label or stakes.is_by_label), log)


def calibrate_models(
    log: ModelLog,
    risk: RiskLike,
    model_cost: CostsLike,
    max_error: float | None,
    max_refusals: float | None,
    payoffs: Any = None,
    refuse_labels: Sequence[str] = (),
) -> Policy:
    labels = labels_of(log.answers, log.truths) if payoffs is not None or refuse_labels else ()
    limits = checked_caps(max_error, max_refusals)
    stakes = _stakes(risk, labels, payoffs, refuse_labels, limits)
    policy = policy_among(table_of_models(log, Costs.parse(model_cost, log.models), labels), log.models, stakes, limits)
    return _noted(
        replace(policy, scale=log.scale, labels=labels, takes_answers=policy.takes_answers or bool(labels)), log
    )


def _stakes(risk: RiskLike, labels: Sequence[str], payoffs: Any, refused: Sequence[str], limits: CapLimits) -> Risk:
    if payoffs is None and not refused:
        return Risk.parse(risk)
    if not labels:
        raise InputError("Payoffs by label need each row's answer, from a few labels: give --answer-column.")
    if limits != (None, None):
        raise InputError(conflicts.POLICY_CAPS)
    return by_label(Risk.parse(risk), Task(labels=dict.fromkeys(labels, "")), payoffs, refused)


def _noted(policy: Policy, log: Log | ModelLog) -> Policy:
    if getattr(policy.risk, "table", ()) and log.truths is None:
        policy.report["notes"].append(
            "The log does not give the true label of a wrong answer, so each is paid the least that it may earn. "
            "For exact figures, name the column of true labels with --correct-column."
        )
    return policy
