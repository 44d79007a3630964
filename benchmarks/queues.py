"""demur's memory on real queues, beside the strongest simple rivals. docs/peers.md names the sources.

Usage: queues.py FOLDER [QUEUE…], where FOLDER has issues, complaints and helpdesk, each with train.csv and test.csv.
Each figure is the mean payoff on the test rows at 0,-10,-3, where people alone get −3.
"""

import sys
from pathlib import Path

import numpy as np
import pandas
from rivals import embedding, logistic, tf_idf, with_best_threshold
from sklearn.metrics import f1_score

import demur
from demur import Risk
from demur.data.columns import Layout
from demur.eval.reports.tables import span
from demur.question import joined

from harness import scratch

RISK, NARRATIVE = Risk(0, -10, -3), "Consumer complaint narrative"
QUEUES = {  # the folder, the columns that are read, and the label's
    "issues": ("issues", ["title", "body"], "label"),
    "issues+repo": ("issues", ["title", "body", "repo"], "label"),
    "complaints": ("complaints", [NARRATIVE], "Product"),
    "complaints+company": ("complaints", [NARRATIVE, "Company"], "Product"),
    "helpdesk": ("helpdesk", ["title", "body"], "category"),
}


def f1_by_repository(test: pandas.DataFrame, guesses: np.ndarray) -> str:
    if "repo" not in test:
        return ""
    by_repository = test.assign(guess=guesses).groupby("repo")
    return f" F1 {np.mean([f1_score(rows.label, rows.guess, average='macro') for _, rows in by_repository]):.3f}"


def measure(name: str, folder: Path) -> None:
    queue, columns, answer = QUEUES[name]
    paths = [folder / queue / f"{part}.csv" for part in ("train", "test")]
    train, test = (pandas.read_csv(path, dtype=str, keep_default_na=False) for path in paths)
    layout = Layout(question_column=columns, answer_column=answer)
    result = demur.compile(paths[0], test_data=paths[1], layout=layout, risk=RISK, memory_only=True)
    ours = result.report["methods"]["compiled"]
    guesses = result.program.decide(test).best_guess.to_numpy() if "repo" in test else np.zeros(0)
    cells = [f"{ours['payoff']:.2f} ({span(ours['interval'])}){f1_by_repository(test, guesses)}"]
    texts = [[joined(row) for row in rows[columns].to_dict("records")] for rows in (train, test)]
    for features in (tf_idf, embedding):
        held_out, tested = logistic(features, texts[0], train[answer], texts[1])
        answered = with_best_threshold(held_out, train[answer], tested, RISK)
        earned = np.where(answered, np.where(tested[0] == test[answer], RISK.correct, RISK.wrong), RISK.refuse)
        cells.append(f"{earned.mean():.2f}{f1_by_repository(test, tested[0])}")
    print(f"| {name} | {' | '.join(cells)} |", *result.report["notes"], sep="\n    ", flush=True)


if __name__ == "__main__":
    home = Path(sys.argv[1]).resolve()
    print("| Queue | demur | TF-IDF, logistic | The same embedder, logistic |")
    with scratch(keep_cache=True):
        for chosen in sys.argv[2:] or QUEUES:
            measure(chosen, home)
