"""From one record to the parts of a question."""

import ast
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from demur.data.columns import Columns, Layout, find_columns, simplified
from demur.data.tables import Record, as_text
from demur.errors import InputError
from demur.question import check_options, check_text, joined

MOST_NAMED = 5  # rows, in a warning
LABEL_KEYS = ("displayvalue", "name", "label", "choices", "value")  # of an object that stands for a label


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    id: str
    question: str
    choices: tuple[str, ...]
    own_keys: tuple[str, ...]  # where the file names its options itself, as in {"A": …, "B": …}
    answer: Any  # as stored: its meaning is settled for the file as a whole
    columns: Columns
    guess: str | None = None  # demur's own, in a file of its decisions
    chance: float | None = None  # of being picked, where `demur label` drew it
    is_picked: bool = False  # for what it would teach, by its text alone
    is_new_label: bool = False  # as the person who labelled it said
    group: str = ""
    time: str = ""
    cells: Mapping[str, Any] | None = None  # kept for the first rows
    risk: Any = None


def read_row(record: Record, number: int, layout: Layout) -> Row:
    """`number` counts the records from 1, and is the id of one that has none. A row may have no text."""
    cells = record.cells
    try:
        columns = find_columns(tuple(cells), layout)
        if any(isinstance(cells[name], list | dict) for name in columns.questions):
            raise InputError("The question must be text, not a list or an object.")
        question = joined({name: cells[found] for name, found in columns.parts}) or as_text(cells[columns.question])
        if question:
            check_text(question)
        if columns.context and (whole := _with_context(question, cells, columns.context)):
            question = whole
        elif columns.context:
            columns = replace(columns, context=None)
        keys, choices = _options([cells[name] for name in columns.choices])
        if choices:
            check_options(choices)
        "".join((question, *choices)).encode()
    except InputError as error:
        raise InputError(f"{record.place}: {error}") from None
    except UnicodeEncodeError:
        raise InputError(f"{record.place}: The text holds half of a character, such as a cut-off emoji.") from None
    identifier = as_text(cells[columns.id]) if columns.id else ""
    answer = cells[columns.answer] if columns.answer else None
    group, time = (as_text(cells[name]) if name else "" for name in (columns.group, columns.time))
    risk = cells[columns.risk] if columns.risk and columns.risk not in (columns.answer, *columns.questions) else None
    parts = question, choices, keys, answer, columns
    return Row(record.place, identifier or str(number), *parts, group=group, time=time, risk=risk)


def listed(rows: Sequence[Row]) -> str:
    """How many they are, and the first of them by id or by place."""
    names = [row.id if row.columns.id else row.place.rpartition(", ")[2] for row in rows[:MOST_NAMED]]
    return f"({len(rows):,}): {', '.join(names + ['…'] * (len(rows) > MOST_NAMED))}"


def label_cell(cell: Any) -> Any:
    """Help desks export a team as an object, and labelling tools write their choices as JSON."""
    if isinstance(cell, str) and cell.startswith(('{"', "{'", '["', "['")):
        cell = _literal(cell)
    if not isinstance(cell, Mapping):
        return cell
    named = {simplified(str(key)): value for key, value in cell.items()}
    return next((named[key] for key in LABEL_KEYS if key in named), cell)


def as_one_label(row: Row) -> Row:
    answer = label_cell(row.answer)
    if isinstance(answer, Mapping):
        raise InputError(
            f"{row.place}: The column {row.columns.answer!r} holds objects, with the keys {', '.join(answer)}. "
            "Put the label itself in that column."
        )
    if not as_text(answer):
        raise InputError(f"{row.place}: The answer is empty.")
    if isinstance(answer, list) and len(answer) == 1:
        return as_one_label(replace(row, answer=answer[0]))
    return row if answer is row.answer else replace(row, answer=answer)


def _with_context(question: str, cells: dict[str, Any], column: str) -> str | None:
    """A context column is read only where some signal knows such problems, and says how the two parts join."""
    from demur.programs.signals.registry import specialists  # other tables need not wait for DSPy

    context = cells[column]
    parts = " ".join(map(as_text, context if isinstance(context, list) else [context])), question
    wholes = (signal.with_context(*parts, set(map(simplified, cells))) for signal in specialists().values())
    return next(filter(None, wholes), None)


def as_list(cell: object) -> list[Any]:
    """A list as tables hold them: a real one, JSON or Python text, or items between `|` signs."""
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        return list(cell)
    parsed = _literal(text := as_text(cell))
    if isinstance(parsed, list):
        return parsed
    items = text.split("|") if text else []
    # The bar in P(A|B) or |x| separates nothing.
    return items if all(item.strip() and item.count("(") == item.count(")") for item in items) else [text]


def _literal(text: str) -> object:
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(text, parse_float=str)  # 1.10 stays as it was written
        if "' '" not in text and "'\n '" not in text:  # how NumPy prints a list; Python would join its items
            with suppress(ValueError, SyntaxError, TypeError):
                return ast.literal_eval(text)
    return text


def _options(cells: list[Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    keys: Iterable[Any] = ()
    if len(cells) == 1:
        held = _literal(cells[0]) if isinstance(cells[0], str) else cells[0]
        if isinstance(held, Mapping) and "text" in held:  # ARC
            keys, cells = held.get("label", ()), list(held["text"])
        elif isinstance(held, Mapping):
            ordered = sorted(held, key=lambda key: (len(str(key)), str(key)))
            keys, cells = ordered, [held[key] for key in ordered]
        else:
            cells = as_list(held)
    if any(isinstance(cell, list | dict) for cell in cells):
        raise InputError("Each choice must be text, not a list or an object.")
    choices = [as_text(cell) for cell in cells]
    while choices and not choices[-1]:  # a row may have fewer options than the table has columns
        choices.pop()
    return tuple(as_text(key).upper() for key in keys), tuple(choices)
