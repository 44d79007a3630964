"""Notes and warnings, on standard error. Markup is off: whatever is printed is only text."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from rich.console import Console

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)

_CONTROL_CHARACTERS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"} | {13: ""}


def printable(text: str) -> str:
    """Users' text without the escape codes that a terminal would obey."""
    return text.translate(_CONTROL_CHARACTERS)


def say(message: str) -> None:
    stderr.print(printable(message), soft_wrap=True)


@contextmanager
def others_silenced() -> Iterator[None]:
    """Discard what libraries print, while demur's own notes and progress still show."""
    with Path(os.devnull).open("w", encoding="utf-8") as nowhere:
        stderr.file = stderr.file  # pinned to the stream it has now
        try:
            with redirect_stdout(nowhere), redirect_stderr(nowhere):
                yield
        finally:
            stderr.file = None  # type: ignore[assignment]  # back to following sys.stderr
