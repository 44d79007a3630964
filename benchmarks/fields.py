"""Several outputs, and several labels to a row, beside simple rivals. docs/peers.md names the sources.

Usage: fields.py intents FOLDER | helpdesk FOLDER | products FILE | receipts FILE [VALIDATION TEST [MAX_CALLS]]
"""

import json
import re
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import dspy
import numpy as np
import pandas
from dspy import lm15
from rivals import embedding, tf_idf, with_best_threshold
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer

import demur
from demur import Layout, Risk
from demur.eval.reports.tables import gap, span
from demur.eval.scoring.score import headline

from harness import scratch

QUEUE = {"risk": Risk(0, -10, -3), "memory_only": True}
SAMPLES = ("gpt4_ensemble", "gpt4_small", "gpt35")


def shown(score: dict) -> str:
    return f"{headline(score):.2f} ({span(score['interval'])})"


def intents(folder: Path) -> None:
    """The rivals are a logistic model for each label, with a tuned threshold on the product of their probabilities."""
    train, test = (pandas.read_csv(folder / f"{part}.csv", keep_default_na=False) for part in ("train", "test"))
    sets = [[set(filter(None, cell.split("|"))) for cell in rows.label] for rows in (train, test)]
    table, risk = MultiLabelBinarizer().fit([*sets[0], *sets[1]]), QUEUE["risk"]
    known, truth = map(table.transform, sets)

    def row(name: str, payoff: str, guesses: np.ndarray) -> None:
        right, f1 = np.mean((guesses == truth).all(axis=1)), f1_score(truth, guesses, average="micro")
        print(f"| {name} | {payoff} | {right:.0%} | {f1:.3f} |", flush=True)

    result = demur.compile(folder / "train.csv", test_data=folder / "test.csv", label_separator="|", **QUEUE)
    row("demur", shown(result.report["methods"]["compiled"]), table.transform(result.program.decide(test).best_guess))
    for name, reader in {"TF-IDF": tf_idf(), "TF-IDF and the embedder": make_union(tf_idf(), embedding())}.items():
        seen, model = reader.fit_transform(train.text), OneVsRestClassifier(LogisticRegression(C=100, max_iter=300))
        held_out = cross_val_predict(model, seen, known, cv=KFold(shuffle=True, random_state=0), method="predict_proba")
        tested = model.fit(seen, known).predict_proba(reader.transform(test.text))
        right = [((p > 0.5) == its).all(axis=1) for p, its in ((held_out, known), (tested, truth))]
        sure = [np.maximum(p, 1 - p).prod(axis=1) for p in (held_out, tested)]
        answered = with_best_threshold((right[0], sure[0]), np.ones(len(known), bool), (right[1], sure[1]), risk)
        earned = np.where(answered, np.where(right[1], risk.correct, risk.wrong), risk.refuse)
        row(f"{name}, logistic", f"{earned.mean():.2f}", tested > 0.5)


def helpdesk(folder: Path) -> None:
    outputs, reports = ["ticket_type", "category", "urgency"], {}

    def run(*columns: str) -> float:
        """In CPU seconds, which other work on the machine moves less."""
        started = time.process_time()
        layout = Layout(question_column=["title", "body"], answer_column=columns)
        reports[columns] = demur.compile(
            folder / "train.csv", test_data=folder / "test.csv", layout=layout, **QUEUE
        ).report

        return time.process_time() - started

    alone, together = [run(name) for name in outputs], run(*outputs)
    for name in outputs:
        scores = (report["methods"]["compiled"] for report in (reports[*outputs]["fields"][name], reports[name,]))
        print(f"| {name} | {' | '.join(map(shown, scores))} |")
    print(f"{together:.0f} s, which is {together / np.median(alone):.2f} times one program's; {np.round(alone)}")
    print(reports[*outputs]["records"]["summary"])


