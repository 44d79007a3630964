"""Write up a finished compile: its report, its files, and its MLflow runs."""

from pathlib import Path
from typing import cast

from demur.console import say
from demur.eval.reports.compile.report import Results, write_outputs
from demur.eval.tracking import Tracker
from demur.models.embedder import OWN
from demur.models.model import NO_MODEL
from demur.optimize.calibration.chain import variant
from demur.optimize.memory.search import FoundWithMemory
from demur.optimize.plan import Plan
from demur.optimize.search.optimizer import Found
from demur.optimize.steps import trial_fields
from demur.programs.program import Program
from demur.programs.skills.memory import calls_a_model, memory_of
from demur.programs.storage import program_file
from demur.reports import CapsReport, CompileReport, PlanReport, RunFields, SearchReport, TrialReport
from demur.serving.export import log_program


def program_of(plan: Plan, found: Found) -> Program:
    rows, model = plan.split, plan.runner.model
    chain, fitted = found.winner, [*rows.train, *rows.validation, *rows.certify]
    if memory := memory_of(chain):
        chain, fitted = variant(chain, answer=variant(memory, recalled={})), [*fitted, *rows.known, *rows.disputed]
    card = model.card if calls_a_model(chain) else NO_MODEL
    program = Program(chain, card, set(map(plan.dataset.task.digest, fitted)) | plan.fitted_before)
    program.lm = model.without_run()
    return program


def run_fields(announced: PlanReport, found: Found, caps: CapsReport | None) -> RunFields:
    """What the report says of the run before its test. The search's warnings are printed too."""
    trials = [
        cast(TrialReport, {"trial": t.number + 1, **t.settings, "pruned": t.pruned, **trial_fields(t)})
        for t in found.trials
    ]
    search: SearchReport = {"chosen": found.chosen + 1, "ran_out_of_calls": found.ran_out, "trials": trials}
    doubts = next(trial for trial in found.trials if trial.number == found.chosen).assessment.doubts
    failures = {t.assessment.failure: t.number + 1 for t in found.trials if t.assessment.failure}
    doubts = [*doubts, *(f"Trial {number} failed on most questions. {cause}" for cause, number in failures.items())]
    for doubt in doubts:
        say(f"Warning, from the validation split: {doubt}")
    fields = cast(RunFields, {**announced, "search": search, "caps": caps, "warnings": doubts})
    if isinstance(found, FoundWithMemory):
        fields["memory"] = found.report
    return fields


def publish(plan: Plan, program: Program, report: CompileReport, results: Results, tracker: Tracker) -> None:
    files, pictures = write_outputs(Path(plan.options.out), program, report, results, plan.risk)
    for name, fields in report["methods"].items():
        tracker.child(name, "method", {**plan.settings, "method": name}, fields)
    tracker.log({}, {**report["methods"]["compiled"], "calls": report["calls"]})
    tracker.attach(files)
    tracker.attach_pictures(pictures)
    embeds_itself = (memory := memory_of(program)) and memory.embedder_name == OWN
    if not (plan.options.parts or program_file.own_signals(program.chain) or embeds_itself):  # own code is never saved
        log_program(program, tracker.run_id)
