"""`demur export`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli import show


def export(
    program: Annotated[Path, Argument(help="A program.json.")],
    out: Annotated[Path, Option(help="The folder to write the MLflow model to.")],
) -> None:
    """Write a program as an MLflow model, ready to serve."""
    from demur.serving.export import export as write

    write(program, out)
    show.line(f"Wrote {out}. To serve it:")
    show.command(f"mlflow models serve -m {shlex.quote(str(out))} --env-manager local --port 5001")
