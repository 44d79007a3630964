"""Learn a program and score it on held-out questions. Run as a script, this is `demur compile`."""

from dataclasses import dataclass
from typing import cast

if __name__ == "__main__":  # before the slow imports, so that --help and mistakes in the flags answer at once
    import sys

    from demur.cli.app import main

    main(["compile", *sys.argv[1:]])

from demur.eval.reports.compile.report import held_out_report, summary_html
from demur.eval.reports.files import prepare_folder
from demur.eval.scoring.transcript import Transcribed
from demur.eval.tracking import run_name, tracked
from demur.flags import takes
from demur.models.estimate import describe
from demur.optimize.cascade.choice import choose_models, score_rivals
from demur.optimize.plan import announce, make_plan
from demur.optimize.publish import program_of, publish, run_fields, with_every_model
from demur.optimize.steps import apply_caps, find_program, methods_to_test, score_on_test
from demur.optimize.usual import reference_of
from demur.options import CompileOptions
from demur.programs.program import Program
from demur.reports import CompileReport

SPLITS = ("known", "train", "validation", "certify", "test")


@dataclass(frozen=True, repr=False)
class Compiled:
    """`report` is what report.json holds. A dry run has no program, and reports only its plan."""

    program: Program | None
    report: CompileReport

    def __repr__(self) -> str:
        return f"Compiled({self.report['verdict'] if self.program else describe(self.report['estimate'])})"

    def _repr_html_(self) -> str | None:
        """For notebooks."""
        return summary_html(self.report) if self.program else None


@takes(CompileOptions)
def compile(options: CompileOptions) -> Compiled:
    """`demur compile` as a function: each argument is the flag of the same name.

    `data` may also be a DataFrame or a list of `dspy.Example`. `parts` puts the user's own modules in place of the
    skills `answer`, `confidence` or `expected_value`. `signals` holds names of built-in signals, the user's own
    modules, and functions from a question and a reply to a number. `model` may be a list, and `model_cost` a dict.
    """
    plan = make_plan(options)
    announced = announce(plan, options.max_calls)
    if options.dry_run:
        return Compiled(None, cast(CompileReport, announced))
    prepare_folder(options.out)

    sizes = {f"split_{name}": rows for name, rows in announced["split"].items()}
    params = {**plan.job_params, **sizes, "study": plan.study_name}
    name = run_name("compile", announced["data"], announced["model"].split(", "), announced["risk"])
    with tracked(name, "compile", params, trace=options.trace) as tracker:
        if options.trace and tracker.run_id:
            plan.runner.tracer.start({split: getattr(plan.split, split) for split in SPLITS})
        with plan.runner.ticker:
            choice = choose_models(plan, plan.costs, tracker) if plan.costs else None
            lead, found = (choice.plan, choice.found) if choice else (plan, find_program(plan, tracker))
            found, caps = apply_caps(lead, found)
            methods = methods_to_test(lead, found)
            transcribed = Transcribed(found.winner)
            results = score_on_test(lead, methods | {"compiled": transcribed})
            cascade = score_rivals(choice, results.get("uncapped", results["compiled"])) if choice else None
            reference = reference_of(lead, found)
        program = program_of(lead, found, plan.runners)
        program.reference = reference
        report = held_out_report(run_fields(announced, found, caps), results, program, plan.risk, lead.runner.model)
        report["prompts"] = transcribed.prompts
        program.report = report = with_every_model(report, plan, lead, cascade)
        publish(plan, program, report, methods, results, tracker)
    return Compiled(program, report)
