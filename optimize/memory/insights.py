"""What a memory shows of the labels themselves, from the rows that it learnt from, each held out."""

import numpy as np

from demur.eval.scoring.intervals import paired_interval
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import point_range
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.table import Played, Table, play
from demur.optimize.memory.learn import Learnt
from demur.programs.decider import Decider
from demur.programs.decision import Guess
from demur.programs.mix import WHOLE
from demur.programs.scores import Reading
from demur.programs.skills.confidence import confidence_with
from demur.programs.words import MOST_CHARACTERS
from demur.reports import CurvePoint, Difference, DoubtfulLabel, Unread
from demur.risk import Risk

MOST_DOUBTFUL = 20
DOUBTED_FROM = 0.8  # the probability of another label
FEWEST_ROWS = 10  # for a point on the learning curve
MOST_SAMPLED = 500  # rows, for the share that is not read


def on_its_own_rows(learnt: Learnt, risk: Risk, size: int | None = None) -> Played:
    """What a memory of the first `size` rows does on all of them, each held out. By default, the memory itself."""
    memory = learnt.memory
    guesses = _own_guesses(learnt) if size is None else learnt.if_smaller(size)[memory.task.output]
    results = [
        Result(
            row, "refused", guess_is_right=guess.answer == row.answer, reading=Reading(guess, confidence_with(guess))
        )
        for row, guess in zip(learnt.rows, guesses, strict=True)
    ]
    table, _ = Table.of_results([results], memory.task)
    folds = cross_fit(table, table.groups, fit_calibrator)
    return folds.held_out(lambda calibrator, rows: play(Decider(calibrator), rows, risk.plain))


def _own_guesses(learnt: Learnt) -> list[Guess]:
    return [learnt.held_out[learnt.memory.task.digest(row)] for row in learnt.rows]


def doubtful_labels(learnt: Learnt, played: Played) -> list[DoubtfulLabel]:
    """Rows that the other rows would confidently give another label."""
    guesses, chances = _own_guesses(learnt), played.outcome.beliefs.probability
    doubted = np.flatnonzero(~played.right & (chances >= DOUBTED_FROM))
    return [
        {
            "id": learnt.rows[at].id,
            "text": learnt.rows[at].question[:300],
            "label": str(learnt.rows[at].answer),
            "likelier": guesses[at].answer,
            "probability": float(chances[at]),
        }
        for at in doubted[np.argsort(-chances[doubted], kind="stable")][:MOST_DOUBTFUL]
    ]


def learning_curve(learnt: Learnt, whole: Played, risk: Risk) -> tuple[list[CurvePoint], Difference | None]:
    """With a quarter, a half and all of the rows; and what the last doubling gained. It goes by the three payoffs."""
    rows = learnt.size
    sizes = [size for size in (rows // 4, rows // 2, rows) if size >= FEWEST_ROWS]
    runs = [whole if size == rows else on_its_own_rows(learnt, risk, size) for size in sizes]
    curve = [
        CurvePoint(rows=size, accuracy=float(run.right.mean()), payoff=float(run.earned.mean()) * risk.unit)
        for size, run in zip(sizes, runs, strict=True)
    ]
    if len(runs) < 2:
        return curve, None
    half = runs[-2].earned
    interval = paired_interval(whole.earned.tolist(), half.tolist(), *point_range(risk.plain))
    return curve, {"mean": float(np.mean(whole.earned - half)), "interval": list(interval)}


def unread(learnt: Learnt) -> Unread:
    """The shares of the rows' characters that the embedder does not know or reach, and that nothing reads."""
    memory = learnt.memory
    texts = memory.index.mix.view([row.question for row in learnt.rows[:MOST_SAMPLED]], WHOLE)
    unknown, cut_off = memory.embedder.unread(texts) if memory.embedder else (0.0, 0.0)
    if any(part.way == (WHOLE, "words") for part in memory.index.mix.parts):
        lost = 1 - sum(len(text[:MOST_CHARACTERS]) for text in texts) / max(sum(map(len, texts)), 1)
    else:
        lost = unknown + cut_off
    return {"unknown_to_embedder": unknown, "past_embedder": cut_off, "altogether": lost}
