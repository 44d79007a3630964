"""demur's memory against its peers on routing, and on labels that it has never seen.

Usage: routers.py peers TRAIN TEST | unseen TRAIN FULL_TRAIN TEST | tickets | knn
The files have the columns `text` and `category`, as Banking77's do. `knn` calls the embedded model.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import dspy
import numpy as np
import pandas
from rivals import Guesses, embed, embedding, logistic, tf_idf, with_best_threshold

import demur
from demur import Risk
from demur.eval.reports.tables import span
from demur.eval.scoring.answering import answering_fields
from demur.eval.scoring.runner import Runner
from demur.eval.scoring.score import headline, score
from demur.models.connect import connect
from demur.programs.baselines import NoRisk
from demur.programs.program import Program

from harness import scratch

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
RISK, TICKET_RISK = Risk(1, -8), Risk(0, -10, -3)
UNSEEN_LABELS, MARKED_ROWS, KNN_ROWS = 15, 100, 40


def line(name: str, fields: dict, accuracy: float) -> None:
    counts = " | ".join(str(fields[kind]) for kind in ("correct", "wrong", "refused"))
    print(f"| {name} | {headline(fields):.3f} ({span(fields['interval'])}) | {accuracy:.3f} | {counts} |", flush=True)


def peer(name: str, held_out: Guesses, tested: Guesses, train: pandas.DataFrame, test: pandas.DataFrame) -> None:
    right, answered = tested[0] == test.category.to_numpy(), with_best_threshold(held_out, train.category, tested, RISK)
    line(name, answering_fields(right, answered, RISK), right.mean())


def semantic_router(train: pandas.DataFrame, texts: Sequence[str]) -> Guesses:
    from semantic_router import Route, SemanticRouter
    from semantic_router.encoders import DenseEncoder

    class Encoder(DenseEncoder):
        def __call__(self, docs: list[str]) -> list[list[float]]:
            return embed(docs).tolist()

    routes = [Route(name=label, utterances=list(rows.text)) for label, rows in train.groupby("category")]
    router = SemanticRouter(
        Encoder(name="minilm", score_threshold=0), routes=routes, auto_sync="local", aggregation="sum"
    )
    choices = [router(vector=vector) for vector in embed(texts)]
    return np.array([choice.name for choice in choices]), np.array([choice.similarity_score or 0 for choice in choices])


def peers(paths: list[str]) -> None:
    train, test = map(pandas.read_csv, paths)
    fields = demur.compile(train, test_data=test, risk=RISK, memory_only=True, embedder=embed).report["methods"]
    line("demur", fields["compiled"], fields["compiled"]["accuracy"])
    peer("The same embedder, logistic", *logistic(embedding, train.text, train.category, test.text), train, test)
    if len(train) > 2000:  # the others' cross-validation would take many minutes
        return
    peer("TF-IDF, logistic", *logistic(tf_idf, train.text, train.category, test.text), train, test)
    folds, names, scores = (
        train.groupby("category").cumcount().to_numpy() % 5,
        np.empty(len(train), object),
        np.zeros(len(train)),
    )
    for out in (folds == fold for fold in range(5)):
        names[out], scores[out] = semantic_router(train[~out], list(train.text[out]))
    peer("semantic-router", (names, scores), semantic_router(train, list(test.text)), train, test)


def meet(program: Program, test: pandas.DataFrame, is_new: pandas.Series) -> tuple[float, float, float]:
    decided = program.decide(test[["text"]])
    answered = decided.action == "answer"
    earned = answered * np.where(decided.best_guess == test.category, RISK.correct, RISK.wrong)
    return answered[is_new].mean(), answered[~is_new].mean(), earned[~is_new].mean()


def unseen(paths: list[str]) -> None:
    """The marked rows are of the held-out labels, or of only some of them, as when new kinds keep arriving."""
    train, full, test = map(pandas.read_csv, paths)
    rows = []
    for seed in range(5):
        gone = np.random.default_rng(seed).permutation(sorted(set(train.category)))[:UNSEEN_LABELS]
        known, is_new = train[~train.category.isin(gone)], test.category.isin(gone)
        for name, kinds in (("none marked", gone[:0]), ("marked", gone), ("five kinds marked", gone[:5])):
            marked = full[full.category.isin(kinds)].sample(MARKED_ROWS * bool(len(kinds)), random_state=seed)
            data = pandas.concat([known, marked.assign(category="other")])
            options = {"refuse_labels": ["other"] * bool(len(kinds)), "memory_only": True, "embedder": embed}
            program = demur.compile(data, test_data=test[~is_new], test_rows=4, risk=RISK, **options).program
            rows.append((name, *meet(program, test, is_new)))
            if not len(kinds):
                program.chain.calibrator = replace(program.chain.calibrator, novelty=None)
                rows.append(("none marked, and no allowance for novelty", *meet(program, test, is_new)))
    print(
        pandas.DataFrame(rows, columns=["", "unseen answered", "known answered", "S on the known"])
        .groupby("")
        .agg(["mean", "min", "max"])
        .to_string()
    )


def tickets(_: list[str]) -> None:
    """The rival guesses each tenth of the tickets from the rest, and is scored on demur's test rows."""
    table = pandas.read_csv(EXAMPLES / "tickets.csv", index_col="id").assign(right=False, answered=False)
    for out in (np.arange(len(table)) % 10 == fold for fold in range(10)):
        held_out, tested = logistic(embedding, table.text[~out], table.label[~out], table.text[out])
        table.loc[out, "right"] = tested[0] == table.label[out].to_numpy()
        table.loc[out, "answered"] = with_best_threshold(held_out, table.label[~out], tested, TICKET_RISK)
    for seed in range(5):
        options = {"labels": EXAMPLES / "ticket_labels.csv", "memory_only": True, "embedder": embed, "seed": seed}
        fields = demur.compile(EXAMPLES / "tickets.csv", risk=TICKET_RISK, **options).report["methods"]["compiled"]
        line(f"seed {seed}", fields, fields["accuracy"])
        same = table.loc[pandas.read_csv("compiled/predictions.csv").query("method == 'compiled'").id]
        rival = answering_fields(same.right.to_numpy(), same.answered.to_numpy(), TICKET_RISK)
        line("The same embedder, logistic", rival, same.right.mean())


