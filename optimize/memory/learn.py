"""From labelled rows to a memory, and what it guesses for each of them when that row's group is held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from demur.data.split import Split
from demur.models.embedder import NO_EMBEDDER, Embedder
from demur.optimize.calibration.chain import variant
from demur.optimize.calibration.folds import group_numbers
from demur.optimize.memory import ridge
from demur.optimize.memory.examples import examples_of, plain_mix, remembering
from demur.optimize.memory.mixing import MixSearch
from demur.optimize.memory.ridge import Fitted, HeldOut
from demur.programs.decision import Guess
from demur.programs.index import Index
from demur.programs.mix import Embed
from demur.programs.skills.recall import Recall
from demur.question import Question, Task
from demur.reports import UsefulColumn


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
    embed: Embed | None = None,
    *,
    pool: str = "",
    has_near_copies: bool = False,
) -> dict[str, Learnt]:
    """By output. The split's disputed rows are not learnt: they show the calibrator that there are such questions.

    `embed` stands in for the embedder, where some texts have been read already.
    """
    rows, embed, is_tested = split.known, embed or remembering(embedder), split.tested(task)
    data, tested = examples_of(rows, task), np.array(list(map(is_tested, rows)))
    chosen_on = data.only(data.rows if tested.all() else data.rows[~tested])
    search = MixSearch(chosen_on, plain_mix(task, pool), None if embedder.name == NO_EMBEDDER else embed)
    best = search.best()
    fitted = Fitted(data, best.mix, embed)
    memories = {part.output: recall_of(part, fitted.index, embedder) for part in task.parts}

    digests, scored = (
        list(map(task.digest, rows)),
        set(map(task.digest, (*split.validation, *split.test, *split.judging))),
    )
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
        index = Fitted(examples_of(every, task), best.mix, embed).index
        shipped = {part.output: recall_of(part, index, embedder) for part in task.parts}
    for memory in shipped.values():
        memory.tested = frozenset(map(task.digest, split.test if split.learns_test or split.later else ()))
        if task.labels and not (split.learns_certify or split.later):
            memory.reserved = list(dict.fromkeys((row.id, row.question, str(row.answer)) for row in split.certify))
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


def recall_of(task: Task, index: Index, embedder: Embedder) -> Recall:
    if not index.mix.embedded_views:
        return Recall(task, index, NO_EMBEDDER)
    memory = Recall(task, index, embedder.name, embedder.recipe)
    memory.embedder = embedder
    return memory
