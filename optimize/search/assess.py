"""Score a trial on validation questions, with its calibrator fitted out of fold, and pick among trials."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np

from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.score import before_costs, points
from demur.optimize.calibration import choice
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.chain import raw_results, variant
from demur.optimize.calibration.choice import LESSER_NOISE, Merit
from demur.optimize.calibration.diagnosis import diagnose
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.table import Table, priced, reading_of, stakes_of
from demur.programs.calibrator import Uncalibrated
from demur.programs.chain import Chain
from demur.programs.decision import Decision
from demur.programs.inputs import Asked, text_of
from demur.programs.scores import Beliefs, Candidates
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Question
from demur.risk import Risk

LEAST_PROBABILITY = 0.002  # of a right answer, so that one question cannot decide a log loss


@dataclass(frozen=True)
class Assessment:
    points: list[float]  # what each question earned before costs, in the units of S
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

    @property
    def merit(self) -> Merit:
        net = np.array(self.points) - self.charge
        return Merit(net, net + self.value - self.net, self.cost, self.rank)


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
    raw = raw_results(chain, questions, runner)
    table, candidates = Table.of_results([raw], chain.task)
    folds = cross_fit(table, table.groups, partial(fit_calibrator, final_size=final_size or len(raw)))
    held_out = folds.held_out(lambda calibrator, rows: calibrator.read(rows.scores[0]))
    beliefs = held_out if calibrated else Uncalibrated().read(table.scores[0])
    results = _decided(chain, raw, beliefs, candidates, runner)

    chances, ran = np.nan_to_num(held_out.probability), table.scores[0].ran
    answered = np.array([result.action == "answer" for result in results])
    earned = np.array(points(before_costs(results), risk))
    if max_error is not None:
        dropped = answered & ~_within_cap(chances, max_error)
        refusing = [result.earned(risk, "refused") / risk.unit for result in results]
        answered, earned = answered & ~dropped, np.where(dropped, refusing, earned)
    # A last step that departs from the arithmetic may know more than the probability, so there its earnings count.
    risk = priced(risk, stakes_of(results, risk))
    stakes = risk.weigh(held_out)
    is_foretold = answered & (stakes.pays | isinstance(chain.expected_value, ExactExpectedValue))
    expected = np.where(is_foretold, risk.expected_by_row(held_out, stakes.answer)[0] / risk.unit, earned)
    right, failed = table.is_right(held_out.guess), np.array([bool(result.error) for result in results])
    steps = chain.predictors()
    calls = [
        first.spend.calls + last.spend.calls * (last is not first) for first, last in zip(raw, results, strict=True)
    ]
    assessment = Assessment(
        points=earned.tolist(),
        expected=float(expected.mean()),
        brier=float(np.where(failed, 1, (chances - right) ** 2).mean()),
        cost=max(len(steps), *calls) + sum("reasoning" in step.signature.fields for step in steps) / 2,
        demos=sum(len(step.demos) for step in steps),
        charge=call_cost * fmean(calls) / risk.unit,
        doubts=diagnose(_order_of(table, held_out)[ran], right[ran])[1],
        failure=results[int(failed.argmax())].error if failed.mean() > 0.5 else None,
        worth=table.worth,
        losses=list(map(_log_loss, raw)),
    )
    return assessment, variant(chain, calibrator=fit_calibrator(table)) if calibrated else chain


def choose(assessments: Sequence[Assessment]) -> int:
    """The winner's index. One that makes more calls must earn more, and win by more than noise."""

    def is_outdone(one: Assessment) -> bool:
        return any(other.cost < one.cost and other.net >= one.net for other in assessments)

    left = [at for at, one in enumerate(assessments) if not is_outdone(one)]
    return left[choice.choose([assessments[at].merit for at in left], min(one.worth for one in assessments))]


def choose_set(assessments: Sequence[Assessment]) -> int:
    """Among one chain's sets of demonstrations, where log loss is the stand-in.

    They lengthen every prompt, so a set that earns no more than the shortest must lead by more than noise.
    """
    shortest = min(assessments, key=lambda one: one.demos)

    def is_dear(one: Assessment) -> bool:
        return one.demos > shortest.demos and one.net <= shortest.net + 1e-9

    merits = [one.merit._replace(stand_in=np.negative(one.losses), price=is_dear(one)) for one in assessments]
    return choice.choose(merits, assessments[0].worth, LESSER_NOISE)


def noise(first: Assessment, second: Assessment) -> float:
    """The standard error of the difference in S, on the questions that both have seen."""
    return choice.paired_lead(first.points, second.points, min(first.worth, second.worth))[1]


def _order_of(table: Table, held_out: Beliefs) -> np.ndarray:
    """One signal as it came, since each fold puts it on a scale of its own; or several, as they were combined."""
    [scores] = table.scores
    return scores.signals[:, 0] if len(scores.signal_names) == 1 else held_out.raw


def _log_loss(result: Result) -> float:
    """By token probability where there is one. Else the options share what a wrong guess's confidence leaves."""
    question, confidence = result.question, result.confidence
    if confidence is None:
        probability = 0.0
    elif any(result.token_probabilities.values()) and question.choices:
        probability = result.token_probabilities.get(str(question.answer), 0) / sum(result.token_probabilities.values())
    else:
        probability = confidence if result.guess_is_right else (1 - confidence) / max(len(question.choices) - 1, 3)
    return -float(np.log(max(probability, LEAST_PROBABILITY)))


def _within_cap(chances: np.ndarray, cap: float) -> np.ndarray:
    """About what an error cap will leave of the answers. At a low risk, only this shows what a signal is worth."""
    ordered = np.sort(chances)[::-1]
    answers = np.sum(np.cumsum(ordered) >= np.arange(1, len(ordered) + 1) * (1 - cap))
    within: np.ndarray = chances >= (ordered[answers - 1] if answers else np.inf)
    return within


def _decided(
    chain: Chain, raw: Sequence[Result], beliefs: Beliefs, candidates: Sequence[Candidates], runner: Runner
) -> list[Result]:
    """Each row's last step. No guess or confidence is paid for twice."""
    risk = Risk.parse(chain.risk)

    def conclude(row: int, question: Asked, choices: list[str], risk: Risk) -> Decision:
        reading, stakes = reading_of(raw[row]), raw[row].priced or risk
        return chain.conclude(text_of(question), choices, reading, beliefs[row : row + 1], candidates[row], stakes)

    def decide(row: int) -> Result:
        if raw[row].error:
            return raw[row]
        return replace(runner.decide_untraced(partial(conclude, row), raw[row].question, risk), priced=raw[row].priced)

    return runner.each(decide, range(len(raw)), is_quick=not chain.expected_value.predictors())
