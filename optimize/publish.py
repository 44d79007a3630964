"""Write up a finished compile: its report, its files, and its MLflow runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

import dspy

from demur.console import say
from demur.eval.reports.cascade import named
from demur.eval.reports.compile.report import Results, write_outputs
from demur.eval.reports.tables import Fields
from demur.eval.scoring import transcript
from demur.eval.scoring.runner import Runner
from demur.eval.tracking import Tracker
from demur.models.embedder import OWN
from demur.models.estimate import spending, spending_of
from demur.models.model import NO_MODEL
from demur.models.prices import price_of
from demur.optimize.calibration.chain import fitted, raw_results, variant
from demur.optimize.plan import Plan
from demur.optimize.search.optimizer import Trial
from demur.optimize.selection import Selection
from demur.programs.chain import Chain
from demur.programs.description import describe
from demur.programs.program import Program, kind_of_program
from demur.programs.skills.recall import memory_of
from demur.reports import (
    CapsReport,
    CascadeReport,
    CompileReport,
    PlanReport,
    RunFields,
    SearchReport,
    TrialFigures,
    TrialReport,
    Usage,
)
from demur.serving.export import log_program


class Finished(NamedTuple):
    plan: Plan
    program: Program
    report: CompileReport
    methods: Mapping[str, dspy.Module]
    results: Results


def is_recalibrated(plan: Plan, found: Selection) -> bool:
    """Where few rows were drawn at random, a memory's calibrator cannot do without those that tested it."""
    return bool(plan.dataset.picked and plan.split.learns_test and not (found.calls_a_model or found.winner.caps))


def as_shipped(plan: Plan, found: Selection) -> Chain:
    chain = found.winner
    if found.learning and chain.answer is found.learning.skill:
        if is_recalibrated(plan, found):
            rows, made = [*found.learning.calibrated_on, *plan.split.test], {**found.made, **found.learning.tested}
            calibrator = fitted(chain, raw_results(chain, rows, found.runner, made)).calibrator
            chain = variant(chain, calibrator=found.learning.finish(calibrator))
        chain = variant(chain, answer=found.learning.shipped)
    if chain.handover:  # a card shows any setting that its server turned out to reject
        cards = {runner.model.card.name: runner.model.card for runner in plan.runners or [plan.runner]}
        chain = variant(chain, cards={name: cards[name] for name in chain.cards})
    return chain


def program_of(plan: Plan, found: Selection, chain: Chain) -> Program:
    rows, offered = plan.split, plan.runners
    seen = [*rows.train, *rows.validation, *rows.certify]
    if memory_of(chain):
        seen += [*rows.known, *rows.disputed, *rows.later]
    models = {runner.model.card.name: runner.model.without_run() for runner in offered or [plan.runner]}
    card = found.runner.model.card if found.calls_a_model else NO_MODEL
    if chain.handover:
        card = chain.cards.get(found.names[0], NO_MODEL)
    digests = set(map(plan.dataset.task.digest, seen)) | plan.fitted_before
    return kind_of_program(chain)(
        chain, card, digests, lm=models if offered else list(models.values()), offered=list(models) if offered else ()
    )


def with_every_model(report: CompileReport, plan: Plan, lead: Runner, cascade: CascadeReport | None) -> CompileReport:
    """The report of the lead model's run, with what the others spent: those offered, the user's, and an embedder."""
    runners = plan.runners or [plan.runner]
    usages = [spending(runner.model) for runner in runners]
    for runner, usage in zip(runners, usages[:], strict=True):
        usage["model"] = runner.model.card.name
        for card, paid in (runner.foreign.paid if runner.foreign else {}).items():
            usage["calls"] -= paid.calls
            tokens, price = (paid.input_tokens, paid.output_tokens), price_of(card)
            own = {"calls": paid.calls, "input_tokens": tokens[0], "output_tokens": tokens[1], "model_seconds": 0.0}
            usages.append(cast(Usage, {**own, "cost": price and price.of(*tokens), "model": card.name}))
    if plan.embedder and plan.embedder.hosted:
        usages.append({**spending_of(plan.embedder.hosted.meter), "model": plan.embedder.name})
    if len(usages) > 1:
        columns = {name: [cast(Fields, usage)[name] for usage in usages] for name in report["usage"]}
        total = cast(Usage, {name: None if None in column else sum(column) for name, column in columns.items()})
        report = {**report, "calls": total["calls"], "usage": total, "usage_by_model": usages}
    if not cascade:
        return report
    notes = [cascade["summary"]]
    if len(runners) > 1 and len(report["methods"].keys() - {"compiled", "uncapped", "memory"}):
        notes.append(f"The methods beside the compiled program ran on {lead.model.card.name}.")
    chosen = next(row for row in cascade["candidates"] if row["models"] == cascade["chosen"])
    if len(chosen["models"]) > 1 and chosen["failures"]:
        failures = ", ".join(f"{name} {count}" for name, count in chosen["failures"].items())
        notes.append(f"Calls failed, and those questions went on to the next stage: {failures}.")
    return {**report, "cascade": cascade, "notes": [*notes, *report["notes"]]}


