"""Notes and warnings, on standard error. Markup is off: whatever is printed is only text."""

from rich.console import Console

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)

_CONTROL_CHARACTERS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"} | {13: ""}


def printable(text: str) -> str:
    """Users' text without the escape codes that a terminal would obey."""
    return text.translate(_CONTROL_CHARACTERS)


def say(message: str) -> None:
    stderr.print(printable(message), soft_wrap=True)
