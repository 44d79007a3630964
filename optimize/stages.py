"""The stages that a compile can choose among, and those of a model: its advice to a memory, and itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice
from typing import Any

import dspy

from demur.errors import OutOfCalls, OutOfMoney
from demur.eval.scoring.runner import Result, Runner
from demur.optimize.calibration.chain import Guesses, raw_results
from demur.optimize.calibration.novelty import explored
from demur.optimize.calibration.orders import Offer
from demur.optimize.module_traces import probe
from demur.optimize.plan import Plan
from demur.optimize.refit import among_equals, refit
from demur.optimize.search.dspy_optimizers import tune
from demur.optimize.search.optimizer import Found, RiskSearch, Trial
from demur.optimize.search.probe import gives_logprobs
from demur.optimize.search.tuned import finish_tuned
from demur.options import DEFAULT_OPTIMIZER
from demur.programs.baselines import hand_written_chain
from demur.programs.chain import Chain
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import GuessConfidence
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.shortlist import SHORTLIST, ShortlistAnswer
from demur.programs.stage_calibrator import Copies
from demur.question import Question

FEWEST_ADVISED = 10  # validation rows on which a model's advice is worth trying

LogTrial = Callable[[Plan, Trial], None]


@dataclass(frozen=True)
class Learning:
    """Of a first skill that learns even the rows that test it."""

    skill: dspy.Module
    shipped: dspy.Module  # the same, or one that has also learnt the newest rows
    tested: Guesses  # at the test rows that it has learnt, each made without its group
    if_recurring: Guesses  # and made without the row alone, where many have near copies
    copies: Copies | None  # how far to trust it on a near copy of a row
    calibrated_on: Sequence[Question]
    explored: int  # how many rows its labels were picked among, if they were

    def finish(self, calibrator: Any) -> Any:
        """With what its table of scores cannot show."""
        if self.explored:
            calibrator = explored(calibrator, len(self.skill.task.vocabulary), self.explored)
        return replace(calibrator, copies=self.copies)


@dataclass(frozen=True)
class Stage:
    offer: Offer
    chain: Chain
    runner: Runner
    rows: Sequence[Question]  # that it can score without having been fitted on them; the validation rows come first
    made: Guesses = field(default_factory=dict)  # its guesses at those of them that it has learnt
    earlier: Guesses = field(default_factory=dict)  # the guesses that it builds on
    search: Found | None = None  # that chose its prompts, and fitted its chain
    learning: Learning | None = None

    def held_out(self) -> list[Result]:
        return raw_results(self.chain, self.rows, self.runner, self.made, self.earlier)


def model_stages(plan: Plan, memory: Stage | None, log: LogTrial) -> tuple[list[Stage], bool]:
    """For the plan's one model. Also says whether a cap on calls or cost cut this short."""
    name, runner, validation = plan.runner.model.card.name, plan.runner, plan.split.validation
    has_logprobs, stages = cache(partial(_gives_logprobs, plan)), []
    try:
        with _holding_back_the_test(plan):
            if memory and not plan.module and plan.budget.advice >= min(FEWEST_ADVISED, len(validation)):
                runner.ticker.stage("Trying the model's advice", remaining=plan.budget.advice + plan.budget.likely())
                runner.tracer.stage = "advice"
                stage = _adviser(plan, memory, has_logprobs())
                stage.held_out()  # while the test's calls are held back
                stages.append(stage)
            if plan.previous or (plan.lists_labels and not plan.options.from_program):
                found, rows = _found(plan, has_logprobs(), partial(log, plan))
                stages.append(Stage(Offer(name), found.winner, runner, rows, search=found))
    except OutOfCalls:
        if not memory:
            raise
        return stages, True
    return stages, any(stage.search and stage.search.ran_out for stage in stages)


