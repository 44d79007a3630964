"""From labelled rows to a memory, and what it guesses for each of them when that row's group is held out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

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
from demur.programs.index import Index, as_table
from demur.programs.mix import Embed, Head
from demur.programs.skills.recall import Recall
from demur.question import Question, Task
from demur.reports import UsefulColumn

ROWS_A_STEP = 4096  # embedded between two reports of progress
PERIODS = 8  # of time, each held out as a whole


@dataclass(frozen=True)
class Learnt:
    memory: Recall
    size: int  # how many rows it learnt from
    if_smaller: Callable[[int], Mapping[str, list[Guess]]]  # by output: at `rows`, had it learnt only the first so many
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
) -> dict[str, Learnt]:
    """By output. The split's disputed rows are not learnt: they show the calibrator that there are such questions."""
    rows, embed, is_tested = split.known, _remembering(embedder, progress), split.tested(task)
    data, tested = _examples(rows, task), np.array(list(map(is_tested, rows)))
    chosen_on = data.only(data.rows if tested.all() else data.rows[~tested])
    search = MixSearch(chosen_on, task.question_columns, _heads(task), None if embedder.name == NO_EMBEDDER else embed)
    best = search.best()
    fitted = Fitted(data, best.mix, embed)
    memories = {part.output: _recall(part, fitted.index, embedder) for part in task.parts}

    digests, scored = list(map(task.digest, rows)), set(map(task.digest, (*split.validation, *split.test)))
    count = min(len(rows), ridge.MOST_HELD_OUT)
    wanted = data.rows[(np.arange(len(rows)) < count) | np.array([digest in scored for digest in digests])]
    its_digests = [digests[at - data.labels] for at in wanted]
    held_out, recurring = guesses_of(memories, fitted.held_out(wanted, data.groups)), {}
    if has_near_copies and not (fitted.is_merged or split.later):
        recurring = guesses_of(memories, fitted.held_out(wanted, np.arange(len(data.texts))))
    further = [row for row in split.disputed[len(split.disputed) * count // len(rows) :] if task.digest(row) in scored]
    disputed = split.disputed[: len(split.disputed) * count // len(rows)]
    unlearnt = [*disputed, *further]
    groups = group_numbers([*range(data.labels), *map(task.group_of, (*rows, *unlearnt))])
    apart = fitted.apart([row.question for row in unlearnt], groups[len(data.texts) :], groups[: len(data.texts)])
    at_unlearnt = guesses_of(memories, apart)
    shipped = memories
    if split.later:
        relabelled = set(map(task.digest, split.later))
        every = [*split.later, *(row for row, digest in zip(rows, digests, strict=True) if digest not in relabelled)]
        index = Fitted(_examples(every, task), best.mix, embed).index
        shipped = {part.output: _recall(part, index, embedder) for part in task.parts}
    for memory in shipped.values():
        memory.tested = frozenset(map(task.digest, split.test if split.learns_test or split.later else ()))
    useful = search.useful_columns(best, unused or {})

    @cache
    def if_smaller(size: int) -> dict[str, list[Guess]]:
        """First the rows that it has, and then those that it lacks."""
        smaller, places = Fitted(data.only(data.rows[:size]), best.mix, embed), data.rows[:count]
        known, lacking = smaller.data.groups, places[size:]
        had = guesses_of(memories, smaller.held_out(places[:size], known))
        new = guesses_of(memories, smaller.apart(data.texts_at(lacking), data.groups[lacking], known))
        return {output: had[output] + new[output] for output in memories}

    def learnt(output: str) -> Learnt:
        made = dict(zip(its_digests, held_out[output], strict=True))
        made |= zip(map(task.digest, unlearnt), at_unlearnt[output], strict=True)
        again = dict(zip(its_digests, recurring.get(output, ()), strict=False))
        own = ([row.of(output) for row in part] for part in (rows[:count], disputed))
        return Learnt(
            memories[output], len(rows), if_smaller, next(own), next(own), made, again, shipped[output], useful
        )

    return {output: learnt(output) for output in memories}


def guesses_of(memories: Mapping[str, Recall], held_out: HeldOut) -> dict[str, list[Guess]]:
    """By output, in the order of their places."""
    guesses: dict[str, dict[int, Guess]] = {output: {} for output in memories}
    for places, matches, cited in held_out:
        for output, memory in memories.items():
            guesses[output] |= zip(places.tolist(), variant(memory, index=cited).guesses(matches), strict=True)
    return {output: [made[place] for place in sorted(made)] for output, made in guesses.items()}


def _recall(task: Task, index: Index, embedder: Embedder) -> Recall:
    if not index.mix.embedded_views:
        return Recall(task, index, NO_EMBEDDER)
    memory = Recall(task, index, embedder.name, embedder.recipe)
    memory.embedder = embedder
    return memory


def _heads(task: Task) -> list[Head]:
    ends = list(accumulate((len(part.vocabulary) for part in task.parts), initial=0))
    return [
        Head(part.output, start, stop if task.fields else None, cut=0.5 if part.tags else None)
        for part, start, stop in zip(task.parts, ends, ends[1:], strict=False)
    ]


def _examples(rows: Sequence[Question], task: Task) -> Examples:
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
    return Examples(ids, texts, answers, groups, len(names), table)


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
