"""Fit the numbers in a chain, from what it did on labelled questions: its weights, calibrator and caps."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.skills import confidences
from demur.optimize.calibration.caps import describe_caps, fit_caps
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.calibration.folds import fold_numbers
from demur.optimize.calibration.weights import fit_bias, fit_combiner, fit_runners_up
from demur.payoffs import LabelRisk
from demur.programs.calibrator import CurveCalibrator
from demur.programs.cascade import Cascade
from demur.programs.chain import Chain
from demur.programs.decision import Guess
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer, without_bias
from demur.programs.skills.confidence import CombinedConfidence
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Question
from demur.reports import CapsReport
from demur.risk import Risk

Module = TypeVar("Module")


def raw_results(chain: Chain, questions: Sequence[Question], runner: Runner) -> list[Result]:
    """With nothing fitted. Only guesses and confidences are wanted, so the last step need not cost a call."""
    risk = Risk.parse(chain.risk).plain
    bare = variant(_weighted(chain, []), calibrator=None, caps=None, expected_value=ExactExpectedValue(), risk=risk)
    return runner.run(bare, questions, risk)


def variant(chain: Module, **changes: Any) -> Module:
    changed = copy.copy(chain)
    for name, value in changes.items():
        setattr(changed, name, value)
    return changed


def fitted(chain: Chain, results: Sequence[Result], final_size: int = 0) -> Chain:
    """`results` are raw ones. The calibrator sees each only through weights that were fitted on the others."""
    rated = _rated(results)
    chain, unseen = _out_of_fold(chain, rated)
    runners_up = fit_runners_up(unseen) if any(result.token_probabilities for result in rated) else None
    return variant(chain, calibrator=_curve(chain, unseen, final_size), runners_up=runners_up, caps=None)


def unseen_results(chain: Chain, results: Sequence[Result]) -> tuple[Chain, list[Result]]:
    """The fitted chain, and each raw result as read by weights that were fitted without it."""
    unseen = iter(_out_of_fold(chain, _rated(results))[1])
    return fitted(chain, results), [result if result.confidence is None else next(unseen) for result in results]


def reread(chain: Chain, result: Result) -> Result:
    """A raw result, with the guess and the uncalibrated confidence that this chain's weights make of it."""
    if result.confidence is None or isinstance(chain, Cascade):
        return result
    if isinstance(chain.confidence, CombinedConfidence) and result.signals:
        return replace(result, confidence=chain.confidence.combiner(result.signals))
    if not _may_have_bias(chain) or not chain.answer.bias:
        return result
    raw = Guess(result.best_guess or "", token_probabilities=result.token_probabilities)
    guess = without_bias(raw, result.question.choices, chain.answer.bias)
    return replace(
        result,
        best_guess=guess.answer,
        guess_is_right=result.question.is_right(guess.answer),
        confidence=guess.token_probabilities[guess.answer],
        token_probabilities=guess.token_probabilities,
    )


def raw_confidence(chain: Chain, result: Result) -> float:
    return reread(chain, result).confidence or 0.0


