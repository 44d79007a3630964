"""Settle what a file's answers mean. Where two readings differ, ask rather than guess."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

from demur.data.columns import POSITION_NAMES, AnswerFormat, simplified
from demur.data.rows import Row, as_list
from demur.data.tables import as_text
from demur.errors import InputError
from demur.question import MAX_LABELS, MAX_MEMORY_LABELS, Question, fold

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.00?$")
_FAILED_CELL = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL)!)|nan|NaN|<NA>")
_INDEX = re.compile(r"(\d{1,9})(?:\.0)?")


def with_options(rows: Sequence[Row], stated: AnswerFormat | None) -> list[Question]:
    """Rows that bring their own options."""
    formats: Sequence[AnswerFormat] = [stated] if stated else ("letter", "text")
    if not stated and all(_INDEX.fullmatch(as_text(row.answer)) and not _is_index(row) for row in rows):
        formats = _formats_of_digits(rows)
    questions = []
    for row in rows:
        if not row.choices:
            raise InputError(f"{row.place}: This row has no choices, though other rows do.")
        tried: Sequence[AnswerFormat] = ["0-based"] if _is_index(row) and not stated else formats
        readings = {option for form in tried if (option := _read(row, form, stated is not None)) is not None}
        if len(readings) > 1:
            raise InputError(
                f"{row.place}: The answer {as_text(row.answer)!r} is one option's letter and another's text. "
                "Say which with --answer-format letter or --answer-format text."
            )
        if not readings:
            raise InputError(
                f"{row.place}: The answer {as_text(row.answer)!r} is none of the {len(row.choices)} choices, read as "
                f"{' or '.join(tried)}. If the answers are written another way, say so with --answer-format."
            )
        questions.append(Question(row.question, row.choices, readings.pop(), row.id))
    return questions


def fixed_labels(rows: Sequence[Row], described: Mapping[str, str]) -> dict[str, str]:
    """The labels with their descriptions. Spellings that differ in case, spacing or a final full stop are one label."""
    spellings = Counter(" ".join(as_text(row.answer).split()) for row in rows)
    names = {label_key(name): name for name in described}
    for spelling in sorted(spellings, key=lambda one: (bool(_WHOLE_NUMBER.match(one)), -spellings[one], one)):
        if described and label_key(spelling) not in names:
            place = next(row.place for row in rows if label_key(as_text(row.answer)) == label_key(spelling))
            raise InputError(f"{place}: The label {spelling!r} is not in the list of labels.")
        names.setdefault(label_key(spelling), spelling)
    for failed in () if described else filter(_FAILED_CELL.fullmatch, spellings):
        place = next(row.place for row in rows if as_text(row.answer) == failed)
        warnings.warn(
            f"{place}: {failed!r} marks a missing value, and is taken for a label. Mend or remove such rows.",
            stacklevel=3,
        )
    # Hundreds of answers that hardly recur are open answers, and not labels.
    most = MAX_MEMORY_LABELS if described or len(rows) >= 2 * len(names) else MAX_LABELS
    if not 2 <= len(names) <= most:
        raise InputError(
            f"With no choices, the distinct answers are the labels: 2 to {most:,} are needed, and there are "
            f"{len(names):,}. For open answers add --free-text; to name the options use --choice-column."
        )
    return {names[key]: described.get(names[key], "") for key in (names if described else sorted(names))}


def with_labels(rows: Sequence[Row], labels: Mapping[str, str]) -> list[Question]:
    choices, by_spelling = tuple(labels), {label_key(name): name for name in labels}
    return [Question(row.question, choices, by_spelling[label_key(as_text(row.answer))], row.id) for row in rows]


def in_free_text(rows: Sequence[Row]) -> list[Question]:
    questions = []
    for row in rows:
        listed = row.answer.get("text") if isinstance(row.answer, Mapping) else row.answer  # as SQuAD stores them
        accepted = [text for answer in as_list(listed) if (text := as_text(answer))]
        if not accepted:
            raise InputError(f"{row.place}: The answer is empty.")
        if isinstance(listed, str) and as_text(listed) != accepted[0]:
            accepted.append(as_text(listed))  # "[0, 1]" may be one answer
        questions.append(Question(row.question, (), accepted[0], row.id, tuple(accepted[1:])))
    return questions


def label_key(spelling: str) -> str:
    """A column with a gap in it comes out of pandas with 1.0 for 1."""
    return _WHOLE_NUMBER.sub(r"\1", fold(spelling).removesuffix("."))


def _is_index(row: Row) -> bool:
    """A JSON integer is a 0-based index. Digits in a table could be anything."""
    return type(row.answer) is int


def _formats_of_digits(rows: Sequence[Row]) -> Sequence[AnswerFormat]:
    if all(row.own_keys for row in rows):
        return ("letter", "text")
    forms: Sequence[AnswerFormat] = ("text", "0-based", "1-based")
    readings = {form: tuple(_read(row, form, False) for row in rows) for form in forms}
    fitting = [form for form in forms if None not in readings[form]]
    if len({readings[form] for form in fitting}) > 1:
        raise InputError(
            f"{rows[0].place}: The answers are numbers that can be read as {' or as '.join(fitting)}. "
            f"Say which with {' or '.join(f'--answer-format {form}' for form in fitting)}."
        )
    return [min(forms, key=lambda form: readings[form].count(None))]


def _read(row: Row, form: AnswerFormat, stated: bool) -> str | None:
    answer = as_text(row.answer)
    if form == "text":
        if not stated and simplified(row.columns.answer or "") in POSITION_NAMES:
            return None
        if answer in row.choices:
            return answer
        folded = fold(answer)
        named = {choice for choice in row.choices if fold(choice) == folded}
        return named.pop() if len(named) == 1 else None
    if form != "letter":
        position = int(digits[1]) - (form == "1-based") if (digits := _INDEX.fullmatch(answer)) else -1
    elif answer.upper() in row.own_keys:
        position = row.own_keys.index(answer.upper())
    else:
        position = ord(letter[1].upper()) - ord("A") if (letter := _LETTER.fullmatch(answer)) else -1
    return row.choices[position] if 0 <= position < len(row.choices) else None