def _found(plan: Plan, has_logprobs: bool, log: Callable[[Trial], None]) -> tuple[Found, Sequence[Question]]:
    """With its validation rows. If the money runs out in the first trial, those are the rows that it has paid for."""
    rows = plan.split.validation
    try:
        return (_refit if plan.previous else _search)(plan, has_logprobs, log), rows
    except OutOfMoney:
        fewer = rows[: len(rows) * 3 // 4]
        if len(fewer) < FEWEST_ADVISED or plan.options.storage:  # other workers need trials on the same rows
            raise
        found, paid_for = _found(replace(plan, split=replace(plan.split, validation=fewer)), has_logprobs, log)
        return replace(found, ran_out=True), paid_for


def _adviser(plan: Plan, memory: Stage, has_logprobs: bool) -> Stage:
    """It is asked about every row, so that what is fitted serves any payoffs."""
    task = plan.dataset.task
    confidence = TokenProbability() if has_logprobs else GuessConfidence()
    answer = ShortlistAnswer(Answer(task, logprobs=has_logprobs))
    chain = Chain(answer, confidence, ExactExpectedValue(), task=task, risk=plan.risk)
    offer = Offer(plan.runner.model.card.name, builds_on_first=True)
    return Stage(offer, chain, plan.runner, plan.split.validation[: plan.budget.advice], earlier=memory.made)


@contextmanager
def _holding_back_the_test(plan: Plan) -> Iterator[None]:
    """Its share of any cap on calls or cost."""
    meter, budget = plan.runner.model.meter, plan.budget
    calls = meter.max_calls
    meter.max_calls = None if calls is None else calls - budget.most_for_test
    try:
        with meter.purse.holding_back((budget.likely_for_test + budget.certify) / budget.likely()):
            yield
    finally:
        meter.max_calls = calls


def _gives_logprobs(plan: Plan) -> bool:
    task, rows = plan.dataset.task, plan.split.validation
    if plan.module:
        return probe(plan.module, task, rows, plan.runner)
    if not plan.lists_labels:  # a few labels are enough to find out
        task = replace(task, labels=dict(islice(task.labels.items(), SHORTLIST)))
        rows = [replace(row, choices=tuple(task.labels)) for row in rows]
    return "answer" not in (plan.options.parts or {}) and gives_logprobs(plan.runner, task, rows)


def _refit(plan: Plan, has_logprobs: bool, log: Callable[[Trial], None]) -> Found:
    assert plan.previous
    plan.runner.ticker.stage("Refitting")
    plan.runner.tracer.stage = "refit"
    # The old calibrator says nothing of another model, or of a part that may have been replaced.
    still_holds = plan.before and not plan.options.rename and (plan.module or not plan.options.parts)
    earlier = len(plan.fitted_before) if still_holds else 0
    rows, weights = plan.split.validation, plan.dataset.weights
    rows = among_equals(plan.previous, rows, weights, plan.runner) if weights else rows
    found = refit(plan.previous, rows, plan.runner, has_logprobs=has_logprobs, earlier_labels=earlier)
    log(found.trials[0])
    return found


def _search(plan: Plan, has_logprobs: bool, log: Callable[[Trial], None]) -> Found:
    options, runner, split, preset = plan.options, plan.runner, plan.split, plan.budget.preset
    searching = options.optimizer == DEFAULT_OPTIMIZER

    def started(number: int) -> None:
        runner.tracer.stage = f"trial {number + 1}"
        runner.ticker.stage(f"Trial {number + 1} of {preset.trials}", remaining=plan.budget.likely(number))

    started(0)
    student = hand_written_chain(plan.dataset.task, reasoning=bool(options.reasoning), risk=plan.risk)
    for skill, part in (options.parts or {}).items():
        setattr(student, skill, part)
    found = RiskSearch(
        runner,
        trials=preset.trials if searching else 1,
        demo_sets=preset.demo_sets,
        later_sets=preset.later_sets,
        seed=options.seed,
        has_logprobs=has_logprobs,
        reasoning=bool(options.reasoning),
        thorough=options.auto != "light",
        storage=options.storage,
        study_name=plan.study_name,
        on_start=started,
        on_finish=log,
        signals=options.signals,
        call_cost=options.call_cost,
        most_calls=plan.budget.longest,
        max_error=options.max_error,
    ).search(student, split.train, split.validation)
    if searching:
        return found

    runner.ticker.stage(f"Running {options.optimizer}")
    tries = max(preset.trials - preset.demo_sets, 3)  # DSPy scores each on every row, where the race drops most
    tuned = tune(options.optimizer, student, split.train, split.validation, runner, trials=tries, seed=options.seed)
    judging = {"call_cost": options.call_cost, "max_error": options.max_error}
    found = finish_tuned(tuned, found, split.validation, runner, **judging)
    for trial in found.trials[1:]:
        log(trial)
    return found