def knn(_: list[str]) -> None:
    """`KNNFewShot` has no confidence, so it answers everything. Both learn the same rows, and meet the others."""
    table = pandas.read_csv(EXAMPLES / "tickets.csv").set_index("id")
    options = {"labels": EXAMPLES / "ticket_labels.csv", "memory_only": True, "embedder": embed}
    new, table = table[::2][:KNN_ROWS], table.drop(table.index[::2][:KNN_ROWS])
    chain = demur.compile(table.reset_index(), risk=TICKET_RISK, **options).program.chain
    labels, runner = tuple(chain.task.labels), Runner(connect())
    known = table.itertuples()
    trainset = [dspy.Example(question=row.text, answer=row.label).with_inputs("question") for row in known]
    method = NoRisk(replace(chain.task, instructions="Route each support ticket to the team that should handle it."))

    class Routes(dspy.Module):
        def __init__(self) -> None:
            self.method = method

        def forward(self, question: str) -> dspy.Prediction:
            return self.method(question=question, risk=TICKET_RISK)

    tuned = dspy.KNNFewShot(4, trainset, dspy.Embedder(embed, caching=False), max_bootstrapped_demos=0).compile(
        Routes()
    )
    questions = [demur.Question(row.text, labels, row.label) for row in new.itertuples()]
    for name, module in (("demur", chain), ("KNNFewShot", lambda question, **_: tuned(question=question))):
        fields = score(runner.run(module, questions, TICKET_RISK), TICKET_RISK)
        line(name, fields, fields["accuracy"])


if __name__ == "__main__":
    files = [str(Path(path).resolve()) for path in sys.argv[2:]]
    job = {job.__name__: job for job in (peers, unseen, tickets, knn)}[sys.argv[1]]
    with scratch(keep_cache=True):
        job(files)
