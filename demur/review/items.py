"""What the page is given: one row at a time, and how the work stands."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from demur.programs.decision import Guess, quoted
from demur.question import Task

Cells = Mapping[str, Any]
LIKELIEST = 8


@dataclass(frozen=True)
class Ask:
    """One label that a row needs."""

    output: str = ""
    offered: Sequence[str] = ()  # the likeliest first, unless `is_blind`
    is_blind: bool = False  # the row measures demur, so nothing may point to its guess
    similar: Sequence[Cells] = ()
    choices: Sequence[str] = ()  # where the row brings its own

    @classmethod
    def of(cls, task: Task, guess: Guess | None, *, is_blind: bool, choices: Sequence[str] = ()) -> "Ask":
        shares = guess.token_probabilities if guess else {}
        ranked = dict.fromkeys([*([guess.answer] if guess else []), *sorted(shares, key=lambda name: -shares[name])])
        offered = task.labels_in(guess.answer) if guess and task.tags else list(ranked)[:LIKELIEST]
        if not is_blind:
            return cls(task.output, offered, False, [row for row in quoted(guess) if row["id"]], choices)
        # Among many labels a shortlist still helps, so long as it is long enough to hide the guess.
        is_hidden = len(offered) == LIKELIEST and len(task.labels) > LIKELIEST + 1
        return cls(task.output, sorted(offered, key=str.casefold) if is_hidden else (), True, (), choices)


@dataclass(frozen=True)
class Item:
    key: str
    row: Cells  # as the file of labels will hold it
    shown: Sequence[str]  # those of its columns that a person reads
    why: str
    asks: Sequence[Ask]


@dataclass(frozen=True)
class Progress:
    headline: str
    figures: Sequence[tuple[str, str, str]] = ()  # each with what it counts, and its interval
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Round:
    """What a source has made of the labels so far."""

    queue: Sequence[Item] = ()
    progress: Progress = field(default_factory=lambda: Progress("Reading the rows…"))


class Source(Protocol):
    """A raw file, or a log."""

    name: str
    tasks: list[Task]
    action: str  # on the button

    def key_of(self, row: Cells) -> str: ...

    def opening(self, rows: Sequence[Cells]) -> tuple[Round, Sequence[Cells]]:
        """With no wait: the first rows to serve, and any that the file must hold before they are labelled."""

    def learn(self, rows: Sequence[Cells], taken: Collection[str]) -> Round:
        """From the file's rows. It runs beside the page, and may take a while."""

    def command(self) -> list[str]:
        """The arguments of `demur` that the button runs; none if there is no such command."""
