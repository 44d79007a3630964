"""From labelled rows to a calibrated memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import dspy
import numpy as np

from demur.data import repeats
from demur.data.repeats import independent_rows
from demur.errors import ModelError
from demur.eval.scoring.runner import Result
from demur.models.embedder import Embedder
from demur.optimize.calibration.chain import variant
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.calibration.folds import FOLDS
from demur.optimize.calibration.weights import choice_model, fit_combiner
from demur.optimize.memory.ridge import Embedded, fit_index
from demur.programs.decision import Guess
from demur.programs.index import SHARPNESS, LabelCalibrator, Readings
from demur.programs.skills.memory import Memory
from demur.question import Question, Task

ROWS_A_STEP = 4096  # embedded between two reports of progress


@dataclass(frozen=True)
class Learnt:
    memory: Memory  # it meets each of `rows`, and their copies, as if it had never seen them
    data: Embedded
    rows: Sequence[Question]  # the first of those that it learnt from
    guesses: Sequence[Guess]  # for each of them
    held_out: Collection[str]  # their texts, in every spelling


def learn(
    rows: Sequence[Question],
    task: Task,
    embedder: Embedder,
    copies: Sequence[Question] = (),
    progress: Callable[[int], None] = lambda done: None,
    disputed: Sequence[Question] = (),
    weights: Mapping[Question, float] | None = None,
) -> Learnt:
    """`rows` are distinct and in random order. `copies` may spell some of them in other ways.

    `disputed` rows are not learnt. They show the calibrator that there are such questions. So do `weights`, of how
    common each row's like is.
    """
    names = [f"{name.replace('_', ' ')}: {meaning}".removesuffix(": ") for name, meaning in task.labels.items()]
    texts, places = (
        [*names, *(row.question for row in (*rows, *disputed))],
        {label: at for at, label in enumerate(task.labels)},
    )
    blocks = []
    try:
        for start in range(0, len(texts), ROWS_A_STEP):
            progress(start)
            blocks.append(embedder(texts[start : start + ROWS_A_STEP]))
    except dspy.DSPyError as error:
        raise ModelError(error.message) from None
    answers = np.array([*places.values(), *(places[str(row.answer)] for row in rows)])
    vectors, unlearnt = np.split(np.concatenate(blocks), [len(answers)])
    data = Embedded(
        [*[""] * len(names), *(row.id for row in rows)], texts[: len(answers)], answers, vectors, len(names)
    )

    index, readings, cited = fit_index(data)
    count = len(readings.scores)
    judged = [*rows[:count], *disputed[: len(disputed) * count // len(rows)]]
    if len(judged) > count:
        readings = Readings.joined([readings, cited.read(unlearnt[: len(judged) - count])])
    counts = repeats.copies([weights.get(row, 1) for row in judged]) if weights else None
    calibrator = fit_label_calibrator(readings, np.array([places[str(row.answer)] for row in judged]), counts)
    memory = Memory(task, index, calibrator, embedder.name)
    guesses = variant(memory, index=cited).guesses(readings)
    by_digest = {task.digest(row): guess for row, guess in zip(judged, guesses, strict=True)}
    memory.embedder = embedder
    memory.recalled = {row.question: guess for row in (*judged, *copies) if (guess := by_digest.get(task.digest(row)))}
    return Learnt(memory, data, rows[:count], guesses[:count], frozenset(memory.recalled))


def fit_label_calibrator(readings: Readings, answers: np.ndarray, counts: np.ndarray | None = None) -> LabelCalibrator:
    """The curve sees each row only through a combiner that was fitted on the others. Rows count `counts` times."""
    rows = np.repeat(np.arange(len(readings.scores)), 1 if counts is None else counts)
    readings, folds = Readings(*(column[rows] for column in readings)), (rows % FOLDS).tolist()
    gold, top = answers[rows], readings.scores.argmax(axis=1)
    right, nameless = gold == top, Question("")
    results = [
        Result(nameless, "refused", guess_is_right=is_right, signals=signals)
        for is_right, signals in zip(right.tolist(), readings.signals, strict=True)
    ]
    combiners = [fit_combiner([r for at, r in zip(folds, results, strict=True) if at != fold]) for fold in range(FOLDS)]
    unseen = [combiners[at](result.signals) for at, result in zip(folds, results, strict=True)]
    curve = fit_curve(unseen, right, worth=independent_rows(rows.tolist()) / len(rows))
    others = np.arange(readings.scores.shape[1]) != top[~right, None]
    logs = SHARPNESS * readings.scores[~right].astype(float)
    power = choice_model(logs, others, gold[~right], np.zeros((others.shape[1], 0)), 1)[1]
    return LabelCalibrator(fit_combiner(results), curve, power)
