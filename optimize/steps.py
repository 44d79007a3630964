"""The steps of a compile once its program is chosen: certify its caps, and test it beside the other methods."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import dspy
import numpy as np

from demur.console import say
from demur.errors import ModelError, OutOfCalls
from demur.eval.reports.cascade import Measured, cascade_report
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import before_costs, breaks_cap, independent, points
from demur.eval.scoring.transcript import Transcribed
from demur.optimize.calibration.chain import capped, variant
from demur.optimize.module_traces import as_it_came
from demur.optimize.periods import in_periods
from demur.optimize.plan import Plan
from demur.optimize.selection import Names, Selection
from demur.programs.baselines import hand_written
from demur.programs.chain import Chain
from demur.programs.handover import MEMORY
from demur.programs.reference import Reference, Spread
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.recall import memory_of
from demur.question import Question
from demur.reports import CapsReport, CascadeReport, Prompt

BLOCK = 32  # questions that the rivals take in turn, so that a run cut short is still paired


def apply_caps(plan: Plan, found: Selection) -> tuple[Selection, CapsReport | None]:
    if plan.caps == (None, None):
        return found, None
    runner, split, budget = found.runner, plan.split, plan.budget
    runner.ticker.stage("Certifying the caps", remaining=budget.certify + budget.likely_for_test)
    runner.tracer.stage = "uncapped"
    if kept := earlier_caps(plan, found):
        return kept
    affordable = max(budget.certify - len(split.frequent), 0)
    unseen = split.certify[:affordable] if found.calls_a_model else split.certify
    made = {**found.made, **found.first_guesses(found.winner, (*unseen, *split.frequent))}
    seen = [*found.traffic, *(row for row in split.old if row.question.strip() in made and not found.calls_a_model)]
    winner, described = capped(found.winner, seen, unseen, runner, *plan.caps, split.frequent, made)
    if split.learns_certify and unseen and memory_of(winner):
        old = sum(bool(row.age) for row in unseen)
        described["notes"].append(
            f"The cap was tested on {len(set(unseen)) - old:,} new rows and {old:,} older ones, each held out of a "
            "memory that has learnt them all. So its 95% is approximate, and is for traffic like that mixture."
        )
    return replace(found, winner=winner), described


def earlier_caps(plan: Plan, found: Selection) -> tuple[Selection, CapsReport] | None:
    """A refitted model's own, if its raw confidences are what they were and the new labels do not refute its cap."""
    old: Any = plan.before and plan.before.chain
    if not (old and old.caps and not plan.split.certify and (old.caps.max_error, old.caps.max_refusals) == plan.caps):
        return None
    if getattr(old.calibrator, "confidences", None) != getattr(found.winner.calibrator, "confidences", ()):
        return None
    winner = variant(found.winner, caps=old.caps, expected_value=ExactExpectedValue())
    results = found.runner.run(variant(winner, calibrator=old.calibrator), found.traffic, plan.risk)
    if breaks_cap(results, old.caps.max_error):
        return None
    note = "The caps stay as they were certified. The new labels are too few to do that again, and do not refute them."
    certified = None if old.caps.max_error is None else bool(old.caps.certified)
    caps = {"max_error": old.caps.max_error, "max_refusals": old.caps.max_refusals, "certified": certified}
    return replace(found, winner=winner), cast(
        CapsReport, caps | {"labels_needed": None, "conflict": False, "notes": [note]}
    )


def methods_to_test(plan: Plan, found: Selection) -> dict[str, dspy.Module]:
    uncapped = variant(found.winner, caps=None) if found.winner.caps else None
    chains = {"compiled": found.winner, "uncapped": uncapped, "calibrated": found.baseline}
    methods: dict[str, dspy.Module] = {name: chain for name, chain in chains.items() if chain}
    module = plan.module
    if module and plan.lists_labels:  # asked as the first trial asked it, so that the two share their calls
        has_logprobs = any(getattr(one.answer, "logprobs", False) for one in found.stages)
        asked = module.asking_for_logprobs(plan.dataset.task.labels) if has_logprobs else module
        methods["module" if plan.options.module is not None else "no-risk"] = as_it_came(asked, plan.dataset.task)
    if plan.before:
        methods["previous"] = plan.before
    for name in reversed(plan.budget.preset.methods) if plan.lists_labels and not module else ():
        methods[name] = hand_written(name, plan.dataset.task, reasoning=bool(plan.options.reasoning))
    if found.calls_a_model and (MEMORY,) in found.rivals:
        methods[MEMORY] = found.rivals[MEMORY,][1]
    return methods


