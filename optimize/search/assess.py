"""Score a candidate on validation questions, with its calibrator fitted out of fold, and pick among candidates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import fmean, stdev

from demur.data.repeats import independent_rows
from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.score import points
from demur.optimize.calibration.chain import evidence, fitted, raw_confidence, raw_results, reread, variant
from demur.optimize.calibration.diagnosis import diagnose
from demur.optimize.calibration.folds import fold_numbers
from demur.payoffs import LabelRisk
from demur.programs.chain import Chain
from demur.programs.decision import Belief, Guess
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Question
from demur.risk import Risk
from demur.threads import ordered_map

LEAST_PROBABILITY = 0.002  # of a right answer, so that one question cannot decide a log loss
NOISE = 2.0  # standard errors: a search makes many comparisons, and some win by luck


@dataclass(frozen=True)
class Assessment:
    points: list[float]  # what each question earned, in the units of S
    expected: float  # the S that the calibrated probabilities expect of the same decisions
    brier: float
    cost: float  # calls for one decision, where reasoning counts half a call more
    demos: int
    charge: float = 0.0  # --call-cost for one decision, in the units of S
    doubts: list[str] = field(default_factory=list)  # warnings about the confidence
    failure: str | None = None  # a cause, if most decisions failed
    worth: float = 1.0  # the share of a question's evidence that one row is, where questions recur
    losses: list[float] = field(default_factory=list)  # the log loss of each right answer, before calibration

    @property
    def score(self) -> float:
        return fmean(self.points)

    @property
    def net(self) -> float:
        return self.score - self.charge

    @property
    def log_loss(self) -> float:
        """A stand-in for S that tells sets of demonstrations apart on fewer questions."""
        return fmean(self.losses or [0])

    @property
    def value(self) -> float:
        """What the study maximises. One error moves S a long way; the expected S steadies it."""
        return (self.score + self.expected) / 2 - self.charge

    @property
    def rank(self) -> tuple[float, float, int]:
        """Programs that all refuse everything tie, and the best probabilities then serve other risks best."""
        return round(self.value, 9), -round(self.brier, 9), -self.demos


def assess(
    chain: Chain,
    questions: Sequence[Question],
    runner: Runner,
    *,
    calibrated: bool = True,
    call_cost: float = 0,
    final_size: int = 0,
    max_error: float | None = None,
) -> tuple[Assessment, Chain]:
    """The assessment, and the chain with a calibrator fitted on all of the questions.

    `final_size` is the number of validation questions, where these are only the first of them.
    """
    risk, chain = Risk.parse(chain.risk), variant(chain, calibrator=None, caps=None)
    raw = raw_results(chain, questions, runner) if calibrated else runner.run(chain, questions, risk)
    digests = [chain.task.digest(question) for question in questions]
    folds = fold_numbers(digests)
    by_fold = {
        fold: fitted(chain, [r for r, at in zip(raw, folds, strict=True) if at != fold], final_size or len(raw))
        for fold in set(folds)
    }
    chains = [by_fold[fold] for fold in folds]
    chances = [_chance(its_chain, result) for its_chain, result in zip(chains, raw, strict=True)]
    results = _decided(chains, raw, runner) if calibrated else raw
    if max_error is not None:
        results = _within_cap(results, chances, max_error)

    earned = expected = points(results, risk)
    # Any other last step may know more than the probability it is given, which then says little of what it earns.
    if isinstance(chain.expected_value, ExactExpectedValue) and not isinstance(risk, LabelRisk):
        expected = [
            risk.expected_payoff(chance) / risk.unit if result.action == "answer" else point
            for result, chance, point in zip(results, chances, earned, strict=True)
        ]
    errors = [
        1.0 if result.outcome == "failed" else (chance - bool(result.guess_is_right)) ** 2
        for result, chance in zip(results, chances, strict=True)
    ]
    steps, calls = chain.predictors(), [result.spend.calls for result in results]
    cost = max(len(steps), *calls) + sum("reasoning" in step.signature.fields for step in steps) / 2
    demos = sum(len(step.demos) for step in steps)
    final = fitted(chain, raw) if calibrated else chain
    doubts = diagnose(*evidence(final, raw))[1]
    charge = call_cost * fmean(calls) / risk.unit
    causes = [result.error for result in results if result.error]
    failure = causes[0] if len(causes) > len(results) / 2 else None
    worth = independent_rows(digests) / len(digests)
    losses = [_log_loss(result) for result in raw]
    return Assessment(
        earned, fmean(expected), fmean(errors), cost, demos, charge, doubts, failure, worth, losses
    ), final


def choose(assessments: Sequence[Assessment]) -> int:
    """The winner's index. Within noise of the best S, the cheapest wins; among those, the steadier measure decides."""
    return max(_level(assessments), key=lambda index: (-assessments[index].cost, assessments[index].rank, -index))


