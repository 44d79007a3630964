"""`demur check`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from demur.cli import show
from demur.cli.options import Json, with_flags_of
from demur.data.columns import Layout
from demur.errors import InputError
from demur.flags import flag
from demur.question import Matcher

NEEDS_ATTENTION = 3
ABOUT_QUESTIONS = ("question_column", "choice_columns", "answer_format")

Log = Annotated[Path, Argument(help="A decision log, the output of ask, or a policy's table of id and confidence.")]


@dataclass(frozen=True, kw_only=True)
class Watching:
    program: Path | None = flag(None, Path, "The program.json or policy.json that made the decisions.")
    risk: str | None = flag(None, str, "The payoffs of rows that name none. Default: the program's.")
    layout: Layout = flag(Layout(), Layout, "How to read the files.")

    @property
    def watched(self) -> Path:
        if not self.program:
            raise InputError("Give --program: the program.json or policy.json that made these decisions.")
        return self.program


@dataclass(frozen=True, kw_only=True)
class CheckOptions(Watching):
    labelled: Sequence[Path] = flag(
        (), list[Path], "A filled-in file from demur label, or an export of closed tickets. Repeats."
    )
    out: Path = flag(Path(), Path, "The folder for check.html and check.json.")
    match: Matcher | None = flag(None, str, "Your judge of free text, as module:function.")


@with_flags_of(CheckOptions, without=ABOUT_QUESTIONS, first=("program", "labelled", "out"))
def check(
    options: CheckOptions,
    log: Log,
    more: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,  # as in --labelled week*.csv
    as_json: Json = False,
) -> None:
    """Say whether a program in use still earns. Exits with 3 if its traffic has changed or its promise is broken."""
    program = options.watched
    if more and not options.labelled:
        raise InputError(f"Give one log. If {more[0]} holds labels, put --labelled before it.")

    from demur.monitoring.check import check as run
    from demur.monitoring.page import summary

    labelled = [*options.labelled, *(more or ())]
    report = run(log, program, labelled, out=options.out, risk=options.risk, layout=options.layout, match=options.match)
    if as_json:
        show.as_json(report, indent=2)
    else:
        for output, its in report.get("fields", {"": report}).items():
            show.table(summary(its, output))
        show.verdict({"verdict": f"{report['status']}: {report['verdict']}", "notes": report["notes"]})
        show.line(f"Next: {report['next_step']}", "bold")
        show.line(f"Wrote {options.out / 'check.html'}.")
    if report["status"] in ("drift", "broken"):
        raise Exit(NEEDS_ATTENTION)