def score_on_test(
    plan: Plan, found: Selection, methods: Mapping[str, dspy.Module]
) -> tuple[dict[str, list[Result]], list[Prompt]]:
    """Every method on the same questions, and what the winner sent for one. If it is free, it goes on to any others."""
    runner, rows = found.runner, plan.split.test
    runner.ticker.stage("Scoring on held-out questions", remaining=plan.budget.likely_for_test)
    test = rows[: plan.budget.rows.test] if plan.has_model else rows
    rows = test if found.calls_a_model else rows
    ready = {name: found.ready(method, rows) for name, method in methods.items()}
    ready["compiled"] = transcribed = Transcribed(ready["compiled"])
    runner.tracer.name(ready.items())
    results: dict[str, list[Result]] = {name: [] for name in methods}
    ours = results["compiled"]
    try:
        for row in runner.run_each([(method, plan.risk) for method in ready.values()], test):
            for name, result in zip(methods, row, strict=True):
                results[name].append(result)
    except OutOfCalls:  # retries used up the reserve
        if not ours:
            raise
        say(f"The cap on calls or cost ran out after {len(ours)} of the {len(test)} test questions.")
    if len(causes := [result.error for result in ours if result.error]) > len(ours) / 2:
        raise ModelError(f"The best program failed on {len(causes)} of {len(ours)} test questions: {causes[-1]}")
    if not found.calls_a_model:
        ours += runner.run(transcribed, rows[len(ours) :], plan.risk)
    return results, transcribed.prompts


def by_period(plan: Plan, found: Selection, results: dict[str, list[Result]]) -> dict[str, list[Result]]:
    if not (plan.options.time_column and plan.dataset.held_out is None and results["compiled"]):
        return results
    return in_periods(results, _on_traffic(plan, found, found.traffic), plan.risk)


def score_if_recurring(plan: Plan, found: Selection) -> list[Result]:
    """The test again, as it would go if a question's near copies had been seen before it. Only where that is free."""
    if found.calls_a_model or not (found.learning and found.learning.if_recurring):
        return []
    found.runner.tracer.stage = "if copies recur"
    return found.runner.run(found.winner.given(found.learning.if_recurring), plan.split.test, plan.risk)


def score_rivals(plan: Plan, found: Selection, compiled: Sequence[Result]) -> CascadeReport | None:
    """Where models were weighed against costs. `compiled` is what the winner did on the test, without its caps."""
    if not (plan.runners and found.weighing):
        return None
    rows, risk = [result.question for result in compiled[: plan.budget.rows.test]], plan.risk
    found.runner.ticker.stage("Scoring the other models", remaining=len(rows) * (len(found.rivals) - 1))
    results: dict[Names, list[Result]] = {names: [] for names in found.rivals} | {found.names: list(compiled)}
    others = {
        names: (on, found.ready(chain, rows)) for names, (on, chain) in found.rivals.items() if names != found.names
    }
    try:
        for start in range(0, len(rows), BLOCK):
            for names, (runner, chain) in others.items():
                runner.tracer.stage = " → ".join(names)
                results[names] += runner.run(chain, rows[start : start + BLOCK], risk)
    except OutOfCalls:
        if not (rows := rows[:start]):
            raise
    measured = {
        names: Measured(
            np.array(points(before_costs(its[: len(rows)]), risk)),
            np.array([result.cost for result in its[: len(rows)]]) / risk.unit,
            [(result.model or names[0]) if result.action == "answer" else None for result in its[: len(rows)]],
            Counter(name for r in its[: len(rows)] for name in r.failed_stages or names[:1] * bool(r.error)),
        )
        for names, its in results.items()
    }
    weighing, where = found.weighing, f"On {len(rows):,} held-out questions"
    costs = {offer.name: weighing.table.cost_of(at) for at, offer in reversed(list(enumerate(weighing.offers)))}
    single, evidence = weighing.names(weighing.best_single.order), independent(compiled[: len(rows)])
    return cascade_report(measured, found.names, single, costs, len(weighing.candidates), risk, evidence, where)


def _on_traffic(plan: Plan, found: Selection, rows: Sequence[Question]) -> list[Result]:
    """By arithmetic and held-out guesses, which takes few new calls or none. Nothing, if the calls have run out."""
    chain = variant(found.winner, expected_value=ExactExpectedValue())
    found.runner.tracer.stage = "compiled"
    try:
        return found.runner.run(chain.given(found.made), rows, plan.risk)
    except OutOfCalls:
        return []


def reference_of(plan: Plan, found: Selection, shipped: Chain) -> Reference | None:
    """What the program makes of questions like those that it was fitted on. No test row is among them."""
    found = replace(found, winner=variant(found.winner, calibrator=shipped.calibrator))
    rows = found.traffic
    frequent, missing = plan.split.frequent, plan.split.frequent.keys() - set(rows)
    traffic = len(rows) / (1 - sum(frequent[row] for row in missing))
    rows = [*rows, *(row for row in frequent if row in missing for _ in range(round(traffic * frequent[row])))]
    if not (results := _on_traffic(plan, found, rows)):
        return None
    rated = [result for result in results if not result.error]
    guesses, worth = Counter(result.best_guess for result in rated), independent(results) / len(results)
    return Reference(
        Spread.of(np.array([result.confidence for result in rated], dtype=float), worth),
        Spread.of(np.array([result.similarity for result in rated], dtype=float), worth),
        {label: guesses[label] / max(len(rated), 1) for label in found.winner.task.labels},
        1 - len(rated) / len(results),
    )