def evidence(chain: Chain, results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    """The uncalibrated confidence of each raw result that has one, and whether its guess was right."""
    return confidences([reread(chain, result) for result in results])


def capped(
    chain: Chain,
    validation: Sequence[Question],
    unseen: Sequence[Question],
    runner: Runner,
    max_error: float | None,
    max_refusals: float | None,
    frequent: Mapping[Question, float] | None = None,
) -> tuple[Chain, CapsReport]:
    """The chain with its caps, and their part of the report. An error cap is certified on `unseen` alone.

    `frequent` gives the questions that neither list holds, each with its share of the traffic.
    """
    frequent = frequent or {}
    as_ruled = partial(_as_ruled, chain, runner, max_error is not None)
    seen, fresh, often = map(as_ruled, (validation, unseen, list(frequent)))
    planning, sample = ([], seen + fresh) if max_error is None else (_rated(seen), fresh)
    traffic = len(sample) / (1 - sum(frequent.values()))
    copies = [result for result in often for _ in range(math.ceil(traffic * frequent[result.question]))]
    tested = _rated(sample + copies)
    repeats = _repeats(chain, planning + tested, frequent)
    raw, right = confidences(tested)
    # A table's actions follow from the calibrator, so there it must stay as it was when they were certified.
    refits = max_error is not None and chain.calibrator is not None and not isinstance(chain.risk, LabelRisk)
    labelled = _out_of_fold(chain, _rated(raw_results(chain, validation, runner)))[1] if refits else _rated(seen)
    curve = _curve(chain, labelled + _rated(fresh))
    failures = len(sample + copies) - len(tested)
    caps = fit_caps(confidences(planning)[0], raw, right, curve, max_error, max_refusals, failures, None, repeats)
    caps = replace(caps, certified_on=tuple(sorted(set(map(chain.task.digest, unseen)))))
    unit = "labels in the fourth split (see --validation-rows)"
    described = describe_caps(caps, raw, right, len(seen), unit, repeats=repeats)
    if max_error is None:
        described["notes"].append("The search also saw some of the rows that set this cap, so the 95% is approximate.")
    if frequent:
        described["notes"].append("The caps must hold with the frequent questions too, so they were checked on them.")
    last_step = chain.expected_value if max_error is None else ExactExpectedValue()
    return variant(
        chain, caps=caps, calibrator=curve if refits else chain.calibrator, expected_value=last_step
    ), described


def _as_ruled(chain: Chain, runner: Runner, caps_errors: bool, questions: Sequence[Question]) -> list[Result]:
    """The results as the caps will meet them. One that goes to a person whatever the caps say has no confidence."""
    results = [reread(chain, result) for result in raw_results(chain, questions, runner)]
    if not isinstance(risk := chain.risk, LabelRisk):
        return results
    if not caps_errors:
        return [replace(r, confidence=None) if r.best_guess in risk.refuse_labels else r for r in results]
    chosen = runner.run(variant(chain, caps=None, expected_value=ExactExpectedValue()), questions, risk)
    return [
        replace(action, confidence=result.confidence if action.action == "answer" else None)
        for result, action in zip(results, chosen, strict=True)
    ]


def _weighted(chain: Chain, results: Sequence[Result]) -> Chain:
    if isinstance(chain, Cascade):  # its raw confidence is the pooled one, so its stages' weights stay as they are
        return chain
    if isinstance(chain.confidence, CombinedConfidence):
        return variant(chain, confidence=CombinedConfidence(chain.confidence.signals, fit_combiner(results)))
    return variant(chain, answer=variant(chain.answer, bias=fit_bias(results))) if _may_have_bias(chain) else chain


def _may_have_bias(chain: Chain) -> bool:
    """Taking out a bias can change the guess, and any other signal would then have to be asked again."""
    return type(chain.answer) is Answer and type(chain.confidence) is TokenProbability


def _out_of_fold(chain: Chain, results: Sequence[Result]) -> tuple[Chain, list[Result]]:
    """The chain with its weights, and each result as read by weights that were fitted without it."""
    whole = _weighted(chain, results)
    combines = isinstance(chain.confidence, CombinedConfidence) and len(chain.confidence.signals) > 1
    if not combines and not (_may_have_bias(chain) and whole.answer.bias):  # no label had a say in the order
        return whole, [reread(whole, result) for result in results]
    folds = fold_numbers([chain.task.digest(result.question) for result in results])
    others = {fold: [result for result, at in zip(results, folds, strict=True) if at != fold] for fold in set(folds)}
    chains = {fold: _weighted(chain, rows) for fold, rows in others.items()}
    unseen = [reread(chains[fold], result) for result, fold in zip(results, folds, strict=True)]
    if not combines and _accuracy_of_the_surest(unseen) <= _accuracy_of_the_surest(results):
        return _weighted(chain, []), list(results)  # a bias may be real, and taking it out still not help
    return whole, unseen


def _accuracy_of_the_surest(results: Sequence[Result]) -> float:
    """Averaged over every number of answers that might be given."""
    raw, right = confidences(results)
    return float(np.mean(np.cumsum(right[np.argsort(-raw, kind="stable")]) / np.arange(1, len(raw) + 1)))


def _curve(chain: Chain, results: Sequence[Result], final_size: int = 0) -> CurveCalibrator:
    return fit_curve(*confidences(results), final_size, _repeats(chain, results, {}).worth)


def _repeats(chain: Chain, results: Sequence[Result], frequent: Mapping[Question, float]) -> Repeats:
    numbers = np.unique([chain.task.digest(result.question) for result in results], return_inverse=True)[1]
    return Repeats(numbers, np.array([result.question in frequent for result in results], dtype=bool))


def _rated(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.confidence is not None]
