"""From labelled rows to a memory, and what it guesses for each of them when that row is held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import dspy
import numpy as np

from demur.errors import ModelError
from demur.models.embedder import Embedder
from demur.optimize.calibration.chain import variant
from demur.optimize.memory.ridge import Embedded, fit_index
from demur.programs.decision import Guess
from demur.programs.scores import joined
from demur.programs.skills.recall import Recall
from demur.question import Question, Task

ROWS_A_STEP = 4096  # embedded between two reports of progress


@dataclass(frozen=True)
class Learnt:
    memory: Recall
    data: Embedded
    rows: Sequence[Question]  # the first of those that it learnt from
    disputed: Sequence[Question]  # as large a share of those that it did not
    held_out: Mapping[str, Guess]  # for all of these and their copies, by text: made without that question


def learn(
    rows: Sequence[Question],
    task: Task,
    embedder: Embedder,
    copies: Sequence[Question] = (),
    progress: Callable[[int], None] = lambda done: None,
    disputed: Sequence[Question] = (),
) -> Learnt:
    """`rows` are distinct and in random order. `copies` may spell some of them in other ways.

    `disputed` rows are not learnt. They show the calibrator that there are such questions.
    """
    names = [f"{name.replace('_', ' ')}: {meaning}".removesuffix(": ") for name, meaning in task.labels.items()]
    texts = [*names, *(row.question for row in (*rows, *disputed))]
    blocks = []
    try:
        for start in range(0, len(texts), ROWS_A_STEP):
            progress(start)
            blocks.append(embedder(texts[start : start + ROWS_A_STEP]))
    except dspy.DSPyError as error:
        raise ModelError(error.message) from None
    places = {label: place for place, label in enumerate(task.labels)}
    answers = np.array([*places.values(), *(places[str(row.answer)] for row in rows)])
    vectors, unlearnt = np.split(np.concatenate(blocks), [len(answers)])
    ids = [*[""] * len(names), *(row.id for row in rows)]
    data = Embedded(ids, texts[: len(answers)], answers, vectors, len(names))

    index, matches, cited = fit_index(data)
    count = len(matches.scores)
    rows, disputed = rows[:count], disputed[: len(disputed) * count // len(rows)]
    if disputed:
        matches = joined([matches, cited.match(unlearnt[: len(disputed)])])
    memory = Recall(task, index, embedder.name)
    memory.embedder = embedder
    guesses = variant(memory, index=cited).guesses(matches)
    by_digest = dict(zip(map(task.digest, (*rows, *disputed)), guesses, strict=True))
    spelt = {row.question.strip(): by_digest.get(task.digest(row)) for row in (*rows, *disputed, *copies)}
    return Learnt(memory, data, rows, disputed, {text: guess for text, guess in spelt.items() if guess})
