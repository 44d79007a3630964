"""`demur label`"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument

from demur.cli import show
from demur.cli.check import Watching
from demur.cli.options import with_flags_of
from demur.flags import as_flags, flag
from demur.options import RawOptions

NOT_OF_ROWS = ("choice_columns", "answer_format")

Rows = Annotated[Path, Argument(help="A file of raw rows; or, with --program, a decision log or the output of ask.")]


@dataclass(frozen=True, kw_only=True)
class LabelOptions(RawOptions, Watching):
    count: int = flag(100, int, "How many rows to pick.", min=1)
    out: Path = flag(Path("to_label.csv"), Path, "The .csv or .xlsx file to write.")
    seed: int = flag(0, int, "Another seed picks other rows.", min=0)
    last: int | None = flag(None, int, "Pick among only this many of a log's latest rows.", min=1)
    labelled: Sequence[Path] = flag((), list[Path], "An earlier file, whose labelled rows are passed over. Repeats.")


@with_flags_of(LabelOptions, without=NOT_OF_ROWS, first=("labels", "program", "count", "labelled", "out"))
def label(options: LabelOptions, log: Rows) -> None:
    """Pick the rows of a raw file or a log that are most worth a person's time."""
    from demur.labelling.label import label as run

    picked = run(log, **vars(options))
    answered = f" {picked.answered:,} were answered." * bool(options.program)
    show.line(f"Wrote {picked.count:,} of {picked.out_of:,} rows to {picked.path}.{answered}")
    show.line(f"Fill in `truth` with {picked.asks_for}. Work from the top: you can stop at any row. Then:")
    files = as_flags(labelled=[*options.labelled, picked.path])
    if options.program:
        show.command(
            shlex.join(
                ["demur", "check", str(log), *as_flags(program=options.program), *files, *as_flags(risk=options.risk)]
            )
        )
        return
    files += as_flags(labels=options.labels, embedder=options.embedder, layout=options.layout)
    show.command(shlex.join(["demur", "label", str(log), *files, "--out", f"more_{picked.path.name}"]))
    show.line("Or, with a few hundred labels:")
    show.command(shlex.join(["demur", "compile", "--data", str(log), *files, "--memory-only", "--risk=0,-10,-3"]))
