"""`demur proofs generate`, `check` and `run`"""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from demur.cli import show
from demur.cli.options import Json, with_flags_of
from demur.data.columns import Layout
from demur.errors import InputError
from demur.kinds import PROOFS
from demur.options import Problems, ProofOptions
from demur.reports import ProofReport
from demur.risk import Risk

if TYPE_CHECKING:
    from demur.data.proof_rows import Graded

app = Typer(help="Make reasoning problems, and check each step of a model's proofs.", no_args_is_help=True)


@app.command()
@with_flags_of(Problems)
def generate(
    options: Problems,
    hops: Annotated[int, Option(help="The rules that a proof applies.")] = 3,
    ontology: Annotated[str, Option(help="fictional, false or true.")] = "fictional",
    count: Annotated[int, Option(help="How many problems.")] = 100,
    as_json: Annotated[bool, Option("--json", help="The output is JSON in any case.")] = False,
) -> None:
    """Print problems, one JSON object a line. compile and compare take them as --data."""
    from demur import proofs

    problems = proofs.generate(count, hops=hops, ontology=ontology, **vars(options))
    for number, problem in enumerate(problems, 1):
        show.as_json({"id": f"{ontology}-{hops}-{options.seed}-{number}", **asdict(problem)})


@app.command()
@with_flags_of(Layout, without=("question_column", "answer_column", "choice_columns", "id_column", "answer_format"))
def check(
    layout: Layout,
    file: Annotated[Path, Argument(help="Rows with context, query and reply; gold_proof and gold_label if known.")],
    as_json: Json = False,
    summary: Annotated[bool, Option("--summary", help="Print only the totals, and not each proof.")] = False,
    risk: Annotated[str, Option(help="The payoffs at which checking is scored.")] = "1,-8",
    out: Annotated[Path | None, Option(help="A folder for the report that `proofs run` writes.")] = None,
) -> None:
    """Grade each step of each reply."""
    from demur.data.proof_rows import read_graded

    stakes, graded = Risk.parse(risk), list(read_graded(file, layout.encoding, layout.sheet))
    if out and any((out / name).resolve() == file.resolve() for name in ("proofs.jsonl", "report.json")):
        raise InputError(f"--out {out} would overwrite {file}. Name another folder.")
    for one in () if summary else graded:
        if as_json:
            show.as_json({"id": one.row["id"], **one.grade.as_dict()})
        else:
            _show_proof(one)
    if as_json and not summary and not out:
        return

    from demur.eval.reports.files import prepare_folder
    from demur.eval.reports.proofs.report import build_report, write_outputs

    report = build_report(graded, stakes)
    if out:
        write_outputs(prepare_folder(out, PROOFS), report, graded)
    if not as_json:
        _summarise(report, out)
    elif summary:
        show.as_json(report, indent=2)


@app.command()
@with_flags_of(ProofOptions)
def run(options: ProofOptions, as_json: Json = False) -> None:
    """Put problems to a model after eight worked examples, and grade its proofs."""
    from demur.eval.experiments.proofs import run_proofs

    report = run_proofs(**vars(options))
    if as_json:
        show.as_json(report, indent=2)
    elif options.dry_run:
        show.line(show.DRY_RUN)
    else:
        _summarise(report, out := Path(options.out))
        show.line("To see each proof with its steps marked, or MLflow's view, type", "bold")
        show.command(f"demur proofs check {shlex.quote(str(out / 'proofs.jsonl'))}")
        show.command("mlflow ui")


def _show_proof(one: "Graded") -> None:
    row, grade = one
    show.line(f"{row['id']}: {show.shortened(row['query'])}", "bold")
    marks = ["unparsed" if step.validity == "unparsed" else ", ".join(step.faults) or "ok" for step in grade.steps]
    width = max(map(len, marks), default=0)
    for step, mark in zip(grade.steps, marks, strict=True):
        show.line(f"  {mark:<{width}}  {step.text}", ("yellow" if step.utility else "red") if step.faults else None)
    in_reply = {step.text for step in grade.steps}
    for sentence in grade.unparsed:
        if sentence not in in_reply:
            show.line(f"  Unparsed in the context: {sentence}", "red")
    if grade.contradiction:
        show.line(f"  The context contradicts itself. It both proves and denies: {grade.contradiction}", "red")
    proof = "strict" if grade.strict else "valid but not strict" if grade.valid else "not valid"
    short = "" if grade.reaches_goal else ": it does not reach the goal"
    judged = "is right" if grade.label_correct else "cannot be judged" if grade.expected_label is None else "is wrong"
    label = "missing" if grade.label is None else f"{grade.label}, which {judged}"
    show.line(
        f"  The call failed: {row['error']}"
        if row["error"]
        else f"  The proof is {proof}{short}. The label is {label}."
    )
    show.line()


def _summarise(report: ProofReport, out: Path | None) -> None:
    from demur.eval.reports.proofs.tables import checking_table, runs_table, variants_table

    show.table(runs_table(report))
    if report["variants"]:
        show.table(variants_table(report))
    show.table(checking_table(report))
    show.verdict(report)
    if out:
        show.line()
        show.line(f"The kinds of fault and the plots are in {out / 'report.html'}.", "bold")