def run_fields(announced: PlanReport, found: Selection, caps: CapsReport | None) -> RunFields:
    """What the report says of the run before its test. The search's warnings are printed too."""
    trials = [_trial_report(trial) for trial in found.trials]
    search: SearchReport = {"chosen": found.chosen + 1, "ran_out_of_calls": found.ran_out, "trials": trials}
    doubts = next(trial for trial in found.trials if trial.number == found.chosen).assessment.doubts
    failures = {t.assessment.failure: t.number + 1 for t in found.trials if t.assessment.failure}
    doubts = [*doubts, *(f"Trial {number} failed on most questions. {cause}" for cause, number in failures.items())]
    for doubt in doubts:
        say(f"Warning, from the validation split: {doubt}")
    fields = cast(RunFields, {**announced, "search": search, "caps": caps, "warnings": doubts})
    if found.memory:
        fields["memory"] = found.memory
    return fields


def trial_fields(trial: Trial) -> TrialFigures:
    found = trial.assessment
    return {"score": found.score, "n": len(found.points), "expected": found.expected, "brier": found.brier}


def log_trial(tracker: Tracker, plan: Plan, trial: Trial) -> None:
    """Only a trial that saw every validation row has a score, since MLflow sets one metric's values side by side."""
    settings = {name.replace("_demos", "_demo_set"): value for name, value in trial.settings.items()}
    params = {**plan.job_params, **settings, **trial.program, "study": plan.study_name, "pruned": trial.pruned}
    metrics: dict[str, object] = {f"log_loss_on_first_{rows}": loss for rows, loss in trial.log_losses.items()}
    if len(trial.assessment.points) == len(plan.split.validation):
        metrics["validation"] = trial_fields(trial)
    tracker.child(f"trial {trial.number + 1}", "trial", params, metrics)


def _trial_report(trial: Trial) -> TrialReport:
    losses = {str(rows): loss for rows, loss in trial.log_losses.items()}
    figures = {"pruned": trial.pruned, **trial_fields(trial), "log_losses": losses}
    return cast(TrialReport, {"trial": trial.number + 1, **trial.settings, **figures})


def publish(finished: Finished, out: Path, tracker: Tracker) -> None:
    plan, program, report, methods, results = finished
    files, pictures = write_outputs(out, program, report, results, plan.risk)
    gains = report["compiled_minus"]
    for name, fields in report["methods"].items():
        params = {**plan.job_params, "method": name, **describe(methods[name])}
        tracker.child(name, "method", params, {**fields, "compiled_minus_this": gains.get(name)})
    for row in report["cascade"]["candidates"] if "cascade" in report else ():
        name = named(row["models"])
        is_chosen = row["models"] == report["cascade"]["chosen"]
        tracker.child(name, "model", {**plan.job_params, "model": name, "chosen": is_chosen}, row)
    metrics = {**report["methods"]["compiled"], "calls": report["calls"], "gain_over": gains}
    metrics["records"] = report.get("records")
    for name, field in report.get("fields", {}).items():
        tracker.child(name, "field", {**plan.job_params, "field": name}, field.get("methods", {}).get("compiled", {}))
    tracker.log({**describe(program.chain), "chosen_trial": report["search"]["chosen"]}, metrics)
    tracker.attach_text("prompts.txt", transcript.as_text(report["prompts"]))
    tracker.attach(files)
    tracker.attach_pictures(pictures)
    if tracker.run_id and getattr(memory_of(program), "embedder_name", None) != OWN:
        with tracker.guarded():
            log_program(program, tracker.run_id, module if isinstance(module := plan.options.module, str) else None)
