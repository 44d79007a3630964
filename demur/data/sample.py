"""What a table's first rows show, and its header does not: which columns hold ids, names of labels or long text."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from statistics import fmean

from demur.cells import as_text, simplified
from demur.data.columns import QUESTION_NAMES, InformedLayout, Layout, own_answers
from demur.data.rows import read_row
from demur.data.tables import Record
from demur.errors import InputError

SAMPLE_ROWS = 50
LONG_TEXT = 80  # characters, on average
TITLES, BODIES = ("title", "subject", "summary", "shortdescription"), ("body", "text", "message", "ticket")
# These give the answer away, so they are no part of a question.
_ABOUT_THE_ANSWER = re.compile("answer|cot|explanation|proof|rationale|reason|reply|resolution|response|solution")
_ID = re.compile(
    r"#?\d+(?:\.0)?|[A-Za-z]+(?:[-_#]\d|\d{3})[\d_-]*|(?=.*\d)[0-9A-Fa-f-]{16,}"
    r"|(?:[A-Z]+|(?i:ticket|case|ref|no)\.?) #?\d{3}[\d_-]*"
)
LONGEST_FILLER = 12  # characters, of what stands for a missing id, such as "n/a" or "not assigned"


def sampled(records: Iterator[Record]) -> tuple[list[Record], Iterator[Record]]:
    """The first records, and all of them."""
    sample = list(islice(records, SAMPLE_ROWS))
    return sample, chain(sample, records)


def without_ids(layout: InformedLayout, sample: Sequence[Record]) -> InformedLayout:
    """A column called `ticket` may hold each ticket's number. Only a flag makes questions of such a column."""
    if layout.question_column or not sample:
        return layout
    texts = _texts(sample)
    worded = [name for name, cells in texts.items() if any(" " in c and not _ID.fullmatch(c) for c in cells)]
    ids = tuple(name for name in texts if simplified(name) in QUESTION_NAMES and _are_ids(texts[name]))
    # Where a table has no words at all, its `question` or `text` is one, such as a number to factorise.
    informed = replace(layout, ids=tuple(name for name in ids if worded or simplified(name) in ("ticket", "message")))
    if informed.ids and not informed.questions_among(tuple(sample[0].cells)):
        likely = max(worded, key=lambda name: _length(texts[name]), default="NAME")
        example = next(filter(_ID.fullmatch, texts[informed.ids[0]]))
        raise InputError(
            f"{sample[0].place}: The column {informed.ids[0]!r} holds ids, such as {example}. "
            f"Name the column of questions, as in --question-column {likely!r}."
        )
    return informed


def _are_ids(cells: Sequence[str]) -> bool:
    others = [cell for cell in cells if not _ID.fullmatch(cell)]
    return 2 * len(others) <= len(cells) and all(len(cell) <= LONGEST_FILLER for cell in others)


def named_labels(layout: Layout, sample: Sequence[Record]) -> str | None:
    """The column that names the numbers in `label`, as `label_text` does in many datasets on the hub."""
    if layout.answer or not sample:
        return None
    row, texts = read_row(sample[0], 1, layout), _texts(sample)
    numbers = texts.get(row.columns.answer or "", [""])
    if row.choices or not all(re.fullmatch(r"-?\d+(?:\.0)?", number) for number in numbers):
        return None
    wanted = (f"{simplified(str(row.columns.answer))}{ending}" for ending in ("text", "name"))
    return next((name for usual in wanted for name in texts if simplified(name) == usual), None)


def warn_of_unread_text(layout: Layout, sample: Sequence[Record]) -> None:
    """Such as the passage that a question is about. A user who named the columns has chosen."""
    if layout.question_column or not sample or own_answers(tuple(sample[0].cells)):
        return
    texts, columns = _texts(sample), read_row(sample[0], 1, layout).columns
    least = max(LONG_TEXT, _length(texts.get(columns.question, [""])))
    for name in texts:
        is_read = name in (*columns.questions, *columns.choices, columns.answer, columns.context)
        is_text = isinstance(sample[0].cells.get(name), str) and " " in texts[name][0]
        is_long = is_text and _length(texts[name]) > least and not _ABOUT_THE_ANSWER.search(simplified(name))
        is_title = simplified(name) in TITLES and simplified(columns.question) in BODIES
        if not is_read and (is_long or is_title):
            warnings.warn(
                f"The column {name!r} holds {'long ' * is_long}text that is not read. To make it part of the question, "
                f"add --question-column {name!r} --question-column {columns.question!r}.",
                stacklevel=2,
            )


def _texts(sample: Sequence[Record]) -> dict[str, list[str]]:
    """The cells that are not empty, by column."""
    texts: dict[str, list[str]] = {}
    for record in sample:
        for name, cell in record.cells.items():
            if text := as_text(cell):
                texts.setdefault(name, []).append(text)
    return texts


def _length(texts: Sequence[str]) -> float:
    return fmean(map(len, texts))
