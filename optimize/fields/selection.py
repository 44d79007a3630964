"""Find the stages that the fields share, and choose each field's own way through them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import dspy

from demur.optimize.calibration.chain import raw_results, variant
from demur.optimize.calibration.orders import Offer
from demur.optimize.fields.borrowing import fit_fields
from demur.optimize.fields.plans import pooled_plan
from demur.optimize.memory_stage import learn_memory, memory_stage
from demur.optimize.plan import Plan
from demur.optimize.search.optimizer import Found
from demur.optimize.selection import Selection, choose_among
from demur.optimize.stages import LogTrial, Stage, model_stages
from demur.programs.chain import Chain
from demur.programs.decision import Guess
from demur.programs.record import Record
from demur.question import Question


@dataclass(frozen=True, kw_only=True)
class RecordSelection(Selection):
    fields: Mapping[str, Selection]

    @classmethod
    def of(cls, plan: Plan, fields: Mapping[str, Selection], search: Found | None) -> Self:
        winner: Any = Record({name: one.winner for name, one in fields.items()})
        told = search or next(iter(fields.values()))
        calls = any(one.calls_a_model for one in fields.values())
        own: dict[str, Any] = {"runner": plan.runner, "traffic": (), "calls_a_model": calls, "fields": fields}
        return cls(winner, None, told.trials, told.chosen, any(one.ran_out for one in fields.values()), **own)

    def ready(self, method: dspy.Module, rows: Sequence[Question]) -> dspy.Module:
        made: dict[str, dict[str, Guess]] = {}
        for name, one in self.fields.items():
            for text, guess in one.learning.tested.items() if one.learning else ():
                made.setdefault(text, {})[name] = guess
        return method.given(method.read_ahead(row.question for row in rows if row.question.strip() not in made) | made)


def find_fields(plan: Plan, plans: Mapping[str, Plan], log: LogTrial) -> tuple[dict[str, Selection], Found | None]:
    """Each field's selection, and the search for the model's prompt if there was one."""
    learnt = learn_memory(plan)
    stages = {name: [memory_stage(its, learnt[name])] if learnt else [] for name, its in plans.items()}
    pooled, search, ran_out = pooled_plan(plan), None, False
    if plan.has_model:
        searched, ran_out = model_stages(pooled, next(iter(stages[next(iter(plans))]), None), log)
        search = searched[0].search if searched else None
    if search:
        winners = _by_field(search.winner, pooled, plans)
        baselines = _by_field(search.baseline, pooled, plans) if search.baseline and search.chosen else winners
        for name, its in plans.items():
            found = replace(search, winner=winners[name], baseline=baselines[name])
            offer = Offer(its.runner.model.card.name)
            stages[name].append(Stage(offer, winners[name], its.runner, its.split.validation, search=found))
    unlogged: LogTrial = lambda plan, trial: None  # noqa: E731
    chosen = {name: choose_among(its, stages[name], learnt.get(name), ran_out, unlogged) for name, its in plans.items()}
    return chosen, search


def _by_field(chain: Chain, pooled: Plan, plans: Mapping[str, Plan]) -> dict[str, Chain]:
    tasks = {name: its.dataset.task for name, its in plans.items()}
    calibrators = fit_fields(raw_results(chain, pooled.split.validation, pooled.runner), tasks)
    return {
        name: variant(chain, task=tasks[name], risk=plans[name].risk, calibrator=calibrators[name]) for name in plans
    }
