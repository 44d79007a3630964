"""Learn a program and score it on held-out questions. Run as a script, this is `demur compile`."""

from dataclasses import dataclass
from functools import partial
from typing import cast

if __name__ == "__main__":  # before the slow imports, so that --help and mistakes in the flags answer at once
    import sys

    from demur.cli.app import main

    main(["compile", *sys.argv[1:]])

from demur.eval.reports.compile.report import held_out_report, summary_html
from demur.eval.reports.compile.routing import routing_report
from demur.eval.reports.files import prepare_folder
from demur.eval.tracking import Tracker, run_name, tracked
from demur.flags import takes
from demur.models.estimate import describe
from demur.optimize.announce import announce
from demur.optimize.fields.job import several_outputs
from demur.optimize.plan import Plan
from demur.optimize.planning import TooFewLabels, make_plan
from demur.optimize.publish import (
    Finished,
    as_shipped,
    is_recalibrated,
    log_trial,
    program_of,
    publish,
    run_fields,
    with_every_model,
)
from demur.optimize.selection import find_program
from demur.optimize.stakes import tried
from demur.optimize.steps import (
    apply_caps,
    by_period,
    methods_to_test,
    reference_of,
    score_if_recurring,
    score_on_test,
    score_rivals,
)
from demur.optimize.succession import succeed
from demur.optimize.unmeasured import unmeasured
from demur.options import CompileOptions
from demur.programs.program import Program
from demur.reports import CompileReport, PlanReport

SPLITS = ("known", "train", "validation", "certify", "test")


@dataclass(frozen=True, repr=False)
class Compiled:
    """`report` is what report.json holds. A dry run has no program, and reports only its plan."""

    program: Program | None
    report: CompileReport

    def __repr__(self) -> str:
        return f"Compiled({self.report.get('verdict') or describe(self.report['estimate'])})"

    def _repr_html_(self) -> str | None:
        """For notebooks."""
        return summary_html(self.report) if "methods" in self.report else None


@takes(CompileOptions)
def compile(options: CompileOptions) -> Compiled:
    """`demur compile` as a function: each argument is the flag of the same name.

    `data` may also be a DataFrame or a list of `dspy.Example`. `parts` puts the user's own modules in place of the
    skills `answer`, `confidence` or `expected_value`. `signals` holds names of built-in signals, the user's own
    modules, and functions from a question and a reply to a number. `model` may be a list, and `model_cost` a dict.

    Example:
        >>> result = demur.compile("tickets.csv", risk="0,-10,-3", memory_only=True)
        >>> result.program("I was charged twice.").action
        'answer'
    """
    try:
        plan = make_plan(options)
    except TooFewLabels as error:
        program, report = unmeasured(error.options, error.dataset, error.access)
        return Compiled(program, cast(CompileReport, report))
    announced = announce(plan, options.max_calls)
    if options.dry_run:
        return Compiled(None, cast(CompileReport, announced))
    prepare_folder(options.out)
    plan = plan.at(tried(plan.risk, plan.split.validation, plan.dataset.task, plan.module, plan.runner))
    announced["risk"] = str(plan.risk)

    sizes = {f"split_{name}": rows for name, rows in announced["split"].items()}
    params = {**plan.job_params, **sizes, "study": plan.study_name}
    name = run_name("compile", announced["data"], announced["model"].split(", "), announced["risk"])
    with tracked(name, "compile", params, trace=options.trace) as tracker:
        if options.trace and tracker.run_id:
            plan.runner.tracer.start({split: getattr(plan.split, split) for split in SPLITS})
        with plan.runner.ticker:
            finished = (several_outputs if options.outputs else one_output)(plan, announced, tracker)
        finished.program.report = finished.report
        publish(finished, succeed(finished), tracker)
    return Compiled(finished.program, finished.report)


def one_output(plan: Plan, announced: PlanReport, tracker: Tracker) -> Finished:
    found, caps = apply_caps(plan, find_program(plan, partial(log_trial, tracker)))
    tracker.mark_chosen(f"trial {found.chosen + 1}", found.runner.model.card.name)
    methods = methods_to_test(plan, found)
    results, prompts = score_on_test(plan, found, methods)
    results = by_period(plan, found, results)
    cascade = score_rivals(plan, found, results.get("uncapped", results["compiled"]))
    if_recurring = score_if_recurring(plan, found)
    program = program_of(plan, found, as_shipped(plan, found))
    program.reference = reference_of(plan, found, program.chain)
    fields = run_fields(announced, found, caps)
    if is_recalibrated(plan, found):
        fields["hints"] = [*fields["hints"], "The calibrator has since learnt from the test rows too."]
    if if_recurring:
        fields["if_copies_recur"] = routing_report(if_recurring, plan.risk)
    report = held_out_report(fields, results, program, plan.risk, found.runner.model)
    report["prompts"] = prompts
    return Finished(plan, program, with_every_model(report, plan, found.runner, cascade), methods, results)
