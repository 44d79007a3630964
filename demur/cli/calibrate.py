"""`demur calibrate`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from typer import Argument

from demur.cli import show
from demur.cli.options import DATA, Json, with_flags_of
from demur.data.columns import Layout
from demur.errors import InputError
from demur.flags import flag
from demur.kinds import POLICY, check_replaceable
from demur.options import MODEL_COST_HELP, PAYOFFS_HELP, REFUSE_LABEL_HELP, RISK_HELP, Capping
from demur.risk import Risk


@dataclass(frozen=True, kw_only=True)
class LogColumns:
    panel: ClassVar[str] = DATA

    confidence_column: str | None = flag(None, str, "The column that holds the confidence.")
    correct_column: str | None = flag(
        None, str, "The column that says whether the answer was right, or holds the right answer."
    )
    where: Sequence[str] = flag((), list[str], "Keep only rows with column=value. Repeats.")
    layout: Layout = flag(Layout(), Layout, "Rows that share an id or a question are repeats.")


@dataclass(frozen=True, kw_only=True)
class ModelColumns:
    panel: ClassVar[str] = "Several models"

    model_column: str | None = flag(None, str, "Choose among the models that this column names, question by question.")
    model_cost: Sequence[str] = flag((), list[str], MODEL_COST_HELP)


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(ModelColumns, LogColumns, Capping):
    risk: str | None = flag(None, str, RISK_HELP)
    payoffs: Path | None = flag(None, Path, f"{PAYOFFS_HELP} It needs --answer-column.")
    refuse_labels: Sequence[str] = flag((), list[str], REFUSE_LABEL_HELP, "--refuse-label")
    out: Path = flag(Path("policy.json"), Path, "The file for the policy.")


@with_flags_of(CalibrateOptions, without=("choice_columns", "answer_format"), first=("risk", "max_error", "out"))
def calibrate(
    options: CalibrateOptions,
    log: Annotated[Path, Argument(help="A table with the columns correct and confidence.")],
    as_json: Json = False,
) -> None:
    """Fit a policy to logged results, with no model, and say what to expect of it."""
    stakes, out, layout = Risk.parse(options.risk), options.out, options.layout
    if out.is_dir():
        raise InputError(f"Cannot write the policy to {out}: it is a folder. Give --out a file.")
    if out.exists() and log.exists() and out.samefile(log):
        raise InputError(f"--out {out} would overwrite the log. Name another file.")
    check_replaceable(out, POLICY)
    if not options.model_column and options.model_cost:
        raise InputError("--model-cost is for a log of several models. Give --model-column too.")

    from demur.data.logs import read_log
    from demur.data.model_logs import read_model_log
    from demur.eval.reports.cascade import cascade_table
    from demur.eval.reports.policy import policy_table
    from demur.optimize.calibrate import calibrate_log, calibrate_models

    settings = options.max_error, options.max_refusals, options.payoffs, options.refuse_labels
    if options.model_column:
        columns = {"confidence": options.confidence_column, "correct": options.correct_column}
        columns |= {"model": options.model_column, "id": layout.id_column, "answer": layout.answer}
        by_model = read_model_log(log, columns, options.where, encoding=layout.encoding, sheet=layout.sheet)
        policy = calibrate_models(by_model, stakes, options.model_cost, *settings)
    else:
        rows = read_log(
            log,
            confidence_column=options.confidence_column,
            correct_column=options.correct_column,
            where=options.where,
            encoding=layout.encoding,
            sheet=layout.sheet,
            id_column=layout.id_column,
            question_column=layout.question_column,
            answer_column=layout.answer,
        )
        policy = calibrate_log(rows, stakes, *settings)
    policy.save(out)
    if as_json:
        show.as_json(policy.report, indent=2)
        return
    if cascade := policy.report.get("cascade"):
        show.table(cascade_table(cascade, policy.risk))
        show.line()
        show.line(cascade["summary"], "bold")
    show.table(policy_table(policy.report))
    show.verdict(policy.report)
    if (lowest := policy.report["answers_from"]) is not None:
        show.line(f"The lowest logged confidence that it would answer at is {lowest!r}.")
    show.line()
    show.line(f"Wrote {out}. In Python:", "bold")
    answer = f", answer={policy.labels[0]!r}" if policy.takes_answers and policy.labels else ""
    use = f"decide(0.97{answer}).action"
    if cascade:
        use = "step({})" if answer else f"step({{{cascade['chosen'][0]!r}: 0.97}})"
    show.line(f"  demur.load_policy({str(out)!r}).{use}")
