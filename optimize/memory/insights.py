"""What a memory shows of the labels themselves, from the rows that it learnt from and never from the test."""

import numpy as np

from demur.eval.scoring.answering import row_points
from demur.eval.scoring.intervals import paired_interval
from demur.eval.scoring.score import point_range
from demur.optimize.memory.learn import Learnt, fit_label_calibrator
from demur.optimize.memory.ridge import fit_index
from demur.programs.index import Readings
from demur.reports import CurvePoint, Difference, DoubtfulLabel
from demur.risk import Risk

MOST_DOUBTFUL = 20
DOUBTED_FROM = 0.8  # the probability of another label
FEWEST_ROWS = 10  # for a point on the learning curve


def doubtful_labels(learnt: Learnt) -> list[DoubtfulLabel]:
    """Rows that the other rows would confidently give another label."""
    doubted: list[DoubtfulLabel] = [
        {"id": row.id, "text": row.question[:300], "label": str(row.answer), "likelier": guess.answer, "probability": p}
        for row, guess in zip(learnt.rows, learnt.guesses, strict=True)
        if guess.answer != row.answer and (p := guess.token_probabilities[guess.answer]) >= DOUBTED_FROM
    ]
    return sorted(doubted, key=lambda row: -row["probability"])[:MOST_DOUBTFUL]


def learning_curve(learnt: Learnt, risk: Risk) -> tuple[list[CurvePoint], Difference | None]:
    """With a quarter, a half and all of the rows; and what the last doubling gained. It goes by the three payoffs."""
    data, risk = learnt.data, risk.plain
    answers, curve, earned = data.answers[data.labels :][: len(learnt.rows)], [], []
    for rows in (size for size in (data.rows // 4, data.rows // 2, data.rows) if size >= FEWEST_ROWS):
        if rows == data.rows:
            right = np.array(
                [guess.answer == row.answer for row, guess in zip(learnt.rows, learnt.guesses, strict=True)]
            )
            confidence = np.array([guess.token_probabilities[guess.answer] for guess in learnt.guesses])
        else:  # on the same rows: those that it has, each held out, and then those that it lacks
            index, held_out, _ = fit_index(data.only(range(rows)))
            lacking = data.vectors[data.labels + len(held_out.scores) : data.labels + len(answers)]
            readings = Readings.joined([held_out, index.read(lacking)]) if len(lacking) else held_out
            top = readings.scores.argmax(axis=1)
            right, confidence = top == answers, fit_label_calibrator(held_out, answers)(readings)[range(len(top)), top]
        earned.append(row_points(right, confidence > risk.threshold, risk).tolist())
        curve.append(CurvePoint(rows=rows, accuracy=float(right.mean()), payoff=float(np.mean(earned[-1])) * risk.unit))
    if len(earned) < 2:
        return curve, None
    interval = paired_interval(earned[-1], earned[-2], *point_range(risk))
    return curve, {"mean": float(np.mean(earned[-1]) - np.mean(earned[-2])), "interval": list(interval)}
