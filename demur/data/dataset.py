"""Labelled questions, checked whole before any model is called."""

import hashlib
import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean
from typing import Any

from demur.data import answers, tags
from demur.data.columns import Columns, InformedLayout, Layout, simplified
from demur.data.hub import NAMED
from demur.data.joining import File, as_paths, with_given
from demur.data.labelled_rows import MOST_WITH_CELLS, sort_rows, without_lone_words
from demur.data.labels import Labels as Labels
from demur.data.labels import read_labels as read_labels
from demur.data.labels import with_new_names
from demur.data.parts import is_hidden
from demur.data.risks import with_risks
from demur.data.rows import Row, as_one_label
from demur.data.sample import named_labels, sampled, warn_of_unread_text, without_ids
from demur.data.sources import name_of, read_source
from demur.data.tables import as_text
from demur.data.times import as_times
from demur.data.truth import as_label
from demur.data.unused import is_time, split_hints, unused_columns
from demur.errors import InputError
from demur.question import NOT_PRESENT, Question, Task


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
    unlabelled: Sequence[str] = ()  # the texts of the rows that have no answer
    picked: frozenset[Question] = frozenset()  # for what they teach: they have no weight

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
    labelled: File | Sequence[File] = (),
    renamed: Mapping[str, str] | None = None,
    learns_unlabelled: bool = False,
) -> Dataset:
    """Read `data`, which is the bundled starter set if None. `test_data` replaces any evaluation split it has.

    With `more_labels`, the rows may bring labels that `labels` lacks. `separator` parts the labels in a cell. With
    `output`, the answers are that field of a record. With either, an empty cell is an answer too. `labelled` files
    give the answers by id, and `renamed` maps former labels to today's. With `learns_unlabelled` and `labels`, no row
    need have an answer.
    """
    layout, described = InformedLayout.of(layout or Layout()), read_labels(labels, layout or Layout())
    renamed = dict(renamed or {})
    described = with_new_names(described, renamed)
    records, evaluation = read_source(
        data, replace(layout, answer_column=None) if labelled else layout, seed, labelled=True
    )
    if has_test_data := test_data is not None:
        whole, its_evaluation = read_source(test_data, layout, seed, labelled=True)
        evaluation = its_evaluation or whole
    if labelled:
        records = with_given(records, as_paths(labelled), layout, name_of(data))
        layout = replace(layout, answer_column="truth")
    sample, records = sampled(records)
    layout = without_ids(layout, sample)
    if (names := named_labels(layout, sample)) and not (described and all(map(str.isdigit, described))):
        layout = replace(layout, answer_column=names)
    if_blank = NOT_PRESENT * bool(separator or output)
    main = sort_rows(records, name_of(data), layout, list(described), if_blank)
    tables = {name_of(data): main}
    if evaluation:
        its_layout = replace(layout, answer_column=None) if labelled else layout
        its_name = name_of(test_data if has_test_data else data)
        tables[f"{its_name} "] = sort_rows(evaluation, its_name, its_layout, list(described), if_blank)
    for name, table in tables.items():
        if not table.labelled and not (table is main and main.unlabelled and described and learns_unlabelled):
            raise InputError(f"{name.strip()} holds no questions{' that have an answer' * bool(table.unlabelled)}.")
        if table.unlabelled and not labelled and table.labelled:
            count, first = len(table.unlabelled), table.unlabelled[0].place
            warnings.warn(f"Left out the rows with no answer ({count:,}), from {first}.", stacklevel=2)
    parts, unfair = (
        [one.labelled for one in tables.values()],
        next(filter(None, (t.unfair for t in tables.values())), None),
    )
    if labelled and not main.unlabelled:  # all of the rows are a fair sample, however they were come to
        parts[0] = [replace(row, chance=None, is_picked=False) for row in parts[0]]
    if evaluation and all(is_hidden(row.answer) for row in parts[1]) and not any(is_hidden(r.answer) for r in parts[0]):
        raise InputError(f"{parts[1][0].place}: Every test label is hidden as -1. Leave out --test-data.")
    columns = (parts[0] or main.unlabelled)[0].columns
    if name_of(data).lower() not in NAMED:
        warn_of_unread_text(layout, sample)

    # A dict's `query` alone is not the question that a `context` was joined to.
    remembered = () if columns.context else tuple(dict(columns.parts)) or (columns.question,)
    task = Task(instructions.strip(), free_text=free_text, question_columns=remembered, output=output, renamed=renamed)
    task = replace(task, **_columns_to_remember(columns, layout))
    has_options = not output and any(row.choices for row in chain(*parts))
    if has_options and isinstance(labels, Mapping) and all(row.choices == tuple(labels) for row in chain(*parts)):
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
        parts = [[_renamed(as_one_label(row), renamed) for row in rows] for rows in parts]
        tags.warn_if_joined(() if described else {as_text(row.answer) for row in chain(*parts)})
        if described and (more_labels or labelled):
            parts, described = _with_new_labels(
                [without_lone_words(rows, list(described)) for rows in parts], described
            )
        task = replace(task, labels=answers.fixed_labels(list(chain(*parts)), described))
        questions = [answers.with_labels(rows, task.labels) for rows in parts]
    questions = [_placed(read, rows) for read, rows in zip(questions, parts, strict=True)]
    test_name = None if test_data is None else name_of(test_data)
    read_from = f"questions from {columns.questions_in_words}, answers from {columns.answer!r}"
    if labelled or not columns.answer:
        read_from = f"questions from {columns.questions_in_words}"
    weights = {
        question: weight
        for rows, read in zip(parts, questions, strict=True)
        for question, weight in weights_of(read, [row.chance for row in rows]).items()
    }
    held_out = questions[1] if evaluation else None
    unused = {} if columns.answer == "truth" else unused_columns(parts[0][:MOST_WITH_CELLS])
    hints = split_hints(unused, columns) if test_data is None else []
    unused = {name: cells for name, cells in unused.items() if not is_time(name, cells)}  # old dates will not recur
    picked = frozenset(one for one, row in zip(questions[0], parts[0], strict=True) if row.is_picked)
    weights = weights or dict.fromkeys(picked, 0.0)
    unlabelled = [row.question for row in main.unlabelled] if task.has_vocabulary else []
    if len(unlabelled) > len(parts[0]) / 10 and parts[0] and not weights:
        hints.append(
            f"{len(unlabelled):,} rows have no label. The figures hold only if the labelled ones are like them."
        )
    described_by = read_from, test_name, weights, unfair, 0, unused, hints
    return Dataset(name_of(data), task, questions[0], held_out, *described_by, unlabelled, picked)


def _columns_to_remember(columns: Columns, layout: InformedLayout) -> dict[str, Any]:
    """A file from `label` has names of its own, which say nothing of the user's."""
    if simplified(columns.answer or "") == "truth":
        return {"answer_column": layout.remembered_answer, "id_column": layout.remembered_id or columns.id or ""}
    return {"answer_column": columns.answer or "", "id_column": columns.id or ""}


def _placed(questions: list[Question], rows: Sequence[Row]) -> list[Question]:
    """With their groups, times and payoffs, where there are columns for those."""
    if not rows:
        return questions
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


def _renamed(row: Row, renamed: Mapping[str, str]) -> Row:
    former = as_label(as_text(row.answer), list(renamed)) if renamed else None
    return replace(row, answer=renamed[former]) if former else row


def _options_as_answers(rows: list[Row], layout: Layout) -> list[Row]:
    """Multiple-choice rows asked without their options: the right option's text is the answer."""
    questions = answers.with_options(rows, layout.answer_format)
    return [replace(row, answer=question.answer) for row, question in zip(rows, questions, strict=True)]
