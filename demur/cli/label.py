"""`demur label`"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from demur.cli import show
from demur.cli.check import ABOUT_QUESTIONS, Log, Watching
from demur.cli.options import with_flags_of
from demur.flags import flag


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Watching):
    count: int = flag(100, int, "How many rows to pick.", min=1)
    out: Path = flag(Path("to_label.csv"), Path, "The .csv or .xlsx file to write.")
    seed: int = flag(0, int, "Another seed picks other rows.", min=0)
    last: int | None = flag(None, int, "Pick among only this many of the latest rows.", min=1)
    labelled: Sequence[Path] = flag((), list[Path], "An earlier file, whose labelled rows are passed over. Repeats.")


@with_flags_of(LabelOptions, without=ABOUT_QUESTIONS)
def label(options: LabelOptions, log: Log) -> None:
    """Pick the rows of a log that are most worth a person's time."""
    program = options.watched

    from demur.monitoring.label import label as run

    picked = run(log, program, **{name: value for name, value in vars(options).items() if name != "program"})
    show.line(f"Wrote {picked.count:,} of {picked.out_of:,} rows to {picked.path}. {picked.answered:,} were answered.")
    show.line(f"Fill in `truth` with {picked.asks_for}. Work from the top: you can stop at any row. Then:")
    files = [word for file in (*options.labelled, picked.path) for word in ("--labelled", str(file))]
    risk = [f"--risk={options.risk}"] if options.risk else []
    show.command(shlex.join(["demur", "check", str(log), "--program", str(program), *files, *risk]))
