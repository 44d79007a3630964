"""A question, the task that it belongs to, and how options are named."""

import hashlib
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from demur.errors import InputError

MAX_OPTIONS = 100
MAX_LABELS = 200  # that a model is shown at once
MAX_MEMORY_LABELS = 5000
MAX_QUESTION_CHARACTERS = 1_000_000

Matcher = Callable[[str, Sequence[str]], bool]
"""Judges a free-text answer, given the accepted ones."""


@dataclass(frozen=True, slots=True)
class Question:
    """One question. `answer` is the right option's text; `also_accepted` holds further right free-text answers."""

    question: str
    choices: tuple[str, ...] = ()
    answer: str | None = None
    id: str = ""
    also_accepted: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "choices", tuple(self.choices))

    def is_right(self, guess: str, match: Matcher | None = None) -> bool:
        if self.choices:
            return guess == self.answer
        try:
            return bool((match or normalised_match)(guess, (self.answer or "", *self.also_accepted)))
        except Exception as error:  # the user's own code
            raise InputError(f"The --match function raised {error!r} on the answer {guess!r}.") from error


@dataclass(frozen=True)
class Task:
    """What all questions share: a description, and a fixed set of labels or leave to answer in free text."""

    instructions: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)  # name to description, which may be empty
    free_text: bool = False

    @property
    def answers_by_name(self) -> bool:
        """A name needs no looking up in a long list, so it is asked for unless the names could pass for keys."""
        return bool(self.labels) and not any(len(name) == 1 or name.isdigit() for name in self.labels)

    def digest(self, question: Question) -> str:
        """Equal for duplicates, whatever their case, spacing or order of options. Saved programs store these."""
        options = () if self.labels else sorted(map(fold, question.choices))
        return hashlib.sha256("\n".join([fold(question.question), *options]).encode()).hexdigest()[:16]

    def options_for(self, question: str, choices: Sequence[str] | None) -> list[str]:
        """Check one request, and return the options that its answer comes from."""
        check_text(question)
        if isinstance(choices, str):
            raise InputError("choices must be a list of options, not one string.")
        given = [] if choices is None else ["" if choice is None else str(choice).strip() for choice in choices]
        if self.labels:
            if given and set(given) != set(self.labels):
                raise InputError("This program has its own labels: pass only the question, without choices.")
            return list(self.labels)
        if self.free_text:
            if given:
                raise InputError("This program answers in free text: pass only the question, without choices.")
            return []
        check_options(given)
        return given


def check_text(question: object) -> None:
    if not isinstance(question, str) or not question.strip():
        raise InputError("The question is missing: it must be text, and not empty.")
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise InputError(f"The question has {len(question):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")


def check_options(choices: Sequence[str]) -> None:
    if not 2 <= len(choices) <= MAX_OPTIONS:
        raise InputError(f"A question needs 2 to {MAX_OPTIONS} choices, and this one has {len(choices)}.")
    if not all(choices):
        raise InputError(f"Choice {option_keys(len(choices))[choices.index('')]} is empty.")


def option_keys(count: int) -> Sequence[str]:
    """Letters, or numbers where the alphabet runs out."""
    return list(string.ascii_uppercase[:count]) if count <= 26 else [str(n) for n in range(1, count + 1)]


def fold(text: str) -> str:
    """The text without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalised_match(guess: str, accepted: Sequence[str]) -> bool:
    """Ignore case, spacing, a leading article and the punctuation around words; signs and decimal points count."""

    def words(text: str) -> list[str]:
        found = [bare for word in fold(text).split() if (bare := word.rstrip(".").strip(",;:!?\"'()"))]
        return found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found or [text]

    return any(words(guess) == words(answer) for answer in accepted)
