"""Score a candidate on validation questions, with its calibrator fitted out of fold, and pick among candidates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from demur.eval.results import Result, Runner
from demur.eval.score import points
from demur.optimize.calibration import fit_calibrator, out_of_fold
from demur.programs.calibrator import LogisticCalibrator
from demur.programs.chain import Chain
from demur.programs.decision import Belief, Guess
from demur.programs.expected_value import ExactExpectedValue
from demur.question import Question
from demur.risk import Risk
from demur.threads import ordered_map

NOISE = 2.0  # standard errors: a search makes many comparisons, and some win by luck


@dataclass(frozen=True)
class Assessment:
    points: list[float]  # what each question earned, in the units of S
    expected: float  # the S that the calibrated probabilities expect of the same decisions
    brier: float
    cost: float  # calls for one decision, where reasoning counts half a call more
    demos: int

    @property
    def score(self) -> float:
        return fmean(self.points)

    @property
    def value(self) -> float:
        """What the study maximises. One error moves S a long way; the expected S steadies it."""
        return (self.score + self.expected) / 2

    @property
    def rank(self) -> tuple[float, float, int]:
        """Programs that all refuse everything tie, and the best probabilities then serve other risks best."""
        return round(self.value, 9), -round(self.brier, 9), -self.demos


def assess(
    chain: Chain, questions: Sequence[Question], runner: Runner, *, calibrated: bool = True
) -> tuple[Assessment, Chain]:
    """The assessment, and the chain with a calibrator fitted on all of the questions."""
    risk = Risk.parse(chain.risk)
    raw = runner.run(_variant(chain, None, by_arithmetic=calibrated), questions, risk)
    correct = [bool(result.guess_is_right) for result in raw]
    folds = out_of_fold([result.confidence for result in raw], correct, [chain.task.digest(q) for q in questions])
    chances = [
        0.0 if r.confidence is None else fold.probability(r.confidence) for r, fold in zip(raw, folds, strict=True)
    ]

    results: list[Result] = raw
    calibrator = None
    if calibrated:
        rated = [result for result in raw if result.confidence is not None]
        calibrator = fit_calibrator([r.confidence or 0.0 for r in rated], [bool(r.guess_is_right) for r in rated])
        results = _decided(chain, raw, folds, runner)

    earned = expected = points(results, risk)
    # Any other last step may know more than the probability it is given, which then says little of what it earns.
    if isinstance(chain.expected_value, ExactExpectedValue):
        expected = [
            risk.expected_payoff(chance) / risk.unit if result.action == "answer" else point
            for result, chance, point in zip(results, chances, earned, strict=True)
        ]
    errors = [
        1.0 if r.outcome == "failed" else (p - ok) ** 2 for r, p, ok in zip(results, chances, correct, strict=True)
    ]
    steps = chain.predictors()
    cost = len(steps) + sum("reasoning" in step.signature.fields for step in steps) / 2
    demos = sum(len(step.demos) for step in steps)
    return Assessment(earned, fmean(expected), fmean(errors), cost, demos), _variant(chain, calibrator)


def choose(assessments: Sequence[Assessment]) -> int:
    """The winner's index. Within noise of the best S, the cheapest wins; among those, the steadier measure decides."""
    best = max(assessments, key=lambda assessment: assessment.score)
    level = [index for index, other in enumerate(assessments) if best.score - other.score <= NOISE * noise(best, other)]
    return max(level, key=lambda index: (-assessments[index].cost, assessments[index].rank, -index))


def noise(first: Assessment, second: Assessment) -> float:
    """The standard error of the difference in S, on the questions that both have seen."""
    gaps = [a - b for a, b in zip(first.points, second.points, strict=False)]
    return stdev(gaps) / math.sqrt(len(gaps)) if len(gaps) > 1 else math.inf


def _decided(
    chain: Chain, raw: Sequence[Result], calibrators: Sequence[LogisticCalibrator], runner: Runner
) -> list[Result]:
    """Take each decision again with its fold's calibrator. No guess or confidence is paid for twice."""
    risk, is_arithmetic = Risk.parse(chain.risk), isinstance(chain.expected_value, ExactExpectedValue)

    def again(job: tuple[Result, LogisticCalibrator]) -> Result:
        first, calibrator = job
        if first.error:
            return first
        if not is_arithmetic:
            return runner.decide(_variant(chain, calibrator), first.question, risk)
        guess, belief = Guess(first.best_guess or ""), calibrator(Belief(first.confidence or 0.0))
        decision = chain.weigh(first.question.question, list(first.question.choices), guess, belief, risk)
        return Result.of(first.question, decision, first.spend, runner.match)

    results = []
    for result in ordered_map(again, zip(raw, calibrators, strict=True), 1 if is_arithmetic else runner.threads):
        runner.tick()
        results.append(result)
    return results


def _variant(chain: Chain, calibrator: LogisticCalibrator | None, *, by_arithmetic: bool = False) -> Chain:
    variant: Chain = copy.copy(chain)
    variant.calibrator = calibrator
    if by_arithmetic:  # only the confidences are wanted, so the last step need not cost a call
        variant.expected_value = ExactExpectedValue()
    return variant
