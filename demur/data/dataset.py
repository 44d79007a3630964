"""Labelled questions, checked whole before any model is called."""

import hashlib
import json
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any

from demur.data import answers, tags
from demur.data.columns import InformedLayout, Layout, own_answers, simplified
from demur.data.fairness import Decided, why_unfair
from demur.data.hub import NAMED
from demur.data.labels import Labels as Labels
from demur.data.labels import read_labels as read_labels
from demur.data.parts import is_hidden
from demur.data.risks import with_risks
from demur.data.rows import Row, as_one_label, listed, read_row
from demur.data.sample import named_labels, sampled, warn_of_unread_text, without_ids
from demur.data.sources import name_of, read_source
from demur.data.tables import Record, as_text
from demur.data.times import as_times
from demur.data.truth import as_label, chance_in, right_answers, truth_in
from demur.data.unused import is_time, split_hints, unused_columns
from demur.errors import InputError
from demur.question import NOT_PRESENT, Question, Task
from demur.spreadsheet import as_written

MAX_ROWS = 2_000_000
MOST_WITH_CELLS = 5000  # rows whose other columns are looked at


@dataclass(frozen=True)
class Dataset:
    name: str
    task: Task
    questions: list[Question]
    held_out: list[Question] | None = None  # an evaluation split that came with the data
    read_from: str = ""  # the columns used, in words
    test_name: str | None = None
    weights: Mapping[Question, float] = field(default_factory=dict)  # where `demur label` drew the rows
    unfair: str | None = None  # why these, which are demur's own decisions, cannot stand for its traffic
    near_copies: int = 0  # rows that were grouped for being all but the same
    unused: Mapping[str, Mapping[str, str]] = field(
        default_factory=dict
    )  # the first cells of other columns, by question
    hints: Sequence[str] = ()  # for the report

    @property
    def fingerprint(self) -> str:
        """Of the content, so the same in any file format."""
        digest = hashlib.sha256(json.dumps(list(self.task.labels)).encode())
        for part in (self.questions, self.held_out or ()):
            for row in part:
                options = () if self.task.labels else row.choices
                digest.update(json.dumps([row.question, options, row.answer, row.also_accepted]).encode())
                digest.update(f"{row.group} {row.time}".encode() * bool(row.group or row.time))
                digest.update(str(row.risk or "").encode())
            digest.update(b"\n")
        return digest.hexdigest()[:16]


