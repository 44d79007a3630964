"""`demur export`"""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from demur.cli import show
from demur.options import OWN_SIGNAL_HELP
from demur.own_code import by_skill


def export(
    program: Annotated[Path, Argument(help="A program.json.")],
    out: Annotated[Path, Option(help="The folder to write the MLflow model to.")],
    module: Annotated[str | None, Option(help="The module that the program guards, as package.file:factory.")] = None,
    signal: Annotated[list[str] | None, Option(help=f"{OWN_SIGNAL_HELP} Repeats.")] = None,
    part: Annotated[
        list[str] | None, Option(help="A skill of your own, as SKILL=package.file:factory. Repeats.")
    ] = None,
    code_path: Annotated[
        list[Path] | None, Option(help="A further file or folder that your code needs. Repeats.")
    ] = None,
    risk: Annotated[list[str] | None, Option(help="The program's risk function, as package.file:name.")] = None,
    with_weights: Annotated[
        bool, Option("--with-weights", help="Put in its embedder and local model, so that it needs no network.")
    ] = False,
) -> None:
    """Write a program as an MLflow model, ready to serve."""
    from demur.serving.export import export as write

    parts = by_skill(part or ())
    code: dict[str, Any] = {
        "module": module,
        "signals": signal or (),
        "parts": parts,
        "code_paths": code_path or (),
        "risk": risk,
    }
    write(program, out, with_weights=with_weights, **code)
    show.line(f"Wrote {out}. To serve it:")
    show.command(f"mlflow models serve -m {shlex.quote(str(out))} --env-manager local --port 5001")
