"""Which column holds what: by common name, or as the user's flags say."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Self

from demur import conflicts
from demur.cells import simplified as simplified
from demur.errors import InputError
from demur.flags import flag
from demur.question import Task

AnswerFormat = Literal["letter", "text", "0-based", "1-based"]

# In order of preference, without case, spaces or punctuation.
QUESTION_NAMES = ("question", "text", "query", "prompt", "input", "sentence", "sent1", "message", "body", "ticket")
POSITION_NAMES = ("answeridx", "answerindex", "answerkey")  # these never hold an option's text
ANSWER_NAMES = (
    *POSITION_NAMES,
    "answer",
    "answers",
    "correctanswer",
    "label",
    "gold",
    "target",
    "category",
    "class",
    "goldlabel",
    "truth",
)
CHOICES_NAMES = ("choices", "options")
ID_NAMES = ("id", "questionid", "ticketid", "uid")
_OPTION_COLUMN = re.compile(r"(?P<family>option|choice|answer|ending|opt|op|)(?P<key>[a-z]|\d{1,3})")


@dataclass(frozen=True)
class Layout:
    """How to read a file, where the defaults do not fit. Each field is a flag of the same name."""

    question_column: str | Sequence[str] | None = flag(
        None, list[str], "The column that holds the question; repeat it to join several."
    )
    answer_column: str | Sequence[str] | None = flag(
        None, list[str], "The column that holds the right answer. In compile, repeat it for several outputs."
    )
    choice_columns: Sequence[str] = flag(
        (), list[str], "A column of option lists; or repeat it, one an option.", "--choice-column"
    )
    id_column: str | None = flag(None, str, "The column that identifies a row.")
    answer_format: AnswerFormat | None = flag(None, str, "letter, text, 0-based or 1-based.")
    encoding: str = flag("utf-8-sig", str, "Of text files, such as cp1252 or utf-16.")
    sheet: str | None = flag(None, str, "The Excel sheet to read.")

    def __post_init__(self) -> None:
        for name, named in (("question_column", self.question_columns), ("answer_column", self.answer_columns)):
            object.__setattr__(self, name, named[0] if len(named) == 1 else named or None)
        object.__setattr__(self, "choice_columns", tuple(self.choice_columns or ()))
        if self.answer_format not in (None, "letter", "text", "0-based", "1-based"):
            raise InputError("--answer-format is one of letter, text, 0-based and 1-based.")

    @property
    def question_columns(self) -> tuple[str, ...]:
        named = self.question_column or ()
        return (named,) if isinstance(named, str) else tuple(named)

    @property
    def answer_columns(self) -> tuple[str, ...]:
        named = self.answer_column or ()
        return (named,) if isinstance(named, str) else tuple(dict.fromkeys(named))

    @property
    def answer(self) -> str | None:
        """The name of the one answer column."""
        if isinstance(self.answer_column, str | None):
            return self.answer_column
        raise InputError(conflicts.ONE_OUTPUT)

    @property
    def ordering(self) -> tuple[str | None, str | None]:
        """The columns of a row's group and its time."""
        return None, None

    @property
    def names_its_columns(self) -> bool:
        """Whether the header is looked for by given names, and not by a guess among common ones."""
        return bool(self.question_column)

    @property
    def usual_questions(self) -> tuple[str, ...]:
        """The names to look for where no flag gives any."""
        return QUESTION_NAMES

    @property
    def usual_answers(self) -> tuple[str, ...]:
        return ANSWER_NAMES

    @property
    def usual_ids(self) -> tuple[str, ...]:
        return ID_NAMES

    def questions_among(self, names: Sequence[str]) -> tuple[str, ...]:
        """The names of the columns that make up the question; none if it cannot tell."""
        return self.question_columns or tuple(filter(None, [_first_of(names, QUESTION_NAMES)]))

    def header_score(self, cells: Iterable[str]) -> int:
        """0 unless the cells name the question's column; more where they name the answer's too."""
        names = {simplified(cell) for cell in cells}
        if names.isdisjoint(map(simplified, self.question_columns or self.usual_questions)):
            return 0
        return 1 + (not names.isdisjoint(map(simplified, [self.answer] if self.answer else self.usual_answers)))

    def would_read(self, column: str, header: Sequence[str]) -> bool:
        """Whether this column may be the question, the answer, an option or the id."""
        named = (*self.question_columns, *self.choice_columns, self.answer, self.id_column)
        named += self.ordering
        usual = [self.usual_ids, CHOICES_NAMES, ("risk",), () if self.answer else self.usual_answers]
        usual.append(() if self.question_column else self.usual_questions)
        distinct = list(dict.fromkeys(header))
        found = (*(_first_of(distinct, names) for names in usual), *_option_columns(distinct))
        return simplified(column) in {simplified(name) for name in (*named, *found) if name}

    def no_header(self, listed: str) -> str:
        wanted = f"column called {self.question_columns[0]!r}" if self.question_column else "question column"
        return f"has no {wanted} among: {listed}. Name it with --question-column."


