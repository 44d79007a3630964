"""The steps of a compile, for several outputs: each field takes those of one, and the test is of whole records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from demur.eval.reports.compile.fields import WHOLE, fields_report, pooled, whole_records
from demur.eval.scoring.runner import Result
from demur.eval.tracking import Tracker
from demur.optimize.fields.plans import field_plan
from demur.optimize.fields.selection import RecordSelection, find_fields
from demur.optimize.plan import Plan
from demur.optimize.publish import Finished, as_shipped, log_trial, program_of, run_fields, with_every_model
from demur.optimize.steps import apply_caps, by_period, methods_to_test, reference_of, score_on_test
from demur.programs.handover import MEMORY
from demur.programs.once import sharing
from demur.programs.record import Record
from demur.reports import PlanReport, RunFields
from demur.stakes import by_field


def several_outputs(plan: Plan, announced: PlanReport, tracker: Tracker) -> Finished:
    plans = {name: field_plan(plan, name) for name in plan.dataset.task.fields}
    plan = plan.at(by_field({name: its.risk for name, its in plans.items()}))
    fields, search = find_fields(plan, plans, partial(log_trial, tracker))
    caps = {}
    for name, its in plans.items():
        fields[name], caps[name] = apply_caps(its, fields[name])
    found = RecordSelection.of(plan, fields, search)
    tracker.mark_chosen(f"trial {found.chosen + 1}", found.runner.model.card.name)
    methods = _as_records({name: methods_to_test(its, fields[name]) for name, its in plans.items()})
    records, prompts = score_on_test(plan, found, methods)
    results = {
        name: by_period(its, fields[name], {method: _of_field(rows, name) for method, rows in records.items()})
        for name, its in plans.items()
    }

    chains = {name: as_shipped(its, fields[name]) for name, its in plans.items()}
    with sharing():
        references = {name: reference_of(its, fields[name], chains[name]) for name, its in plans.items()}
    winner: Any = Record(chains, references)
    program = program_of(plan, found, winner)

    run = run_fields({**announced, "risk": str(plan.risk)}, found, None)
    runs: dict[str, RunFields] = {
        name: {**run, "risk": str(its.risk), "caps": caps[name]} for name, its in plans.items()
    }
    for name, one in fields.items():
        runs[name].update({"memory": one.memory} if one.memory else {})
    every = pooled(results, winner, min(map(len, records.values())), records["compiled"])
    every[WHOLE] = whole_records(every["compiled"])
    report = fields_report(run, runs, every, results, records["compiled"], winner, plan.runner.model)
    report["prompts"] = prompts
    report = with_every_model(report, plan, found.runner, None)
    return Finished(plan, program, report, methods | {WHOLE: methods["compiled"]}, every)


def _as_records(methods: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A field that needs no caps, or no model, is its own rival without them."""
    names = dict.fromkeys(name for its in methods.values() for name in its)
    shared = [name for name in names if name in ("uncapped", MEMORY) or all(name in its for its in methods.values())]
    return {name: Record({field: its.get(name, its["compiled"]) for field, its in methods.items()}) for name in shared}


def _of_field(records: Sequence[Result], name: str) -> list[Result]:
    """A record's fields share the cost of its calls."""
    labelled = ((record.cost, record.fields) for record in records if record.fields and name in record.fields)
    return [replace(fields[name], cost=cost / len(fields)) for cost, fields in labelled]
