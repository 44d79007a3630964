"""What a stage gives for some rows, and what a calibrator makes of it. Nothing that reads these asks what the stage is.

Each row's candidate answers are numbered: a question's options in order, and in free text each new answer as it comes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from demur.programs.calls import in_words
from demur.programs.decision import Belief, Guess
from demur.question import fold

NONE = -1  # the number of no candidate
FAMILIARITY = "likeness to its label"  # a signal that a stage may give: 0 for a question like nothing that it knows


class Reading(NamedTuple):
    """What one stage made of one question. Where it failed there is no belief, and there may be no guess."""

    guess: Guess | None
    belief: Belief | None


class Candidates:
    """The answers in play for one question."""

    def __init__(self, choices: Sequence[str]) -> None:
        self.names, self.options = list(choices), len(choices)
        self._numbers = _numbered(tuple(choices))
        self._calls: dict[int, str] = {}  # that first came with each answer, in words

    def of(self, guess: Guess) -> int:
        """The same answer with other calls is another candidate."""
        number, calls = self.number(guess.answer), in_words(getattr(guess, "calls", ()))
        if self._calls.setdefault(number, calls) == calls:
            return number
        other = self.number(f"{guess.answer}\n{calls}")
        self.names[other] = guess.answer
        return other

    def number(self, answer: str) -> int:
        """Free-text answers that differ only in case, spacing or a full stop are one candidate."""
        key = answer if self.options else fold(answer).strip(" .")
        if key not in self._numbers:
            self._numbers = self._numbers | {key: len(self.names)}  # a copy, since other questions share it
            self.names.append(answer)
        return self._numbers[key]


@lru_cache(maxsize=4)  # fixed labels are the same for every question, and may be thousands
def _numbered(choices: tuple[str, ...]) -> dict[str, int]:
    return {name: number for number, name in reversed(list(enumerate(choices)))}


@dataclass(frozen=True)
class ByRow:
    """Its arrays have a first axis of rows, and so do those of its parts. Its other fields hold for all rows."""

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:  # once, and not for each array
            rows = np.flatnonzero(rows)
        return replace(self, **{field.name: taken(getattr(self, field.name), rows) for field in fields(self)})

    def where(self, mask: np.ndarray, other: Self) -> Self:
        """With the rows of `other` where the mask is false."""
        if mask.all():
            return self
        both: Self = joined([self, other])
        return both[np.arange(len(mask)) + len(mask) * ~mask]


def taken(value: Any, rows: np.ndarray | slice) -> Any:
    """Those rows of an array, of a `ByRow` or of a tuple of those."""
    if isinstance(value, tuple):
        return tuple(taken(part, rows) for part in value)
    if isinstance(value, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return value.take(rows, axis=0)  # several times quicker than indexing, on two axes
    return value[rows] if isinstance(value, np.ndarray | ByRow) else value


def joined(parts: Sequence[Any]) -> Any:
    """The rows of arrays, of `ByRow`s or of tuples of those, end to end."""
    first = parts[0]
    if isinstance(first, ByRow):
        columns = {field.name: joined([getattr(part, field.name) for part in parts]) for field in fields(first)}
        return replace(first, **columns)
    if isinstance(first, tuple):
        return tuple(joined(column) for column in zip(*parts, strict=True))
    if not isinstance(first, np.ndarray):
        return first
    if first.ndim == 2:
        parts = [widened(part, max(other.shape[1] for other in parts)) for part in parts]
    return np.concatenate(parts)


def widened(table: np.ndarray, width: int) -> np.ndarray:
    """A copy, with columns of zeros for any further candidates."""
    wide = np.zeros((len(table), max(width, table.shape[1])), table.dtype)
    wide[:, : table.shape[1]] = table
    return wide


@dataclass(frozen=True)
class Scores(ByRow):
    """One stage's raw scores."""

    guess: np.ndarray  # a candidate's number; NONE where the stage failed
    confidence: np.ndarray  # from 0 to 1, and not calibrated; NaN where the stage failed
    shares: np.ndarray  # [row, candidate]: raw probabilities, or 0 for one that was not named; may have no columns
    options: np.ndarray  # how many the question has; 0 in free text
    signals: np.ndarray  # [row, signal]: where the confidence is yet to be combined from several
    signal_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, readings: Sequence[Reading], candidates: Sequence[Candidates]) -> Self:
        names = tuple(next((belief.signals for _, belief in readings if belief), ()))
        guess, confidence = np.full(len(readings), NONE), np.full(len(readings), np.nan)
        signals, named = np.zeros((len(readings), len(names))), []
        for row, ((made, belief), in_play) in enumerate(zip(readings, candidates, strict=True)):
            if not (made and belief):
                continue
            guess[row], confidence[row] = in_play.of(made), belief.probability
            signals[row] = [belief.signals[name] for name in names]
            given = {**belief.rivals, made.answer: belief.probability} if belief.rivals else made.token_probabilities
            named.append((row, list(map(in_play.number, given)), list(given.values())))
        shares = np.zeros((len(readings), max((len(in_play.names) for in_play in candidates), default=0)))
        for row, numbers, values in named:
            shares[row, numbers] = values
        return cls(guess, confidence, shares, np.array([one.options for one in candidates], int), signals, names)

    @classmethod
    def logged(cls, confidence: np.ndarray, guess: np.ndarray | int = 0, options: int = 0) -> Self:
        """A log's column of confidences, with NaN for a failed call."""
        nothing = np.zeros((len(confidence), 0))
        guesses = np.where(np.isnan(confidence), NONE, guess)
        return cls(guesses, confidence, nothing, np.full(len(confidence), options), nothing)

    def __len__(self) -> int:
        return len(self.guess)

    @property
    def ran(self) -> np.ndarray:
        ran: np.ndarray = self.guess != NONE
        return ran

    @property
    def is_guess(self) -> np.ndarray:
        """Laid out as `shares` is."""
        mask: np.ndarray = np.arange(self.shares.shape[1]) == self.guess[:, None]
        return mask

    @property
    def is_share(self) -> np.ndarray:
        """Where the confidence is the guess's own share, so that the other shares are on its scale."""
        same: np.ndarray = (self.shares * self.is_guess).sum(axis=1) == self.confidence
        return np.zeros_like(same) if self.signal_names else same