@dataclass(frozen=True)
class InformedLayout(Layout):
    """With the columns that a program was compiled from, those seen to hold only ids, and those of a split."""

    remembered: tuple[str, ...] = ()
    remembered_answer: str = ""
    remembered_id: str = ""
    ids: tuple[str, ...] = ()
    group_column: str | None = None
    time_column: str | None = None

    @classmethod
    def of(cls, layout: Layout, **more: Any) -> Self:
        return cls(**vars(layout) | more)

    @classmethod
    def for_task(cls, layout: Layout | None, task: Task | None) -> Self:
        if not task:
            return cls.of(layout or Layout())
        columns = {"remembered_answer": task.answer_column, "remembered_id": task.id_column}
        return cls.of(layout or Layout(), remembered=task.question_columns, **columns)

    @property
    def ordering(self) -> tuple[str | None, str | None]:
        return self.group_column, self.time_column

    @property
    def usual_answers(self) -> tuple[str, ...]:
        return (self.remembered_answer, *ANSWER_NAMES) if self.remembered_answer else ANSWER_NAMES

    @property
    def usual_ids(self) -> tuple[str, ...]:
        return (self.remembered_id, *ID_NAMES) if self.remembered_id else ID_NAMES

    @property
    def usual_questions(self) -> tuple[str, ...]:
        return (*self.remembered, *QUESTION_NAMES)

    def questions_among(self, names: Sequence[str]) -> tuple[str, ...]:
        names = [name for name in names if name not in self.ids]
        missing = [name for name in self.remembered if not _first_of(names, [name])]
        if self.question_column or len(missing) == len(self.remembered) or (missing and "log_row" in names):
            return super().questions_among(names)
        if missing:
            raise InputError(
                f"There is no column called {missing[0]!r}, and the program's questions are made of "
                f"{' and '.join(map(repr, self.remembered))}. Add it, or name others with --question-column."
            )
        return self.remembered


@dataclass(frozen=True)
class NamedColumns(Layout):
    """For a table of something other than questions. `wanted` pairs a flag (or "") with its column's usual names."""

    wanted: tuple[tuple[str, tuple[str, ...]], ...] = ()
    bare: str = ""  # the column that a JSON list of plain texts stands for

    @property
    def names_its_columns(self) -> bool:
        return True

    def header_score(self, cells: Iterable[str]) -> int:
        names = set(map(simplified, cells))
        return sum(not names.isdisjoint(map(simplified, usual)) for _, usual in self.wanted)

    def would_read(self, column: str, header: Sequence[str]) -> bool:
        return bool(self.header_score([column]))

    def no_header(self, listed: str, index: int = 0) -> str:
        flag, usual = self.wanted[index]
        return f"has no column called {usual[0]!r} among: {listed}." + (f" Name it with {flag}." if flag else "")

    def find(self, names: tuple[str, ...], place: str) -> tuple[str, ...]:
        """The wanted columns, in order."""
        try:
            found = _first_of_each(names, self.wanted)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if "" in found:
            raise InputError(f"{place} {self.no_header(', '.join(names), found.index(''))}")
        return found


@dataclass(frozen=True)
class Columns:
    question: str
    answer: str | None
    choices: tuple[str, ...]
    id: str | None
    risk: str | None
    context: str | None = None
    parts: tuple[tuple[str, str], ...] = ()  # of a question in several columns: each as it was named, and as found
    group: str | None = None
    time: str | None = None

    @property
    def questions(self) -> tuple[str, ...]:
        return tuple(found for _, found in self.parts) or (self.question,)

    @property
    def questions_in_words(self) -> str:
        return " and ".join(map(repr, self.questions))


@lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], layout: Layout) -> Columns:
    def find(chosen: str | None, common: Sequence[str] = ()) -> str | None:
        if chosen in names:
            return chosen
        if found := _first_of(names, [chosen] if chosen else common):
            return found
        if chosen:
            raise InputError(f"There is no column called {chosen!r}. The columns are: {', '.join(names)}.")
        return None

    parts = tuple((name, str(find(name))) for name in layout.questions_among(names))
    if not parts:
        raise InputError(f"No question column among: {', '.join(names)}. Name it with --question-column.")
    question, parts = parts[0][1], parts if len(parts) > 1 else ()
    if layout.choice_columns:
        choices = tuple(str(find(name)) for name in layout.choice_columns)
    else:
        choices = choices_among(names)
    usual_answers = ("truth",) * is_sample(names) + layout.usual_answers
    answer = _truth_beside(own, names, layout) if (own := own_answers(names)) else find(layout.answer, usual_answers)
    context = next((name for name in names if simplified(name) == "context" and name != question and not parts), None)
    if context and not layout.answer and _first_of(names, ["goldproof"]):
        answer = _first_of(names, ["goldlabel"]) or answer  # in graded rows, `label` is what the model said
    identifier, risk = find(layout.id_column, layout.usual_ids), find(None, ["risk"])
    group, time = map(find, layout.ordering)
    return Columns(question, answer, choices, identifier, risk, context, parts, group, time)


def choices_among(names: Sequence[str]) -> tuple[str, ...]:
    return (listed,) if (listed := _first_of(names, CHOICES_NAMES)) else _option_columns(names)


@lru_cache(maxsize=256)
def own_answers(names: tuple[str, ...]) -> tuple[str, ...]:
    """In a file of demur's decisions, the columns in which it wrote its answers. In any other file, none."""
    plain = set(map(simplified, names))
    if "bestguess" not in plain and not ("action" in plain and plain & {"confidence", "threshold", "runnersup"}):
        return ()
    guesses = [name for name in names if _uncarried(name) == "bestguess"]
    answers = sorted((n for n in names if _uncarried(n) == "answer"), key=lambda name: (len(name), name != "answer"))
    latest = [name for name in answers[:1] if simplified(name) == "answer"]
    # Decisions that went through `ask` again hold the earlier answers too, under the longest names.
    return (*latest, *answers[::-1][: max(len(guesses) - 1, 0)], *guesses)


@lru_cache(maxsize=256)
def is_sample(names: tuple[str, ...]) -> bool:
    """Whether this is a file that `label` wrote, whatever other columns it has lost."""
    return {"truth", "chance"} <= set(map(simplified, names))


def _uncarried(name: str) -> str:
    return re.sub("^(?:input)+", "", simplified(name))


def _truth_beside(own: Sequence[str], names: Sequence[str], layout: Layout) -> str | None:
    theirs = [name for name in names if name not in own]
    if layout.answer:
        return _first_of(theirs, [layout.answer]) or None
    return _first_of(theirs, ("truth", *POSITION_NAMES, "inputanswer", *layout.usual_answers)) or None


def _first_of(names: Sequence[str], usual: Sequence[str]) -> str:
    for wanted in map(simplified, usual):
        if len(found := [name for name in names if simplified(name) == wanted]) > 1:
            raise InputError(f"Both {found[0]!r} and {found[1]!r} could be the {wanted} column. Rename one.")
        if found:
            return found[0]
    return ""


@lru_cache(maxsize=256)
def _first_of_each(names: tuple[str, ...], wanted: tuple[tuple[str, tuple[str, ...]], ...]) -> tuple[str, ...]:
    return tuple(_first_of(names, usual) for _, usual in wanted)


def _option_columns(names: Sequence[str]) -> tuple[str, ...]:
    """A run such as A, B, C or option_1, option_2."""
    families: dict[str, dict[int, str]] = {}
    for name in names:
        if found := _OPTION_COLUMN.fullmatch(simplified(name)):
            key = found["key"]
            families.setdefault(found["family"], {})[int(key) if key.isdigit() else ord(key) - ord("a")] = name
    for by_position in families.values():
        run: list[str] = []
        while (position := len(run) + (0 not in by_position)) in by_position:
            run.append(by_position[position])
        if len(run) >= 2:
            return tuple(run)
    return ()