class Replay:
    """An engine that gives GPT-4's recorded reply, with no token probabilities. Its samples are three other runs."""

    def __init__(self, rows: list[dict], names: list[str]) -> None:
        self.runs, self.names = {row["text"].strip(): row["outputs"] for row in rows}, names
        self.sampled = Counter[str]()

    def complete(self, request: lm15.Request) -> lm15.Response:
        reply = "CONFIDENCE: 90%"  # none was recorded
        if "CONFIDENCE" not in request.system:
            text = max((text for text in self.runs if text in request.messages[-1].text), key=len)
            self.sampled[text] += bool(request.config.temperature)
            run = SAMPLES[self.sampled[text] % len(SAMPLES)] if request.config.temperature else "gpt4"
            reply = json.dumps({name: self.runs[text][run].get(name) for name in self.names})
        choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        return lm15.response_from_openai_chat({"id": "1", "model": "m", "choices": [choice]}, model="m")


def products(path: Path) -> None:
    """One program for every attribute of every category. Only the fields that have a gold value are scored."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    names = sorted({name for row in rows for name in row["gold"]})
    fields = {"text": (str, dspy.InputField())} | {name: (str | None, dspy.OutputField()) for name in names}
    examples = [dspy.Example(text=row["text"], **row["gold"]).with_inputs("text") for row in rows]
    model = dspy.LM("recorded/gpt4", engine=Replay(rows, names), temperature=0, cache=False)
    options = {"model": model, "demos": False, "auto": "light", "validation_rows": 250, "cache": False, "threads": 1}
    with dspy.context(adapter=dspy.JSONAdapter()):
        optimizer = demur.RiskOptimizer("1,-4", output=names, signals=["samples"], **options)
        report = optimizer.compile(dspy.Predict(dspy.make_signature(fields)), trainset=examples).report
    for name, score in report["methods"].items():
        print(
            f"| {name} | {shown(score)} | {gap(report['compiled_minus'].get(name))} | {score['calls_per_decision']} |"
        )
    print(len(names), "fields;", report["split"], report["verdict"], report["search"])


class Receipt(dspy.Signature):
    """Copy each field from the receipt, exactly as it is printed."""

    text: str = dspy.InputField()
    company: str = dspy.OutputField(desc="the name of the business")
    date: str = dspy.OutputField(desc="without the time")
    address: str = dspy.OutputField(desc="of the business, on one line")
    total: str = dspy.OutputField(desc="the amount to pay, as a bare number")


def alike(name: str, example: dspy.Example, prediction: dspy.Prediction) -> bool:
    """The gold has its own spacing and punctuation, and sometimes a currency."""
    gold, guess = (re.sub(r"\W|^rm", "", str(one[name]).lower().strip()) for one in (example, prediction))
    return gold == guess


def receipts(path: Path, validation: str = "40", test: str = "40", max_calls: str = "") -> None:
    rows, outputs = [json.loads(line) for line in path.read_bytes().splitlines()], list(Receipt.output_fields)
    examples = [dspy.Example(text=row["text"], **row["gold"]).with_inputs("text") for row in rows]
    sizes = {"validation_rows": int(validation), "test_rows": int(test), "demos": False}
    sizes |= {"max_calls": int(max_calls)} if max_calls else {}
    metrics = {name: partial(alike, name) for name in outputs}
    with dspy.context(adapter=dspy.JSONAdapter()):
        optimizer = demur.RiskOptimizer("1,-4", metrics, outputs, max_tokens=160, **sizes)
        report = optimizer.compile(dspy.Predict(Receipt), trainset=examples).report
    for name, its in {**report["fields"], "all": report}.items():
        ours, theirs = its["methods"]["compiled"], its["methods"]["module"]
        counts = f"{ours['correct']}, {ours['wrong']}, {ours['refused'] + ours['failed']}"
        print(f"| {name} | {shown(ours)} | {counts} | {shown(theirs)} | {theirs['correct']} | {ours['auroc']} |")
    print(report["methods"]["compiled"]["calls_per_decision"], "calls a receipt.", *report["notes"], report["search"])


if __name__ == "__main__":
    measure = {"intents": intents, "helpdesk": helpdesk, "products": products, "receipts": receipts}[sys.argv[1]]
    source = Path(sys.argv[2]).resolve()
    with scratch(keep_cache=True):
        measure(source, *sys.argv[3:])
