"""The `demur` command."""

import io
import logging
import sqlite3
import sys
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import NoReturn

import typer

from demur.cli import ask, calibrate, check, compare, compile, export, gamble, label, proofs, review
from demur.console import say
from demur.errors import DemurError, InputError, SetupError
from demur.files import trouble_with
from demur.threads import dismiss

INTERRUPTED = 130

app = typer.Typer(
    help="Route tickets, classify text and answer questions when that pays, and hand the rest to a person.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, keys among them
)
for _panel, _commands in {
    "Make and use": (compile.compile, calibrate.calibrate, ask.ask, export.export),
    "Label, and keep it honest": (review.review, label.label, check.check),
    "Study models": (compare.compare, gamble.gamble),
}.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.add_typer(proofs.app, name="proofs", rich_help_panel="Study models")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a character that the terminal lacks is no reason to stop
    warn_once = cache(say)  # imports reset Python's own memory of warnings
    warnings.showwarning = lambda message, *_, **__: warn_once(f"Warning: {message}")
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)  # truncated replies are counted and reported
    try:
        app(arguments, prog_name="demur")
    except DemurError as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError | SetupError) else 1)
    except (OSError, sqlite3.Error) as error:
        say(f"Error: {trouble_with(error)}")
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            dismiss(threading.enumerate())  # DSPy's optimizers have threads of their own
            say("Stopped. Replies that reached the cache are not paid for again.")
        raise
    sys.exit(0)
