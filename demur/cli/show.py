"""Results for a person, on standard output. Nothing printed is read as markup."""

import json
import os
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from demur.console import printable
from demur.eval.reports.tables import Table
from demur.reports import Verdict

DRY_RUN = "Dry run: no model was called."

stdout = Console(markup=False, highlight=False, emoji=False)


def line(text: str = "", style: str | None = None) -> None:
    stdout.print(printable(text), style=style, soft_wrap=not stdout.is_terminal)


def verdict(report: Verdict) -> None:
    line()
    line(report["verdict"], "bold")
    for note in report["notes"]:
        line(note)


def command(text: str) -> None:
    prefix = "uv run " if "UV" in os.environ else ""  # uv sets this for what it runs
    stdout.print(f"  {prefix}{printable(text)}", soft_wrap=True)  # never broken, so that it can be copied


def as_json(value: Any, *, indent: int | None = None) -> None:
    sys.stdout.write(json.dumps(value, indent=indent, default=str) + "\n")
    sys.stdout.flush()


def table(content: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(content.columns):
        grid.add_column(Text(column), justify="left" if index < content.text_columns else "right", overflow="fold")
    for row in content.rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    line()
    line(content.title, "bold")
    # A file has no width to fit, so nothing is folded there.
    (stdout if stdout.is_terminal else Console(width=400)).print(grid)
    if content.caption:
        line(content.caption, "dim")


def shortened(text: str, width: int = 100) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= width else flat[: width - 1] + "…"
