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
from demur.options import RISK_HELP, Capping
from demur.risk import Risk


@dataclass(frozen=True, kw_only=True)
class LogColumns:
    panel: ClassVar[str] = DATA

    confidence_column: str | None = flag(None, str, "The column that holds the confidence.")
    correct_column: str | None = flag(None, str, "The column that says whether the answer was right.")
    where: Sequence[str] = flag((), list[str], "Keep only rows with column=value. Repeats.")
    layout: Layout = flag(Layout(), Layout, "Rows that share an id or a question are repeats.")


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(LogColumns, Capping):
    risk: str | None = flag(None, str, RISK_HELP)
    out: Path = flag(Path("policy.json"), Path, "The file for the policy.")


@with_flags_of(CalibrateOptions, without=("answer_column", "choice_columns", "answer_format"))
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

    from demur.data.logs import read_log
    from demur.eval.reports.policy import policy_table
    from demur.optimize.calibrate import calibrate_log

    rows = read_log(
        log,
        confidence_column=options.confidence_column,
        correct_column=options.correct_column,
        where=options.where,
        encoding=layout.encoding,
        sheet=layout.sheet,
        id_column=layout.id_column,
        question_column=layout.question_column,
    )
    policy = calibrate_log(rows, stakes, options.max_error, options.max_refusals)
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
