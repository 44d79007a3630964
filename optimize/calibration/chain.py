"""Score a chain's stage on labelled questions, and give the chain its calibrator and its caps."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.scoring.runner import Result, Runner
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.caps import describe_caps, fit_caps
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.calibration.folds import group_numbers
from demur.optimize.calibration.table import Table
from demur.programs.calibrator import Uncalibrated
from demur.programs.chain import Chain
from demur.programs.decision import Decision, Guess
from demur.programs.inputs import Asked, text_of
from demur.programs.once import sharing
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.stage_calibrator import StageCalibrator
from demur.question import Question
from demur.reports import CapsReport
from demur.risk import Risk

Module = TypeVar("Module")
Guesses = Mapping[str, Guess]  # by the question's text
NO_GUESSES: Guesses = {}


def variant(chain: Module, **changes: Any) -> Module:
    changed = copy.copy(chain)
    for name, value in changes.items():
        setattr(changed, name, value)
    return changed


def raw_results(
    chain: Chain,
    questions: Sequence[Question],
    runner: Runner,
    made: Guesses = NO_GUESSES,
    earlier: Guesses = NO_GUESSES,
) -> list[Result]:
    """Each question's guess and raw confidence, from the chain's first stage alone.

    `made` holds guesses that the stage has made already, and `earlier` those of a stage that it builds on.
    """

    def read(question: Asked, choices: list[str], risk: Risk) -> Decision:
        text = text_of(question)
        reading, error = chain.read(question, choices, made.get(text), earlier.get(text))
        decision = Decision.failure(error, risk, reading.guess) if error else Decision.of(True, "", risk, *reading)
        decision = chain.with_stakes(decision, risk, question) if risk.function else decision
        decision.reading = reading
        return decision

    risk = Risk.parse(chain.risk)
    with sharing():  # among rows that are fields of one record
        return runner.run(read, questions, risk if risk.is_by_row else risk.plain)


def fitted(chain: Chain, results: Sequence[Result], final_size: int = 0) -> Chain:
    """The chain with a calibrator for those raw results, and no caps."""
    table, _ = Table.of_results([results], chain.task)
    return variant(chain, calibrator=fit_calibrator(table, final_size), caps=None)


def evidence(chain: Chain, results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    """For each raw result that has one, the confidence that the chain's curve sees, and whether its guess was right."""
    table, _ = Table.of_results([results], chain.task)
    beliefs = (chain.calibrator or Uncalibrated()).read(table.scores[0])
    return beliefs.raw[table.scores[0].ran], table.is_right(beliefs.guess)[table.scores[0].ran]


def raw_confidence(chain: Chain, result: Result) -> float:
    return float(evidence(chain, [result])[0].sum())


def capped(
    chain: Chain,
    validation: Sequence[Question],
    unseen: Sequence[Question],
    runner: Runner,
    max_error: float | None,
    max_refusals: float | None,
    frequent: Mapping[Question, float] | None = None,
    made: Guesses = NO_GUESSES,
) -> tuple[Chain, CapsReport]:
    """The chain with its caps, and their part of the report. An error cap is certified on `unseen` alone.

    `frequent` gives the questions that neither list holds, each with its share of the traffic.
    """
    frequent, risk = frequent or {}, Risk.parse(chain.risk)
    by_arithmetic = variant(chain, caps=None, expected_value=ExactExpectedValue()).given(made)
    seen, fresh, often = (
        [_as_ruled(result, risk, max_error is not None) for result in runner.run(by_arithmetic, rows, risk)]
        for rows in (validation, unseen, list(frequent))
    )
    planning, sample = ([], seen + fresh) if max_error is None else (_rated(seen), fresh)
    traffic = len(sample) / (1 - sum(frequent.values()))
    copies = [result for result in often for _ in range(math.ceil(traffic * frequent[result.question]))]
    tested, labelled = _rated(sample + copies), _rated(seen + fresh)
    repeats = _repeats(chain, planning + tested, frequent)
    raw, right = _columns(tested)
    curve = fit_curve(*_columns(labelled), worth=_repeats(chain, labelled, {}).worth)
    failures = len(sample + copies) - len(tested)
    caps = fit_caps(_columns(planning)[0], raw, right, curve, max_error, max_refusals, failures, None, repeats)
    caps = replace(caps, certified_on=tuple(sorted(set(map(chain.task.digest, unseen)))))
    unit = "labels in the fourth split (see --validation-rows)"
    described = describe_caps(caps, raw, right, len(seen), unit, repeats=repeats)
    if frequent:
        described["notes"].append("The caps must hold with the frequent questions too, so they were checked on them.")
    if max_error is None:
        described["notes"].append("The search also saw some of the rows that set this cap, so the 95% is approximate.")
        return variant(chain, caps=caps), described
    # A curve alone can learn from these rows too. Where the actions follow from it, it stays as certified.
    calibrator = chain.calibrator
    if isinstance(calibrator, StageCalibrator) and not (calibrator.bias or calibrator.combiner or _leaves_rows(risk)):
        calibrator = StageCalibrator.around(curve, runners_up=calibrator.runners_up)
    return variant(chain, caps=caps, calibrator=calibrator, expected_value=ExactExpectedValue()), described


def _leaves_rows(risk: Risk) -> bool:
    """Whether the payoffs refuse some rows that a threshold would answer."""
    return risk.is_by_label or risk.is_by_row


def _as_ruled(result: Result, risk: Risk, caps_errors: bool) -> Result:
    """A result that goes to a person whatever the caps say has no confidence."""
    is_left = caps_errors and _leaves_rows(risk) and result.action == "refuse"
    return replace(result, raw=None) if is_left or not risk.may_give(result.best_guess) else result


def _columns(results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([r.raw for r in results], dtype=float), np.array([r.guess_is_right for r in results], dtype=bool)


def _repeats(chain: Chain, results: Sequence[Result], frequent: Mapping[Question, float]) -> Repeats:
    numbers = group_numbers([chain.task.group_of(result.question) for result in results])
    return Repeats(numbers, np.array([result.question in frequent for result in results], dtype=bool))


def _rated(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.raw is not None]