def load_dataset(
    data: Any = None,
    test_data: Any = None,
    *,
    layout: Layout | None = None,
    labels: Labels = None,
    free_text: bool = False,
    instructions: str = "",
    seed: int = 0,
    more_labels: bool = False,
    separator: str = "",
    output: str = "",
) -> Dataset:
    """Read `data`, which is the bundled starter set if None. `test_data` replaces any evaluation split it has.

    With `more_labels`, the rows may bring labels that `labels` lacks. `separator` parts the labels in a cell. With
    `output`, the answers are that field of a record. With either, an empty cell is an answer too.
    """
    layout, described = InformedLayout.of(layout or Layout()), read_labels(labels, layout or Layout())
    records, evaluation = read_source(data, layout, seed, labelled=True)
    if has_test_data := test_data is not None:
        whole, its_evaluation = read_source(test_data, layout, seed, labelled=True)
        evaluation = its_evaluation or whole
    sample, records = sampled(records)
    layout = without_ids(layout, sample)
    if (names := named_labels(layout, sample)) and not (described and all(map(str.isdigit, described))):
        layout = replace(layout, answer_column=names)
    rows_in = partial(_rows, layout=layout, labels=list(described), if_blank=NOT_PRESENT * bool(separator or output))
    main, unfair = rows_in(records, name_of(data))
    parts = [main]
    if evaluation:
        tested, unfair_test = rows_in(evaluation, name_of(test_data if has_test_data else data))
        parts, unfair = [main, tested], unfair or unfair_test
        if all(is_hidden(row.answer) for row in parts[1]) and not any(is_hidden(row.answer) for row in parts[0]):
            raise InputError(f"{parts[1][0].place}: Every test label is hidden as -1. Leave out --test-data.")
    columns = parts[0][0].columns
    if name_of(data).lower() not in NAMED:
        warn_of_unread_text(layout, sample)

    # A dict's `query` alone is not the question that a `context` was joined to.
    remembered = () if columns.context else tuple(dict(columns.parts)) or (columns.question,)
    task = Task(instructions.strip(), free_text=free_text, question_columns=remembered, output=output)
    has_options = not output and any(row.choices for row in chain(*parts))
    if labels and isinstance(labels, Mapping) and all(row.choices == tuple(labels) for row in chain(*parts)):
        parts, has_options = [_options_as_answers(rows, layout) for rows in parts], False  # the labels, spelt out
    if labels and (free_text or has_options):
        raise InputError("--labels is for rows that have no choices, and cannot be used with --free-text.")
    if free_text and has_options:
        parts = [[replace(row, answer=[row.answer]) for row in _options_as_answers(rows, layout)] for rows in parts]
    if free_text:
        questions = [answers.in_free_text(rows) for rows in parts]
    elif has_options:
        stated = "letter" if name_of(data) == "starter" and test_data is None else layout.answer_format
        questions = [answers.with_options(rows, stated) for rows in parts]
    elif (separator and not output) or tags.has_several(list(chain(*parts)), separator):
        known = tags.tags_of(list(chain(*parts)), described, separator)
        task = replace(task, free_text=True, tags=known, separator=separator)
        questions = [tags.with_tags(rows, task) for rows in parts]
    else:
        parts = [list(map(as_one_label, rows)) for rows in parts]
        tags.warn_if_joined(() if described else {as_text(row.answer) for row in chain(*parts)})
        if more_labels and described:
            parts, described = _with_new_labels(parts, described)
        task = replace(task, labels=answers.fixed_labels(list(chain(*parts)), described))
        questions = [answers.with_labels(rows, task.labels) for rows in parts]
    questions = [_placed(read, rows) for read, rows in zip(questions, parts, strict=True)]
    test_name = None if test_data is None else name_of(test_data)
    read_from = f"questions from {columns.questions_in_words}, answers from {columns.answer!r}"
    weights = {
        question: weight
        for rows, read in zip(parts, questions, strict=True)
        for question, weight in weights_of(read, [row.chance for row in rows]).items()
    }
    held_out = questions[1] if evaluation else None
    unused = {} if columns.answer == "truth" else unused_columns(parts[0][:MOST_WITH_CELLS])
    hints = split_hints(unused, columns) if test_data is None else []
    unused = {name: cells for name, cells in unused.items() if not is_time(name, cells)}  # old dates will not recur
    return Dataset(name_of(data), task, questions[0], held_out, read_from, test_name, weights, unfair, 0, unused, hints)


def _placed(questions: list[Question], rows: Sequence[Row]) -> list[Question]:
    """With their groups, times and payoffs, where there are columns for those."""
    columns, places = rows[0].columns, [row.place for row in rows]
    questions = with_risks(questions, [row.risk for row in rows], places, are_logged=rows[0].guess is not None)
    if not (columns.group or columns.time):
        return questions
    times = as_times([row.time for row in rows], places) if columns.time else [None] * len(rows)
    return [replace(one, group=row.group, time=time) for one, row, time in zip(questions, rows, times, strict=True)]


def weights_of(rows: Sequence[Question], chances: Sequence[float | None]) -> dict[Question, float]:
    """1 / chance, scaled to a mean of 1. Among drawn rows, one that was not drawn, such as a complaint, has none."""
    if not (drawn := [1 / chance for chance in chances if chance]):
        return {}
    mean = fmean(drawn)
    return {row: 1 / chance / mean if chance else 0 for row, chance in zip(rows, chances, strict=True)}


