"""The steps of a compile that call the model: find a program, certify its caps, and test it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import dspy

from demur.console import say
from demur.errors import ModelError, OutOfCalls
from demur.eval.scoring.runner import Result
from demur.eval.tracking import Tracker
from demur.models.meter import Purse
from demur.optimize.calibration.chain import capped, variant
from demur.optimize.memory.search import FoundWithMemory, with_memory
from demur.optimize.module.traces import as_it_came, probe
from demur.optimize.plan import Plan
from demur.optimize.refit import among_equals, refit
from demur.optimize.search.dspy_optimizers import tune
from demur.optimize.search.optimizer import Found, RiskSearch, Trial
from demur.optimize.search.probe import gives_logprobs
from demur.optimize.search.tuned import finish_tuned
from demur.options import DEFAULT_OPTIMIZER
from demur.programs.baselines import hand_written, hand_written_chain
from demur.programs.chain import Chain
from demur.programs.skills.adviser import SHORTLIST
from demur.programs.skills.memory import calls_a_model, made_ready, memory_of
from demur.programs.skills.module import module_of
from demur.reports import CapsReport, TrialFigures


def find_program(plan: Plan, tracker: Tracker) -> Found:
    """Search, or refit. The test split is not touched."""
    with _holding_back_the_test(plan):
        return _find(plan, tracker)


@contextmanager
def _holding_back_the_test(plan: Plan) -> Iterator[None]:
    """Its share of any cap on calls or cost."""
    meter, budget = plan.runner.model.meter, plan.budget
    purse = meter.purse or Purse()
    calls, dollars = meter.max_calls, purse.max_cost
    meter.max_calls = None if calls is None else calls - budget.most_for_test
    purse.max_cost = dollars and dollars * (1 - (budget.likely_for_test + budget.certify) / budget.likely())
    try:
        yield
    finally:
        meter.max_calls, purse.max_cost = calls, dollars


def apply_caps(plan: Plan, found: Found) -> tuple[Found, CapsReport | None]:
    options = plan.options
    if options.max_error is None and options.max_refusals is None:
        return found, None
    plan.runner.ticker.stage("Certifying the caps", remaining=plan.budget.certify + plan.budget.likely_for_test)
    seen, caps = plan.split.validation, (options.max_error, options.max_refusals)
    affordable = max(plan.budget.certify - len(plan.split.frequent), 0)
    unseen = plan.split.certify[:affordable] if calls_a_model(found.winner) else plan.split.certify
    if isinstance(found, FoundWithMemory) and (memory := memory_of(found.winner)):
        for row in plan.split.frequent:  # they will come again, and be met as the shipped memory meets them
            memory.recalled.pop(row.question, None)
        memory.read_ahead(row.question for row in (*unseen, *plan.split.frequent))
        if not calls_a_model(
            found.winner
        ):  # it costs nothing to go by every row that it can meet as if for the first time
            frequent = set(map(plan.dataset.task.digest, plan.split.frequent))
            held_out = (row for row in plan.dataset.questions if row.question in found.learnt.held_out)
            seen = [row for row in held_out if plan.dataset.task.digest(row) not in frequent]
    winner, described = capped(found.winner, seen, unseen, plan.runner, *caps, plan.split.frequent)
    return replace(found, winner=winner), described


def methods_to_test(plan: Plan, found: Found) -> dict[str, dspy.Module]:
    uncapped = variant(found.winner, caps=None) if found.winner.caps else None
    chains = {"compiled": found.winner, "uncapped": uncapped, "calibrated": found.baseline}
    methods: dict[str, dspy.Module] = {name: chain for name, chain in chains.items() if chain}
    if module := plan.module:  # asked as the first trial asked it, so that the two share their calls
        first = module_of(found.baseline or found.winner) or module
        asked = module.asking_for_logprobs(plan.dataset.task.labels) if first.logprobs else module
        methods["module"] = as_it_came(asked, plan.dataset.task)
    if plan.before:
        methods["previous"] = made_ready(plan.before, (row.question for row in plan.split.test))
    for name in reversed(plan.budget.preset.methods) if plan.lists_labels and not module else ():
        methods[name] = hand_written(name, plan.dataset.task, reasoning=bool(plan.options.reasoning))
    if isinstance(found, FoundWithMemory):
        found.learnt.memory.read_ahead(row.question for row in plan.split.test)
        if calls_a_model(found.winner):
            methods["memory"] = found.alone
    return methods


def score_on_test(plan: Plan, methods: Mapping[str, dspy.Module]) -> dict[str, list[Result]]:
    """Every method on the same questions. A program that makes no call goes on to any further test rows."""
    plan.runner.ticker.stage("Scoring on held-out questions", remaining=plan.budget.likely_for_test)
    plan.runner.tracer.name(methods.items())
    results: dict[str, list[Result]] = {name: [] for name in methods}
    test = plan.split.test[: plan.budget.rows.test] if plan.has_model else plan.split.test
    ours = results["compiled"]
    try:
        for row in plan.runner.run_each([(method, plan.risk) for method in methods.values()], test):
            for name, result in zip(methods, row, strict=True):
                results[name].append(result)
    except OutOfCalls:  # retries used up the reserve
        if not ours:
            raise
        say(f"The cap on calls or cost ran out after {len(ours)} of the {len(test)} test questions.")
    if len(causes := [result.error for result in ours if result.error]) > len(ours) / 2:
        raise ModelError(f"The best program failed on {len(causes)} of {len(ours)} test questions: {causes[-1]}")
    if "memory" not in methods:
        ours += plan.runner.run(methods["compiled"], plan.split.test[max(len(test), len(ours)) :], plan.risk)
    return results


def _find(plan: Plan, tracker: Tracker) -> Found:
    runner, validation = plan.runner, plan.split.validation

    def log(trial: Trial) -> None:
        log_trial(tracker, plan, trial)

    @cache
    def has_logprobs() -> bool:
        task, rows = plan.dataset.task, validation
        if plan.module:
            return probe(plan.module, task, rows, runner)
        if not plan.lists_labels:  # a few labels are enough to find out
            task = replace(task, labels=dict(islice(task.labels.items(), SHORTLIST)))
            rows = [replace(row, choices=tuple(task.labels)) for row in validation]
        return "answer" not in (plan.options.parts or {}) and gives_logprobs(runner, task, rows)

    search = partial(_search, plan, has_logprobs, log)
    if plan.previous:
        search = partial(_refit, plan, plan.previous, has_logprobs, log)
    if not plan.embedder:
        return search()
    searches = plan.lists_labels and not memory_of(plan.previous)
    return with_memory(plan, plan.embedder, has_logprobs, search if searches else None, log)


def _refit(plan: Plan, previous: Chain, has_logprobs: Callable[[], bool], log: Callable[[Trial], None]) -> Found:
    plan.runner.ticker.stage("Refitting")
    # The old calibrator says nothing of another model, or of a part that may have been replaced.
    still_holds = plan.before and (plan.module or not plan.options.parts)
    earlier = len(plan.fitted_before) if still_holds else 0
    rows, weights = plan.split.validation, plan.dataset.weights
    rows = among_equals(previous, rows, weights, plan.runner) if weights else rows
    found = refit(previous, rows, plan.runner, has_logprobs=has_logprobs(), earlier_labels=earlier)
    log(found.trials[0])
    return found


def _search(plan: Plan, has_logprobs: Callable[[], bool], log: Callable[[Trial], None]) -> Found:
    options, parts = plan.options, plan.options.parts or {}
    runner, split, preset = plan.runner, plan.split, plan.budget.preset
    searching, searched = options.optimizer == DEFAULT_OPTIMIZER, split.validation

    def started(number: int) -> None:
        runner.tracer.stage = f"trial {number + 1}"
        runner.ticker.stage(f"Trial {number + 1} of {preset.trials}", remaining=plan.budget.likely(number))

    started(0)
    student = hand_written_chain(plan.dataset.task, reasoning=bool(options.reasoning), risk=plan.risk)
    for skill, part in parts.items():
        setattr(student, skill, part)
    found = RiskSearch(
        runner,
        trials=preset.trials if searching else 1,
        demo_sets=preset.demo_sets if options.demos else 0,
        seed=options.seed,
        has_logprobs=has_logprobs(),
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
        later_sets=preset.later_sets,
    ).search(student, split.train, searched)
    if searching:
        return found

    runner.ticker.stage(f"Running {options.optimizer}")
    tries = max(preset.trials - preset.demo_sets, 3)  # DSPy scores each on every row, where the race drops most
    tuned = tune(options.optimizer, student, split.train, searched, runner, trials=tries, seed=options.seed)
    found = finish_tuned(tuned, found, searched, runner, call_cost=options.call_cost, max_error=options.max_error)
    for trial in found.trials[1:]:
        log(trial)
    return found


def log_trial(tracker: Tracker, plan: Plan, trial: Trial) -> None:
    """Only a trial that saw every validation row has a score, since MLflow sets one metric's values side by side."""
    settings = {name.replace("_demos", "_demo_set"): value for name, value in trial.settings.items()}
    params = {**plan.job_params, **settings, **trial.program, "study": plan.study_name, "pruned": trial.pruned}
    metrics: dict[str, object] = {f"log_loss_on_first_{rows}": loss for rows, loss in trial.log_losses.items()}
    if len(trial.assessment.points) == len(plan.split.validation):
        metrics["validation"] = trial_fields(trial)
    tracker.child(f"trial {trial.number + 1}", "trial", params, metrics)


def trial_fields(trial: Trial) -> TrialFigures:
    found = trial.assessment
    return {"score": found.score, "n": len(found.points), "expected": found.expected, "brier": found.brier}
