"""`demur calibrate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli import options as flag
from demur.cli import show
from demur.errors import InputError
from demur.risk import Risk


def calibrate(
    log: Annotated[Path, Argument(help="A table with the columns correct and confidence.")],
    risk: Annotated[str | None, Option(help=flag.RISK_HELP)] = None,
    max_error: flag.MaxError = None,
    max_refusals: flag.MaxRefusals = None,
    out: Annotated[Path, Option(help="The file for the policy.")] = Path("policy.json"),
    as_json: flag.Json = False,
    confidence_column: Annotated[
        str | None, Option(help="The column that holds the confidence.", rich_help_panel=flag.DATA)
    ] = None,
    correct_column: Annotated[
        str | None, Option(help="The column that says whether the answer was right.", rich_help_panel=flag.DATA)
    ] = None,
    where: Annotated[
        list[str] | None, Option(help="Keep only rows with column=value. Repeats.", rich_help_panel=flag.DATA)
    ] = None,
    encoding: flag.Encoding = "utf-8-sig",
    sheet: flag.Sheet = None,
    id_column: Annotated[
        str | None, Option(help="Rows with one value here are repeats of a question.", rich_help_panel=flag.DATA)
    ] = None,
    question_column: flag.QuestionColumn = None,
) -> None:
    """Fit a policy to logged results, with no model, and say what to expect of it."""
    stakes = Risk.parse(risk)
    if out.is_dir():
        raise InputError(f"Cannot write the policy to {out}: it is a folder. Give --out a file.")
    if out.exists() and log.exists() and out.samefile(log):
        raise InputError(f"--out {out} would overwrite the log. Name another file.")

    from demur.data.logs import read_log
    from demur.eval.policy_report import policy_table
    from demur.optimize.calibrate import calibrate_log

    rows = read_log(
        log,
        confidence_column=confidence_column,
        correct_column=correct_column,
        where=where or (),
        encoding=encoding,
        sheet=sheet,
        id_column=id_column,
        question_column=question_column,
    )
    policy = calibrate_log(rows, stakes, max_error, max_refusals)
    policy.save(out)
    if as_json:
        show.as_json(policy.report, indent=2)
        return
    show.table(policy_table(policy.report))
    show.verdict(policy.report)
    if (lowest := policy.report["answers_from"]) is not None:
        show.line(f"The lowest logged confidence that it would answer at is {lowest!r}.")
    show.line()
    show.line(f"Wrote {out}. In Python:", "bold")
    show.line(f"  demur.load_policy({str(out)!r}).decide(0.97).action")
