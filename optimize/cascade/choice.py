"""In a compile: find a chain for each model, choose one of them or a cascade, and test the others beside it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.errors import OutOfCalls
from demur.eval.reports.cascade import Measured, cascade_report
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import independent, points
from demur.eval.tracking import Tracker
from demur.optimize.calibration.chain import raw_results, unseen_results, variant
from demur.optimize.cascade.costs import Costs
from demur.optimize.cascade.fit import Evidence, Order
from demur.optimize.cascade.weigh import Weighed, best, payoffs_for_caps, weigh_and_choose
from demur.optimize.memory.search import FoundWithMemory
from demur.optimize.plan import Plan
from demur.optimize.search.optimizer import Found
from demur.optimize.steps import find_program
from demur.programs.cascade import Cascade, comparable
from demur.programs.chain import Chain
from demur.programs.handover import MEMORY
from demur.programs.skills.adviser import Adviser
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.reports import CascadeReport

Names = tuple[str, ...]
BLOCK = 32  # questions that the rivals take in turn, so that a run cut short is still paired


@dataclass(frozen=True)
class Choice:
    plan: Plan  # of the one model on which the hand-written methods are scored
    found: Found
    chosen: Names
    best_single: Names
    rivals: Mapping[Names, tuple[Plan, Chain]]  # each single model, and the best cascade
    weighed: Weighed
    costs: Costs


def choose_models(plan: Plan, costs: Costs, tracker: Tracker) -> Choice:
    plans, founds, stages = dict[str, Plan](), dict[str, Found](), dict[str, tuple[Chain, Sequence[Result]]]()
    singles, validation = dict[str, Found](), plan.split.validation
    for runner in plan.runners:
        name = runner.model.card.name
        plans[name] = plan.on(runner)
        founds[name] = found = find_program(plans[name], tracker)
        searched: Found | None = found
        if isinstance(found, FoundWithMemory):
            plan, searched = replace(plan, learnt=found.learnt), found.searched
            stages.setdefault(MEMORY, (found.alone, runner.run(found.alone, validation, plan.risk)))
            if found.advice:
                chain, results = found.advice
                stages[name] = variant(chain, answer=chain.answer.adviser), results
        if searched and name not in stages:
            stages[name] = unseen_results(searched.winner, raw_results(searched.winner, validation, runner))
        if searched:
            singles[name] = searched

    advisers = [name for name, (chain, _) in stages.items() if isinstance(chain.answer, Adviser)]
    evidence = _evidence({name: results for name, (_, results) in stages.items()}, plan, costs, {MEMORY, *advisers})
    caps = plan.options.max_error, plan.options.max_refusals
    weighed = weigh_and_choose(evidence, plan.risk.plain, *caps, advisers)

    def names(order: Order) -> Names:
        return tuple(evidence.names[at] for at in order)

    single, cascade = best(weighed.candidates)
    ranked = sorted(weighed.candidates, key=lambda one: (len(one.order), -one.values.mean()))
    lead = next((name for one in ranked for name in names(one.order) if name in plans), next(iter(plans)))
    rivals: dict[Names, tuple[Plan, Chain]] = {(MEMORY,): (plans[lead], stages[MEMORY][0])} if MEMORY in stages else {}
    rivals |= {(name,): (plans[name], found.winner) for name, found in singles.items()}
    if cascade:
        handover = weighed.fit.handover(
            cascade.order, payoffs_for_caps(weighed.fit, cascade.order, plan.risk.plain, *caps)
        )
        first, *later = handover.names
        models = {name: plans[name].runner.model for name in handover.names if name in plans}
        last_step = (plan.options.parts or {}).get("expected_value", ExactExpectedValue())
        joined = Cascade(
            variant(stages[first][0], expected_value=last_step),
            {name: stages[name][0] for name in later},
            handover,
            {name: model.card for name, model in models.items()},
        )
        joined.models = models
        rivals[names(cascade.order)] = plans[lead], joined
    chosen = names(weighed.chosen.order)
    found = _as_found(founds[lead], singles.get(lead), chosen, rivals[chosen][1])
    return Choice(plans[lead], found, chosen, names(single.order), rivals, weighed, costs)


def _evidence(results: Mapping[str, Sequence[Result]], plan: Plan, costs: Costs, calibrated: set[str]) -> Evidence:
    rows = list(zip(*results.values(), strict=False))  # a cap on calls may have left an adviser fewer
    return Evidence(
        tuple(results),
        np.array([[None if r.error else r.confidence for r in row] for row in rows], dtype=float),
        np.array([[bool(r.guess_is_right) for r in row] for row in rows]),
        np.array([[costs.of(r.spend) for r in row] for row in rows], dtype=float),
        np.unique([plan.dataset.task.digest(row[0].question) for row in rows], return_inverse=True)[1],
        np.array([[comparable(r.best_guess or "", r.question.choices) for r in row] for row in rows], dtype=object),
        frozenset(calibrated),
    )


def _as_found(found: Found, searched: Found | None, chosen: Names, winner: Chain) -> Found:
    """The lead model's search, with the chosen program as its winner."""
    own = searched if searched and len(chosen) == 1 and chosen != (MEMORY,) else None
    found = replace(
        found, winner=winner, baseline=own.baseline if own else None, chosen=own.chosen if own else found.chosen
    )
    if not isinstance(found, FoundWithMemory):
        return found
    if chosen == (MEMORY,):
        alone = next(trial.number for trial in found.trials if trial.settings == {"memory": "alone"})
        return replace(found, chosen=alone, report={**found.report, "use": "alone"})
    return replace(found, report={**found.report, "use": "advised" if MEMORY in chosen else "unused"})


def score_rivals(choice: Choice, compiled: Sequence[Result]) -> CascadeReport:
    """On the test rows that the budget covers. `compiled` is what the chosen program did there, without its caps."""
    plan, risk = choice.plan, choice.plan.risk
    rows = [result.question for result in compiled[: plan.budget.rows.test]]
    plan.runner.ticker.stage("Scoring the other models", remaining=len(rows) * (len(choice.rivals) - 1))
    found: dict[Names, list[Result]] = {names: [] for names in choice.rivals} | {choice.chosen: list(compiled)}
    try:
        for start in range(0, len(rows), BLOCK):
            for names, (its_plan, chain) in choice.rivals.items():
                if names != choice.chosen:
                    found[names] += its_plan.runner.run(chain, rows[start : start + BLOCK], risk)
    except OutOfCalls:
        if not (rows := rows[:start]):
            raise
    measured = {}
    for names, results in ((names, results[: len(rows)]) for names, results in found.items()):
        measured[names] = Measured(
            np.array(points(results, risk)),
            np.array([choice.costs.of(result.spend) for result in results]) / risk.unit,
            [(result.model or names[0]) if result.action == "answer" else None for result in results],
            Counter(name for r in results for name in r.failed_stages or names[:1] * bool(r.error)),
        )
    seen = choice.weighed.fit.seen
    costs, weighed = dict(zip(seen.names, seen.costs, strict=True)), len(choice.weighed.candidates)
    where = f"On {len(rows):,} held-out questions"
    evidence = independent(compiled[: len(rows)])
    return cascade_report(measured, choice.chosen, choice.best_single, costs, weighed, risk, evidence, where)
