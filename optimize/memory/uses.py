"""Weigh the uses of a memory: alone, with the model's advice where it is unsure, or not at all."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

import dspy
import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from demur.data.repeats import independent_rows
from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.score import points
from demur.optimize.calibration.chain import variant
from demur.optimize.calibration.folds import fold_numbers
from demur.optimize.search.assess import Assessment, choose
from demur.programs.chain import Chain
from demur.programs.decision import Guess
from demur.programs.runners_up import RunnersUp
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.adviser import Adviser
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.memory import Memory
from demur.question import Question
from demur.risk import Risk
from demur.threads import ordered_map

ALWAYS_ASKED_BELOW = 0.7  # even where any answer pays, the model may give a better one
Advice = tuple[Guess, Mapping[str, float], str]  # the memory's guess, the model's support, and the truth


def chain_of(memory: Memory, risk: Risk) -> Chain:
    """A memory's probabilities are calibrated already, so the chain only reads them."""
    chain = Chain(memory, TokenProbability(), ExactExpectedValue(), task=memory.task, risk=risk)
    chain.runners_up = RunnersUp(power=1)
    return chain


def advised(
    alone: Chain, questions: Sequence[Question], runner: Runner, most_calls: int, *, logprobs: bool
) -> tuple[Chain, list[Result]]:
    """The chain with an adviser, and its results, out of fold, on as many of the questions as the calls cover."""
    memory, risk = alone.answer, Risk.parse(alone.risk)
    adviser = Adviser(Answer(memory.task, logprobs=logprobs), max(risk.threshold, ALWAYS_ASKED_BELOW))
    with dspy.context(track_usage=False):  # DSPy complains that a guess has no place for it
        guesses = [memory(row.question, []) for row in questions]
    count = int(np.searchsorted(np.cumsum([adviser.is_asked(guess) for guess in guesses]), most_calls, "right"))
    questions = questions[:count]

    def ask(job: tuple[Question, Guess]) -> Advice | None:
        row, guess = job
        # A call that fails does so again below, and is counted there.
        with suppress(dspy.DSPyError), runner.model.in_use(), dspy.context(track_usage=False):
            return (guess, adviser.support(row.question, guess), str(row.answer)) if adviser.is_asked(guess) else None
        return None

    def fitted(advice: Sequence[Advice | None]) -> Chain:
        trust, weight = _fit_pooling([one for one in advice if one and one[2] in one[0].token_probabilities])
        return variant(alone, answer=variant(memory, adviser=variant(adviser, trust=trust, weight=weight)))

    advice = []
    for one in ordered_map(ask, zip(questions, guesses, strict=False), runner.threads):
        advice.append(one)
        runner.tick()
    folds = fold_numbers([memory.task.digest(row) for row in questions])
    chains = {fold: fitted([one for one, at in zip(advice, folds, strict=True) if at != fold]) for fold in set(folds)}
    return fitted(advice), [runner.decide(chains[at], row, risk) for row, at in zip(questions, folds, strict=True)]


def _fit_pooling(advice: Sequence[Advice]) -> tuple[float, float]:
    """The priors leave the memory about as it is, until the labels show that the model knows more."""
    rows = [
        (
            np.log(np.maximum(list(guess.token_probabilities.values()), 1e-300)),
            np.array([support.get(label, 0) for label in guess.token_probabilities]),
            list(guess.token_probabilities).index(truth),
        )
        for guess, support, truth in advice
    ]

    def loss(powers: np.ndarray) -> float:
        fit = sum(log_softmax(powers[0] * known + powers[1] * support)[gold] for known, support, gold in rows)
        return float(((powers[0] - 1) / 0.3) ** 2 / 2 + (powers[1] / 0.7) ** 2 / 2 - fit)

    trust, weight = minimize(loss, [1, 0], bounds=[(0.05, 2), (0, 5)]).x
    return float(trust), float(weight)


def judged(results: Sequence[Result], risk: Risk, call_cost: float) -> Assessment:
    earned, calls = points(results, risk), fmean(result.spend.calls for result in results)
    brier = fmean(1.0 if r.confidence is None else (r.confidence - bool(r.guess_is_right)) ** 2 for r in results)
    worth = independent_rows(result.question.question for result in results) / len(results)
    return Assessment(earned, fmean(earned), brier, calls, 0, call_cost * calls / risk.unit, worth=worth)


def beats(dearer: Assessment, cheaper: Assessment) -> bool:
    """By more than noise, on the questions that both have seen."""
    shared = min(len(dearer.points), len(cheaper.points))
    cut = [replace(one, points=one.points[:shared], cost=cost) for cost, one in enumerate((cheaper, dearer))]
    return choose(cut) == 1
