"""From labelled rows to what a memory is fitted on."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import dspy
import numpy as np

from demur.errors import ModelError
from demur.models.embedder import Embedder
from demur.optimize.calibration.folds import group_numbers
from demur.optimize.memory.ridge import Examples
from demur.programs.index import as_table
from demur.programs.mix import WHOLE, Embed, Head, Mix, encoded
from demur.question import Question, Task

ROWS_A_STEP = 1024  # embedded between two reports of progress
PERIODS = 8  # of time, each held out as a whole
FEWEST_IN_POOL, MOST_IN_POOL = 200, 5000


def plain_mix(task: Task, pool: str = "") -> Mix:
    columns = task.question_columns if len(task.question_columns) > 1 else ()
    return Mix(columns=columns, heads=tuple(_heads(task)), pool=pool)


def shuffled(texts: Iterable[str]) -> list[str]:
    """The distinct ones, in an order that depends on nothing else."""
    return sorted(set(texts), key=lambda text: hashlib.sha256(text.encode(errors="replace")).digest())


def pool_of(texts: Iterable[str], embed: Embed) -> str:
    """As a `Mix` holds it; or nothing, if they are too few to show where rows crowd together."""
    sample = shuffled(texts)[:MOST_IN_POOL]
    return encoded(embed(Mix().view(sample, WHOLE)), "<f2") if len(sample) >= FEWEST_IN_POOL else ""


def _heads(task: Task) -> list[Head]:
    ends = list(accumulate((len(part.vocabulary) for part in task.parts), initial=0))
    return [
        Head(part.output, start, stop if task.fields else None, cut=0.5 if part.tags else None)
        for part, start, stop in zip(task.parts, ends, ends[1:], strict=False)
    ]


def examples_of(rows: Sequence[Question], task: Task) -> Examples:
    labels = {(part.output, name): meaning for part in task.parts for name, meaning in part.vocabulary.items()}
    names = [f"{name.replace('_', ' ')}: {meaning}".removesuffix(": ") for (_, name), meaning in labels.items()]
    places = {label: place for place, label in enumerate(labels)}

    def labels_of(row: Question) -> tuple[int, ...]:
        answers = ((part, str(row.of(part.output).answer)) for part in task.parts)
        return tuple(places[part.output, name] for part, answer in answers for name in part.labels_in(answer))

    sets = [*((place,) for place in places.values()), *map(labels_of, rows)]
    distinct = dict.fromkeys([*sets[: len(names)], *(one for one, _ in Counter(sets).most_common())])
    numbers = {one: number for number, one in enumerate(distinct)}
    answers, table = (
        np.array([numbers[one] for one in sets]),
        None if task.labels else as_table([*distinct], len(names)),
    )
    ids, texts = [*[""] * len(names), *(row.id for row in rows)], [*names, *(row.question for row in rows)]
    groups = np.concatenate([~np.arange(len(names)), _groups(rows, task)])
    ages = np.array([*[0] * len(names), *(row.age for row in rows)])
    return Examples(ids, texts, answers, groups, len(names), ages, table)


def _groups(rows: Sequence[Question], task: Task) -> np.ndarray:
    """Where rows have times, a group is a period: a row's neighbours in time say more of it than the past will."""
    groups = group_numbers([task.group_of(row) for row in rows])
    times = np.array([np.nan if row.time is None else row.time for row in rows])
    if np.isnan(times).all():
        return groups
    periods = np.searchsorted(np.nanquantile(times, np.arange(1, PERIODS) / PERIODS), times)
    threads = group_numbers([row.thread or at for at, row in enumerate(rows)])
    periods = periods[np.unique(threads, return_index=True)[1]][threads]  # a thread stays whole
    # Rows with no time, and those of a period that holds too many of the rows, keep their own groups.
    is_spread = ~np.isnan(times) & (np.bincount(periods)[periods] <= 2 * len(rows) / PERIODS)
    numbers: np.ndarray = np.where(is_spread, periods, PERIODS + groups)
    return numbers


def remembering(embedder: Embedder, progress: Callable[[int], None] = lambda done: None) -> Embed:
    vectors: dict[str, np.ndarray] = {}

    def embed(texts: Sequence[str]) -> np.ndarray:
        new = [text for text in dict.fromkeys(texts) if text not in vectors]
        for block in (new[start : start + ROWS_A_STEP] for start in range(0, len(new), ROWS_A_STEP)):
            progress(len(vectors))
            try:
                vectors.update(zip(block, embedder(block), strict=True))
            except dspy.DSPyError as error:
                raise ModelError(error.message) from None
        return np.array([vectors[text] for text in texts])

    return embed
