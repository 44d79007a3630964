"""A question, the task that it belongs to, and how options are named."""

import hashlib
import json
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from demur.cells import as_text, simplified
from demur.errors import InputError
from demur.risk import Risk

MAX_OPTIONS = 100
MAX_LABELS = 200  # that a model is shown at once
MAX_MEMORY_LABELS = 2000
MAX_QUESTION_CHARACTERS = 1_000_000
FOUND = "\0"  # opens the name of a group of near copies, which no column gave
NOT_PRESENT = "(not present)"  # the answer for a field that a record lacks

Matcher = Callable[[str, Sequence[str]], bool]
"""Judges a free-text answer, given the accepted ones."""

_TYPED = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e«»「」", '"')
    | dict.fromkeys("−–\u2010", "-")
    | {"\u2044": "/", "。": "."}
)
# Folding flattens these into plain digits, which would make 25 of 2⁵ and 11/2 of 1½.
_RAISED, _LOWERED_OR_FRACTION = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁻])"), re.compile(r"(?<=\d)(?=[₀-₉¼-¾⅐-⅞])")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_FACTORIAL = re.compile(r"(?:\d|\b[kmnx]|[\dkmnx]\))(?=!)")


@dataclass(frozen=True, slots=True)
class Question:
    """One question. `answer` is the right option's text; `also_accepted` holds further right free-text answers."""

    question: str
    choices: tuple[str, ...] = ()
    answer: str | None = None
    id: str = ""
    also_accepted: tuple[str, ...] = ()
    group: str = field(default="", compare=False, repr=False, kw_only=True)  # shared by rows that are not independent
    time: float | None = field(default=None, compare=False, repr=False, kw_only=True)  # orders the rows
    risk: Risk | None = field(default=None, compare=False, repr=False, kw_only=True)  # its own payoffs
    is_exact: bool = field(default=False, compare=False, repr=False, kw_only=True)  # no other spelling is right
    age: int = field(default=0, compare=False, repr=False, kw_only=True)  # how many refits ago it was labelled
    output: str = field(default="", repr=False, kw_only=True)  # its name, if it is one field of a record
    # Of a record with several outputs: a row for each field that is labelled.
    fields: Mapping[str, "Question"] | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "choices", tuple(self.choices))

    @property
    def thread(self) -> str:
        """Its group, if the user's column named that."""
        return "" if self.group.startswith(FOUND) else self.group

    @property
    def asked(self) -> Any:
        """What a method is called with."""
        return self.question

    def of(self, output: str) -> "Question":
        """That field of a record; or itself."""
        return self.fields[output] if self.fields else self

    def is_right(self, guess: str, match: Matcher | None = None, prediction: Any = None) -> bool:
        """`prediction` is all that a module gave, for a row that is judged by a metric."""
        if self.choices or self.is_exact:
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
    # Where the compiled data held its questions. That makes no other task, and no other name for a study.
    question_columns: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # A program of format 1 or 2 was calibrated on prompts that give every label a key, so it keeps them.
    first_naming: bool = field(default=False, compare=False, repr=False)
    answer_column: str = field(default="", compare=False, repr=False)
    id_column: str = field(default="", compare=False, repr=False)
    renamed: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # former labels, to today's
    # Labels of which a row may have several. Its answer is then free text, as `as_set` writes it.
    tags: Mapping[str, str] = field(default_factory=dict, repr=False)
    separator: str = field(default="", repr=False)  # between those, in a cell
    output: str = field(default="", repr=False)  # its name, if it is one field of a record
    fields: Mapping[str, "Task"] = field(default_factory=dict, repr=False)  # of a record with several outputs

    @property
    def parts(self) -> list["Task"]:
        """Each field's task; or itself."""
        return list(self.fields.values()) or [self]

    @property
    def vocabulary(self) -> Mapping[str, str]:
        """What its answers are made of, unless they are open."""
        return self.labels or self.tags

    @property
    def has_vocabulary(self) -> bool:
        return all(part.vocabulary for part in self.parts)

    @property
    def for_signals(self) -> "Task":
        """The fields of a record share their signals' prompts."""
        return Task(self.instructions, free_text=True) if self.output else self

    def labels_in(self, answer: str) -> list[str]:
        return list(json.loads(answer)) if self.tags else [answer]

    def typed(self, answer: str | None) -> Any:
        """An answer as a caller gets it."""
        if answer is None or (self.output and answer == NOT_PRESENT):
            return None
        return self.labels_in(answer) if self.tags else answer

    def question_in(self, request: Mapping[str, Any]) -> object:
        """A request's `question`, or else what it holds under the column or columns that were compiled from."""
        question, wanted = request.get("question"), [simplified(column) for column in self.question_columns]
        if not wanted or (question is not None and "question" not in wanted):
            return question
        # A served batch gives each request the others' fields as None, which must not hide another spelling.
        given = sorted(request.items(), key=lambda item: item[1] is not None)
        cells = {simplified(str(name)): cell for name, cell in given}
        if all(name in cells for name in wanted):
            parts = {column: cells[simplified(column)] for column in self.question_columns}
            return joined(parts) if len(parts) > 1 else cells[wanted[0]]
        if question is None and wanted != ["question"]:
            columns = " and ".join(map(repr, self.question_columns))
            raise InputError(f"The question is missing: give it as 'question', or as {columns}.")
        return question

    def id_in(self, request: Any) -> str | None:
        """The user's own id for a request, under `id` or the column that was compiled from."""
        cells = (request.get(name) for name in ("id", self.id_column) if name and hasattr(request, "get"))
        return next(filter(None, map(as_text, cells)), None)

    @property
    def unlisted(self) -> tuple[str, ...]:
        """Labels that a reply may name, though the prompt leaves them out."""
        return ()

    @property
    def answers_by_name(self) -> bool:
        """A name needs no looking up in a long list, so it is asked for unless the names could pass for keys."""
        return bool(self.labels) and not any(len(name) == 1 or name.isdigit() for name in self.labels)

    def digest(self, question: Question) -> str:
        """Equal for duplicates, whatever their case, spacing or order of options. Saved programs store these."""
        options = () if self.labels else sorted(map(fold, question.choices))
        return hashlib.sha256("\n".join([fold(question.question), *options]).encode()).hexdigest()[:16]

    def group_of(self, question: Question) -> str:
        """Equal for rows that stay on one side of every split: a thread, near copies, or else duplicates."""
        return question.group or self.digest(question)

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