@dataclass(frozen=True)
class Beliefs(ByRow):
    """Calibrated probabilities. What the guess and its rivals leave is the chance that none of them is right."""

    guess: np.ndarray
    probability: np.ndarray  # of the guess; NaN where there is none
    raw: np.ndarray  # orders the rows as the probability does, with fewer ties; caps are thresholds on it
    rivals: np.ndarray  # [row, candidate]: 0 for the guess, and for a candidate that was not named
    options: np.ndarray
    is_complete: np.ndarray  # whether the rivals' probabilities were fitted too
    stage: np.ndarray  # whose guess it is

    @classmethod
    def none(cls, rows: int) -> Self:
        unknown, zeros = np.full(rows, np.nan), np.zeros(rows, int)
        return cls(np.full(rows, NONE), unknown, unknown, np.zeros((rows, 0)), zeros, zeros.astype(bool), zeros)

    def __len__(self) -> int:
        return len(self.guess)

    def distribution(self, width: int = 0) -> np.ndarray:
        """[row, candidate]. The options that were not named share what is left."""
        chances = widened(self.rivals, max(width, self.options.max(initial=0), self.guess.max(initial=0) + 1))
        numbers = np.arange(chances.shape[1])
        is_guess = numbers == self.guess[:, None]
        unnamed = (chances == 0) & ~is_guess & (numbers < self.options[:, None])
        chances += is_guess * np.nan_to_num(self.probability)[:, None]
        rest = np.maximum(1 - chances.sum(axis=1), 0) / np.maximum(unnamed.sum(axis=1), 1)
        chances += unnamed * rest[:, None]
        return chances

    def chance_of(self, candidate: np.ndarray) -> np.ndarray:
        chances: np.ndarray = self.distribution(candidate.max(initial=0) + 1)[np.arange(len(self)), candidate]
        return chances

    def belief(self, row: int, candidates: Candidates) -> Belief:
        probability, named = float(self.probability[row]), np.flatnonzero(self.rivals[row])
        chances = np.minimum(self.rivals[row, named], 1 - probability).tolist()
        return Belief(probability, {candidates.names[number]: p for number, p in zip(named, chances, strict=True)})
