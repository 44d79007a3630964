"""What demur makes of strong models' recorded answers, beside simple rivals. docs/peers.md names the sources.

Usage: recorded.py labels POLITENESS.csv | advice DEV.csv TEST.csv
"""

import sys
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression

import demur
from demur import Risk
from demur.eval.reports.tables import gap, span
from demur.eval.scoring.answering import answering_fields

from harness import endpoint, scratch

SPLITS, LABELS = 20, 1000


def labels(path: str) -> None:
    """A log with `confidence`, `correct` and `prediction`, whose confidence has another scale for each label."""
    log, risk, scores = pandas.read_csv(path), Risk(1, -4), defaultdict(list)
    for seed in range(SPLITS):
        rows = log.sample(frac=1, random_state=seed)
        seen, new = rows[:LABELS], rows[LABELS:]
        kinds = set(zip(new.confidence, new.prediction, strict=True))
        answered = {"A logistic fit for each label": np.zeros(len(new), bool)}
        for label, its in seen.groupby("prediction"):
            fit = LogisticRegression(C=1000).fit(its[["confidence"]] / log.confidence.max(), its.correct)
            pays = fit.predict_proba(new[["confidence"]] / log.confidence.max())[:, 1] > risk.threshold
            answered["A logistic fit for each label"] |= pays & (new.prediction == label).to_numpy()
        for name, answers in (("demur, with the answers", seen.prediction), ("demur, without them", None)):
            with warnings.catch_warnings(action="ignore"):
                policy = demur.calibrate(seen.confidence, seen.correct, risk, answers=answers)
            acts = {kind: policy.decide(kind[0], answer=kind[1]).action == "answer" for kind in kinds}
            answered[name] = np.array([acts[kind] for kind in zip(new.confidence, new.prediction, strict=True)])
        for name, mask in answered.items():
            scores[name].append(np.mean(mask * np.where(new.correct, risk.correct, risk.wrong)))
    for name, values in scores.items():
        print(f"| {name} | {np.mean(values):.3f} (standard error {np.std(values, ddof=1) / SPLITS**0.5:.3f}) |")


def replay(recorded: dict[str, str], call) -> str:
    question = max((text for text in recorded if text in call.text), key=len)
    lines = {"ANSWER": recorded[question], "CONFIDENCE": "90%", "CHOICE": "Y"}
    return "\n".join(f"{label}: {lines[label]}" for label in call.labels)


def advice(dev: str, test: str) -> None:
    """Files with `text`, `label` and `gpt4`. A loopback server gives the recorded label, whatever the prompt."""
    seen, new = (pandas.read_csv(path) for path in (dev, test))
    recorded, risk = {row.text.strip(): row.gpt4 for rows in (seen, new) for row in rows.itertuples()}, Risk(1, -8)
    with endpoint(script=partial(replay, recorded)) as url:
        sizes = {"auto": "light", "validation_rows": len(seen), "test_rows": len(new), "reasoning": False}
        data = {"data": seen[["text", "label"]], "test_data": new[["text", "label"]]}
        report = demur.compile(**data, risk=risk, model="openai/recorded", api_base=url, **sizes).report
    right = (new.gpt4 == new.label).to_numpy()
    methods = {name: report["methods"][name] for name in ("compiled", "memory") if name in report["methods"]}
    methods["The model, always answering"] = answering_fields(right, right | True, risk) | {"accuracy": right.mean()}
    for name, fields in methods.items():
        print(f"| {name} | {fields['S']:.3f} ({span(fields['interval'])}) | {fields['accuracy']:.3f} |")
    print(report["memory"]["use"], gap(report["compiled_minus"].get("memory")), report["methods"]["compiled"])


if __name__ == "__main__":
    files = [str(Path(path).resolve()) for path in sys.argv[2:]]
    with scratch():
        {"labels": labels, "advice": advice}[sys.argv[1]](*files)