def as_set(labels: Iterable[str]) -> str:
    """Several labels as one answer."""
    return json.dumps(sorted(set(labels)), ensure_ascii=False)


def is_absent(text: str) -> bool:
    """As people and models write that a field has no value."""
    return fold(text).strip("().") in ("", "null", "none", "n/a", "not present")


def joined(parts: Mapping[str, object]) -> str:
    """One question from several columns, each under its name."""
    return "\n\n".join(f"{name.capitalize()}: {text}" for name, cell in parts.items() if (text := as_text(cell)))


def parted(question: str, columns: Sequence[str]) -> dict[str, str]:
    """The reverse of `joined`, since a log holds only the text. A question with no such names has no parts."""
    rest, parts = f"\n\n{question}", dict.fromkeys(columns, "")
    if not any(rest.startswith(f"\n\n{name.capitalize()}: ") for name in columns):
        return parts
    for name in reversed(columns):  # the first column opens the text, whatever a later one quotes
        cut = rest.partition if name == columns[0] else rest.rpartition
        before, found, after = cut(f"\n\n{name.capitalize()}: ")
        if found:
            rest, parts[name] = before, after
    return parts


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
    """Ignore case, spacing, a leading article and the punctuation around words; what changes a number counts."""
    return any(_words(guess) == _words(answer) for answer in accepted)


def _words(text: str) -> list[str]:
    typed = fold(_LOWERED_OR_FRACTION.sub(" ", _RAISED.sub("^", text))).translate(_TYPED)
    typed = _FACTORIAL.sub(r"\g<0> factorial", _THOUSANDS.sub(lambda number: number[0].replace(",", ""), typed))
    found = [bare for word in typed.split() if (bare := word.rstrip(".,;:!?\"'()").lstrip(",;:!?\"'()"))]
    return found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found or [text]
