"""From raw rows to a program: demur's picks beside random rows, with every label counted and the program as shipped.

Usage: few_labels.py banking FOLDER | complaints FOLDER [SEEDS [WAY…]]. The ways are picked, random and logistic.
FOLDER has train.csv, whose labels are hidden, and test.csv. It also counts how often the reported interval holds the
test's figure.
"""

import sys
import warnings
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import pandas
from rivals import embed, embedding, logistic, with_best_threshold

from demur import Risk
from demur.eval.scoring.score import score
from demur.labelling.picker import Labelled, Picker
from demur.labelling.raw import read_raw
from demur.models.embedder import connect_embedder
from demur.optimize.planning import make_plan
from demur.optimize.publish import as_shipped
from demur.optimize.selection import find_program
from demur.optimize.steps import score_on_test
from demur.options import CompileOptions
from demur.programs.decider import Decider
from demur.programs.scores import Candidates, Reading, Scores
from demur.programs.skills.confidence import confidence_with

from harness import scratch

BATCH = 50
QUEUES = {  # the columns of the text and the label, the payoffs, and after how many labels to compile
    "banking": ("text", "category", Risk(1, -8), (400, 800)),
    "complaints": ("Consumer complaint narrative", "Product", Risk(0, -10, -3), (200, 400)),
}


def earned(answered: np.ndarray, right: np.ndarray, risk: Risk) -> float:
    return float(np.where(answered, np.where(right, risk.correct, risk.wrong), risk.refuse).mean())


def compiled(test: pandas.DataFrame, risk: Risk, **options: object) -> tuple[float, bool]:
    """The steps of `demur.compile` without its files; then the shipped program's decisions, on all rows at once."""
    with redirect_stderr(StringIO()), warnings.catch_warnings(action="ignore"):
        plan = make_plan(CompileOptions(risk=risk, memory_only=True, embedder=embed, **options))
        found = find_program(plan, lambda *_: None)
        low, high = score(score_on_test(plan, found, {"compiled": found.winner})[0]["compiled"], risk)["interval"]
        chain = as_shipped(plan, found)
    labels = list(chain.task.labels)
    readings = [Reading(guess, confidence_with(guess)) for guess in chain.answer.recall(list(test.text))]
    beliefs = chain.calibrator.read(Scores.of(readings, [Candidates(labels) for _ in readings]))
    real = earned(Decider().answers(beliefs, risk), np.array(labels)[beliefs.guess] == test.label, risk)
    return real, low <= real <= high


def run(train: pandas.DataFrame, test: pandas.DataFrame, risk: Risk, sizes: tuple, seed: int, way: str):
    labels, rows = sorted(set(train.label)), train.drop(columns="label")
    if way == "picked":
        picker, done, sheet = Picker(read_raw(rows, labels, None), connect_embedder(embed), seed), [], []
        while len(done) < sizes[-1]:
            for pick in picker.batch(BATCH, done, picker.memory(done)):
                done.append(Labelled(pick.row, train.label[int(pick.row.id)], pick.is_random))
                sheet.append(pick.as_row() | {"truth": done[-1].label})
            if len(done) in sizes:
                pandas.DataFrame(sheet).to_csv("labels.csv", index=False)
                yield compiled(test, risk, data=rows, labels=labels, labelled="labels.csv", seed=seed)
        return
    for size in sizes:
        drawn = train.sample(frac=1, random_state=seed)[:size]
        if way == "random":
            yield compiled(test, risk, data=drawn, labels=labels, seed=seed)
            continue
        held_out, tested = logistic(embedding, list(drawn.text), drawn.label, list(test.text))
        yield earned(with_best_threshold(held_out, drawn.label, tested, risk), tested[0] == test.label, risk), np.nan


if __name__ == "__main__":
    text, label, risk, sizes = QUEUES[sys.argv[1]]
    tables = (pandas.read_csv(Path(sys.argv[2]) / f"{part}.csv") for part in ("train", "test"))
    train, test = (pandas.DataFrame({"id": rows.index, "text": rows[text], "label": rows[label]}) for rows in tables)
    with scratch(keep_cache=True):
        for way in sys.argv[4:] or ("picked", "random", "logistic"):
            seeds = range(int(sys.argv[3]) if sys.argv[3:] else 5)
            found = np.array([list(run(train, test, risk, sizes, seed, way)) for seed in seeds])
            for size, (real, covered) in zip(sizes, found.transpose(1, 2, 0), strict=True):
                print(f"| {way} | {size} | {real.mean():.3f} | {real.round(2)} | {covered.mean():.0%} |", flush=True)