def choose_set(assessments: Sequence[Assessment]) -> int:
    """Among one chain's sets of demonstrations. Within noise of the best S, the least log loss wins.

    Demonstrations lengthen every prompt, so they must beat having none by more than noise.
    """
    level = _level(assessments)
    best = min(level, key=lambda index: assessments[index].log_loss)
    plainest = min(level, key=lambda index: (assessments[index].demos, assessments[index].log_loss))
    gains = [a - b for a, b in zip(assessments[plainest].losses, assessments[best].losses, strict=True)]
    error = stdev(gains) / math.sqrt(len(gains) * assessments[best].worth) if len(gains) > 1 else math.inf
    return best if fmean(gains) > error + 1e-9 else plainest


def _level(assessments: Sequence[Assessment]) -> list[int]:
    best = max(assessments, key=lambda assessment: assessment.net)
    return [index for index, other in enumerate(assessments) if best.net - other.net <= NOISE * noise(best, other)]


def noise(first: Assessment, second: Assessment) -> float:
    """The standard error of the difference in S, on the questions that both have seen."""
    gaps = [a - b for a, b in zip(first.points, second.points, strict=False)]
    return stdev(gaps) / math.sqrt(len(gaps) * min(first.worth, second.worth)) if len(gaps) > 1 else math.inf


def _log_loss(result: Result) -> float:
    """By token probability where there is one. Else the options share what a wrong guess's confidence leaves."""
    question, confidence = result.question, result.confidence
    if confidence is None:
        probability = 0.0
    elif result.token_probabilities and question.choices:
        probability = result.token_probabilities.get(str(question.answer), 0) / sum(result.token_probabilities.values())
    else:
        probability = confidence if result.guess_is_right else (1 - confidence) / max(len(question.choices) - 1, 3)
    return -math.log(max(probability, LEAST_PROBABILITY))


def _chance(chain: Chain, result: Result) -> float:
    if result.confidence is None or chain.calibrator is None:
        return 0.0
    return chain.calibrator.probability(raw_confidence(chain, result))


def _within_cap(results: Sequence[Result], chances: Sequence[float], cap: float) -> list[Result]:
    """About what an error cap will leave of the answers. At a low risk, only this shows what a signal is worth."""
    ordered = sorted(chances, reverse=True)
    answers = sum(right >= count * (1 - cap) for count, right in enumerate(accumulate(ordered), 1))
    lowest = ordered[answers - 1] if answers else math.inf
    return [
        replace(result, outcome="refused") if result.action == "answer" and chance < lowest else result
        for result, chance in zip(results, chances, strict=True)
    ]


def _decided(chains: Sequence[Chain], raw: Sequence[Result], runner: Runner) -> list[Result]:
    """Take each decision again with its fold's chain. No guess or confidence is paid for twice."""
    risk, is_arithmetic = Risk.parse(chains[0].risk), isinstance(chains[0].expected_value, ExactExpectedValue)

    def again(job: tuple[Result, Chain]) -> Result:
        first, chain = job
        if first.error:
            return first
        if not is_arithmetic:
            return runner.decide(chain, first.question, risk)
        read, chance = reread(chain, first), _chance(chain, first)
        guess = Guess(read.best_guess or "", token_probabilities=read.token_probabilities)
        belief = Belief(chance, chain.runners_up(guess, first.question.choices, chance) if chain.runners_up else {})
        decision = chain.weigh(first.question.question, list(first.question.choices), guess, belief, risk)
        return Result.of(first.question, decision, first.spend, runner.match)

    results = []
    for result in ordered_map(again, zip(raw, chains, strict=True), 1 if is_arithmetic else runner.threads):
        runner.tick()
        results.append(result)
    return results