def _with_new_labels(parts: list[list[Row]], described: dict[str, str]) -> tuple[list[list[Row]], dict[str, str]]:
    """The new labels come last, so that the others keep their places."""
    spellings, known = Counter(" ".join(as_text(row.answer).split()) for row in chain(*parts)), list(described)
    meant = {}
    for spelling in sorted(spellings, key=lambda one: (-spellings[one], one)):
        meant[spelling] = as_label(spelling, known) or spelling
        known += [spelling] * (meant[spelling] not in known)
    spelt = [[replace(row, answer=meant[" ".join(as_text(row.answer).split())]) for row in rows] for rows in parts]
    return spelt, described | dict.fromkeys(sorted(known[len(described) :]), "")


def _rows(
    records: Iterable[Record], name: str, layout: Layout, labels: Sequence[str], if_blank: str
) -> tuple[list[Row], str | None]:
    """The labelled rows; and, if they are demur's own decisions, any reason why they are no fair sample."""
    rows, unlabelled, decided, blank = [], [], [], []
    for number, record in enumerate(records, 1):
        if number > MAX_ROWS:
            raise InputError(f"{name} has more than the limit of {MAX_ROWS:,} rows. A sample of it is enough.")
        if own := own_answers(tuple(record.cells)):
            record = Record(record.place, {name: as_written(cell) for name, cell in record.cells.items()})
        row = read_row(record, number, layout)
        row = replace(row, cells=record.cells) if number <= MOST_WITH_CELLS else row
        if row.columns.answer is None:
            raise InputError(f"{row.place}: {_no_answer_column(tuple(record.cells), layout)}")
        if not row.question:
            blank.append(row)
            continue
        is_truth = simplified(row.columns.answer) == "truth"
        if own and is_truth:
            row = replace(row, guess=as_text(record.cells[own[-1]]), chance=chance_in(record.cells, row.place))
            row = row if truth_in(row.answer) else replace(row, answer=None)
            decided.append(Decided(row.place, record.cells, row.guess or "", row.choices))
        if as_text(row.answer):
            rows.append(row)
        elif if_blank and not is_truth:
            rows.append(replace(row, answer=if_blank))
        elif row.answer is None or is_truth:  # people label some rows, and stop
            unlabelled.append(row.place)
        else:
            raise InputError(f"{row.place}: The answer is empty.")
    if not rows:
        raise InputError(f"{name} holds no questions{' that have an answer' if unlabelled else ''}.")
    if blank:
        warnings.warn(f"Left out the rows of {name} with no text {listed(blank)}.", stacklevel=3)
    if unlabelled:
        warnings.warn(f"Left out the rows with no answer ({len(unlabelled):,}), from {unlabelled[0]}.", stacklevel=3)
    if any(row.guess is None for row in rows):
        return rows, None
    truths = right_answers([(row.place, row.answer, row.guess or "") for row in rows], labels)
    rows = [replace(row, answer=truth) for row, truth in zip(rows, truths, strict=True)]
    return rows, why_unfair(decided, {row.place: row.answer for row in rows})


def _no_answer_column(names: tuple[str, ...], layout: Layout) -> str:
    own = own_answers(names)
    if not own or (layout.answer and simplified(layout.answer) not in map(simplified, own)):
        return f"No answer column among: {', '.join(names)}. Use --answer-column."
    return (
        f"These are demur's own decisions, and {layout.answer or own[0]!r} holds what it said, right or wrong. "
        "Put the right answers in a column called truth, or name your own column with --answer-column."
    )


def _options_as_answers(rows: list[Row], layout: Layout) -> list[Row]:
    """Multiple-choice rows asked without their options: the right option's text is the answer."""
    questions = answers.with_options(rows, layout.answer_format)
    return [replace(row, answer=question.answer) for row, question in zip(rows, questions, strict=True)]
