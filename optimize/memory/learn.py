"""From labelled rows to a memory, and what it guesses for each of them when that row's group is held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import dspy
import numpy as np

from demur.data.split import Split
from demur.errors import ModelError
from demur.models.embedder import NO_EMBEDDER, Embedder
from demur.optimize.calibration.chain import variant
from demur.optimize.calibration.folds import group_numbers
from demur.optimize.memory import ridge
from demur.optimize.memory.mixing import MixSearch
from demur.optimize.memory.ridge import Examples, Fitted, HeldOut
from demur.programs.decision import Guess
from demur.programs.index import Index
from demur.programs.mix import Embed
from demur.programs.skills.recall import Recall
from demur.question import Question, Task
from demur.reports import UsefulColumn

ROWS_A_STEP = 4096  # embedded between two reports of progress
PERIODS = 8  # of time, each held out as a whole


@dataclass(frozen=True)
class Learnt:
    memory: Recall
    data: Examples
    embed: Embed
    rows: Sequence[Question]  # the first of those that it learnt from
    disputed: Sequence[Question]  # as large a share of those that it did not
    held_out: Mapping[str, Guess]  # by digest, for these and the validation and test rows: made without their groups
    if_recurring: Mapping[str, Guess]  # where many have near copies: made without the row alone
    shipped: Recall  # it has also learnt the newest rows, where those tested it
    useful_columns: Sequence[UsefulColumn]


def learn(
    split: Split,
    task: Task,
    embedder: Embedder,
    unused: Mapping[str, Mapping[str, str]] | None = None,
    progress: Callable[[int], None] = lambda done: None,
    *,
    has_near_copies: bool = False,
) -> Learnt:
    """The split's disputed rows are not learnt. They show the calibrator that there are such questions."""
    rows, embed, is_tested = split.known, _remembering(embedder, progress), split.tested(task)
    data, tested = _examples(rows, task), np.array(list(map(is_tested, rows)))
    chosen_on = data.only(data.rows if tested.all() else data.rows[~tested])
    search = MixSearch(chosen_on, task.question_columns, None if embedder.name == NO_EMBEDDER else embed)
    best = search.best()
    fitted = Fitted(data, best.mix, embed)
    memory = _recall(task, fitted.index, embedder)

    digests, scored = list(map(task.digest, rows)), set(map(task.digest, (*split.validation, *split.test)))
    count = min(len(rows), ridge.MOST_HELD_OUT)
    wanted = data.rows[(np.arange(len(rows)) < count) | np.array([digest in scored for digest in digests])]

    def by_digest(places: np.ndarray, groups: np.ndarray) -> dict[str, Guess]:
        guesses = guesses_of(memory, fitted.held_out(places, groups))
        return {digests[at - data.labels]: guess for at, guess in zip(places, guesses, strict=True)}

    held_out, recurring = by_digest(wanted, data.groups), {}
    if has_near_copies and not (fitted.is_merged or split.later):
        recurring = by_digest(wanted, np.arange(len(data.texts)))
    further = [row for row in split.disputed[len(split.disputed) * count // len(rows) :] if task.digest(row) in scored]
    disputed = split.disputed[: len(split.disputed) * count // len(rows)]
    unlearnt = [*disputed, *further]
    groups = group_numbers([*range(data.labels), *map(task.group_of, (*rows, *unlearnt))])
    apart = fitted.apart([row.question for row in unlearnt], groups[len(data.texts) :], groups[: len(data.texts)])
    held_out |= zip(map(task.digest, unlearnt), guesses_of(memory, apart), strict=True)
    shipped = memory
    if split.later:
        relabelled = set(map(task.digest, split.later))
        every = [*split.later, *(row for row, digest in zip(rows, digests, strict=True) if digest not in relabelled)]
        shipped = _recall(task, Fitted(_examples(every, task), best.mix, embed).index, embedder)
    shipped.tested = frozenset(map(task.digest, split.test if split.learns_test or split.later else ()))
    useful = search.useful_columns(best, unused or {})
    return Learnt(memory, data, embed, rows[:count], disputed, held_out, recurring, shipped, useful)


def guesses_of(memory: Recall, held_out: HeldOut) -> list[Guess]:
    """In the order of their places."""
    guesses: dict[int, Guess] = {}
    for places, matches, cited in held_out:
        guesses |= zip(places.tolist(), variant(memory, index=cited).guesses(matches), strict=True)
    return [guesses[place] for place in sorted(guesses)]


def _recall(task: Task, index: Index, embedder: Embedder) -> Recall:
    if not index.mix.embedded_views:
        return Recall(task, index, NO_EMBEDDER)
    memory = Recall(task, index, embedder.name, embedder.recipe)
    memory.embedder = embedder
    return memory


def _examples(rows: Sequence[Question], task: Task) -> Examples:
    names = [f"{name.replace('_', ' ')}: {meaning}".removesuffix(": ") for name, meaning in task.labels.items()]
    places = {label: place for place, label in enumerate(task.labels)}
    answers = np.array([*places.values(), *(places[str(row.answer)] for row in rows)])
    ids, texts = [*[""] * len(names), *(row.id for row in rows)], [*names, *(row.question for row in rows)]
    return Examples(ids, texts, answers, np.concatenate([~np.arange(len(names)), _groups(rows, task)]), len(names))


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


def _remembering(embedder: Embedder, progress: Callable[[int], None]) -> Embed:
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
