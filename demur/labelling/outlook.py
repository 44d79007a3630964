"""What a program from the labels so far would earn, and whether more of them still pay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur.data.near_copies import near_copy_groups
from demur.data.split import Split
from demur.eval.reports.compile.routing import PER, cards, routing_report
from demur.eval.scoring.runner import Result
from demur.labelling.picker import Picker, as_questions
from demur.labelling.raw import Labelled
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.novelty import explored
from demur.optimize.calibration.table import Table, play
from demur.optimize.memory.examples import examples_of
from demur.optimize.memory.learn import learn
from demur.optimize.memory.ridge import Fitted
from demur.programs.calibrator import Calibrator
from demur.programs.decider import Decider
from demur.programs.decision import Guess
from demur.programs.scores import Candidates, Reading, Scores
from demur.programs.skills.confidence import confidence_with
from demur.programs.skills.recall import Recall
from demur.question import FOUND, Question, fold
from demur.risk import Risk

FEWEST_AT_RANDOM, FEWEST_TO_STOP = 20, 150  # labels
RECENT, MOST_TRIED = 1 / 3, 1000  # the share of the labels whose gain is judged, and on how many rows


class Outlook(NamedTuple):
    drawn: int
    figures: list[tuple[str, str, str]]
    advice: str


def outlook(picker: Picker, labelled: Sequence[Labelled], risk: Risk) -> Outlook | None:
    """The mix is chosen on the picked rows. Each random row is scored by a memory and a calibrator without it."""
    task = picker.raw.task_with(labelled)
    rows, drawn = _grouped(as_questions(labelled, task)), {one.row.id for one in labelled if one.is_random}
    if len(random := [row for row in rows if row.id in drawn]) < FEWEST_AT_RANDOM:
        return None
    split = Split([], [], random, known=rows, learns_test=True)
    [learnt] = learn(split, task, picker.embedder, embed=picker.embed, pool=picker.pool).values()
    guesses = [learnt.held_out[task.digest(row)] for row in random]
    results = [
        Result(row, "refused", guess.answer, guess.answer == row.answer, reading=_reading(guess))
        for row, guess in zip(random, guesses, strict=True)
    ]
    table, _ = Table.of_results([results], task)

    def fit(some: Table) -> Calibrator:
        return explored(fit_calibrator(some, len(table)), len(task.labels), len(picker.raw.rows))

    played = cross_fit(table, table.groups, fit).held_out(lambda fitted, some: play(Decider(fitted), some, risk))
    outcomes = np.where(played.answered, np.where(played.right, "correct", "wrong"), "refused").tolist()
    decided = [replace(result, outcome=outcome) for result, outcome in zip(results, outcomes, strict=True)]
    advice = _advice(picker, rows, learnt.memory, fit(table), risk)
    return Outlook(len(random), cards(routing_report(decided, risk)), advice)


def _advice(picker: Picker, rows: Sequence[Question], memory: Recall, calibrator: Calibrator, risk: Risk) -> str:
    """By the calibrated probabilities on unlabelled rows, since the random labels could not show so small a gain."""
    known = {row.question for row in rows}
    texts = [row.text for row in picker.lane if row.text not in known][:MOST_TRIED]
    if len(rows) < FEWEST_TO_STOP or not texts:
        return "Keep going: these are the first figures."
    recent = round(RECENT * len(rows))
    before = Fitted(examples_of(rows[:-recent], memory.task), memory.index.mix, picker.embed).index
    expected = []
    for index in (before, memory.index):
        readings = [_reading(guess) for guess in memory.guesses(index.match(texts, picker.embed))]
        candidates = [Candidates(list(memory.task.labels)) for _ in readings]
        chances = calibrator.read(Scores.of(readings, candidates)).probability
        expected.append(np.maximum(risk.wrong + (risk.correct - risk.wrong) * chances, risk.refuse).mean())
    gain, cost = expected[1] - expected[0], risk.correct - risk.refuse  # of a label: one more row for a person
    gained = f"The last {recent:,} labels added about {PER * gain:z,.0f} to the saving in {PER:,} rows"
    if gain * len(picker.raw.rows) > recent * cost:
        return f"More labels still pay. {gained}."
    return f"More labels have stopped paying. {gained}: on a file of this size, less than they cost."


def _grouped(rows: list[Question]) -> list[Question]:
    numbers = near_copy_groups([fold(row.question) for row in rows]) if rows else np.zeros(0)
    return [replace(row, group=f"{FOUND}{number}") for row, number in zip(rows, numbers, strict=True)]


def _reading(guess: Guess) -> Reading:
    return Reading(guess, confidence_with(guess))
