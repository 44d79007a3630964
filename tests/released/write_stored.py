"""Run on commit 1439e2a, this wrote `tests/fixtures/release-1439e2a`. Its models are scripted.

PYTHONPATH=tests python tests/released/write_stored.py FOLDER
"""

import json
import os
import random
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from itertools import cycle
from pathlib import Path

import dspy
import pandas

import demur
from demur.cli.app import main
from demur.programs.signals.own import own_signals
from demur.programs.signals.registry import Setting, registered
from demur.programs.skills.confidence import CombinedConfidence
from demur.programs.skills.expected_value import ReasonedExpectedValue

import modules
from routing import LABELS, tickets, words
from scripted import item, items, scripted, write_items
from stored import (
    FIXED_ADDRESS,
    GUARDED,
    PROGRAMS,
    Pupil,
    at_the_fixed_address,
    by_number,
    decided,
    models_of,
    opened,
    shop,
)

RISKS = (None, "1,-1", "1,-4", "1,-30", "0,-10,-3", "4,-1", None)
TICKETS = [{"question": row["text"]} for row in tickets(42, 5000, vague=0.5)]
ITEMS = [{"question": row.question, "choices": list(row.choices)} for row in items(42, 5000)]
COLOURS = [row.inputs().toDict() for row in modules.examples(30, 5000)]
TABLE = [("fraud", "*", -40), ("fraud", "refuse", -2), ("billing", "fraud", 0), ("delivery", "fraud", -0.5)]
COSTS = {"x/small": 0.01, "x/big": 0.2}
LIGHT = {"risk": "1,-4", "auto": "light", "threads": 1, "test_rows": 40}


def noisy_tickets(count):
    """A few have the wrong label."""
    return [row | {"label": LABELS[n % 3]} if n % 11 == 0 else row for n, row in enumerate(tickets(count))]


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda number: round(float(number), 6))


def keep(out, name, file, requests):
    (out / name).mkdir()
    shutil.copy(file, out / name)
    asked = [request | {"risk": risk} for request, risk in zip(requests, cycle(RISKS))]
    results = rounded(decided(name, asked, file))
    rows = (json.dumps({"request": one, "result": result}) for one, result in zip(asked, results, strict=True))
    (out / f"{name}.expected.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")


def programs(out):
    def compiled(name, rows, **options):
        models = list(models_of(name).values())
        given = {"model": models} if models else {"memory_only": True}
        demur.compile(rows, out=name, **LIGHT | given | options)
        keep(out, name, f"{name}/program.json", TICKETS if isinstance(rows[0], dict) else ITEMS)

    table = [dict(zip(("label", "action", "payoff"), row, strict=True)) for row in TABLE]
    compiled("memory", noisy_tickets(140), embedder=words, test_rows=56)
    compiled("memory-payoffs", noisy_tickets(120), embedder=words, payoffs=table, refuse_labels=["legal"])
    compiled("memory-capped", noisy_tickets(260), embedder=words, risk="4,-1", max_error=0.2)
    compiled("memory-advised", tickets(160, vague=0.4), embedder=words)
    compiled("memory-then-adviser", tickets(160), embedder=words, model_cost={"x/model": 0.2})
    compiled("cascade-costs", items(250), model_cost=COSTS)
    compiled("cascade-capped", items(500), model_cost=COSTS, demos=False, risk="1,-1", max_error=0.04)
    compiled("labels-bias", tickets(300), memory=False)
    compiled("stated", items(200))

    # The search prefers the cheapest program, so these two are put together and then fitted.
    with opened("stated", "stated/program.json") as (program, _):
        program.chain.expected_value = ReasonedExpectedValue(wording=1, reasoning=True)
        shown = {"payoffs": "A right answer earns 1.", "guess": item(1).answer, "probability": 0.9, "choice": True}
        demo = dspy.Example(question=item(1).question, choices=list(item(1).choices), reasoning="It pays.", **shown)
        program.chain.expected_value.step.demos = [demo]
        program.save("draft.json")
    compiled("reasoned", items(200, 1000), from_program="draft.json")

    program = demur.compile(items(100), model=models_of("signals")["x/model"], **LIGHT).program
    setting = Setting(program.chain.task, program.chain.answer)
    signals = {name: signal.made(setting) for name, signal in registered().items() if name != "proof"}
    program.chain.confidence = CombinedConfidence(signals | own_signals([by_number]))
    program.save("draft.json")
    compiled("signals", items(200, 1000), from_program="draft.json", signals=[by_number])


def guarded(out):
    for (name, module), options in zip(GUARDED.items(), ({}, {"refuse_labels": ["grün"]}), strict=True):
        with shop():
            optimizer = demur.RiskOptimizer(metric=modules.is_right, output="answer", out=name, **LIGHT | options)
            optimizer.compile(module(), trainset=modules.examples(100))
        keep(out, name, f"{name}/program.json", COLOURS)


def results(count, seed):
    """Two models' answers. Each is right a little less often than it says."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        doubt, luck = rng.random() ** 3, rng.random()
        for model, share in (("small", 0.7), ("big", 0.4 * rng.random())):
            is_right = luck > doubt * share * 1.2
            answer = "A" if is_right else rng.choice("BCD")
            rows.append((f"q{n}", model, round(1 - doubt * share, 4), is_right, answer))
    return pandas.DataFrame(rows, columns=["id", "model", "confidence", "correct", "answer"])


def policies(out):
    def fitted(name, requests, confidences, correct, risk, **options):
        demur.calibrate(confidences, correct, risk, **options).save("policy.json")
        keep(out, name, "policy.json", requests)

    log, new = results(800, 0), results(49, 1)
    small, alone = log[log.model == "small"], new[new.model == "small"][["id", "confidence"]].to_dict("records")
    fitted("policy", alone, small.confidence, small.correct, "1,-8")
    fitted("policy-capped", alone, small.confidence, small.correct, "1,-1", max_error=0.08)
    tied = [row | {"confidence": round(row["confidence"] * 10) * 10} for row in alone]
    fitted("policy-refusals", tied, (small.confidence * 10).round() * 10, small.correct, "1,-30", max_refusals=0.3)

    both = [
        {"id": id, "confidences": dict(rows[["model", "confidence"]].values)}
        | {"answers": dict(rows[["model", "answer"]].values)}
        for id, rows in new.groupby("id", sort=False)
    ]
    both[3]["confidences"]["small"] = both[9]["confidences"]["big"] = None
    several = {"ids": log.id, "models": log.model, "model_cost": {"small": 0.002, "big": 0.15}}
    fitted("policy-cascade", both, log.confidence, log.correct, "1,-8", answers=log.answer, **several)
    fitted("policy-cascade-capped", both, log.confidence, log.correct, "1,-2", max_error=0.03, **several)


def monitoring(out):
    def checked(name, log, truths):
        folder = out / name
        shutil.copy(log, folder)
        shipped = folder / ("policy.json" if name.startswith("policy") else "program.json")
        demur.label(log, shipped, 60, f"{name}.csv")
        sheet = pandas.read_csv(f"{name}.csv", dtype=str)
        sheet.assign(truth=sheet.id.map(truths)).to_csv(folder / "labelled.csv", index=False)
        demur.check(log, shipped, folder / "labelled.csv")
        shutil.copy("check.json", folder)

    shutil.copy("memory/report.json", out / "memory")  # it holds the promise
    week = tickets(60, 6000) + tickets(40, 7000, labels=("classes",))
    week += [row | {"label": "classes"} for row in tickets(50, 8000, labels=("billing",))]
    with opened("memory", out / "memory/program.json", log="log.jsonl") as (program, _):
        truths = {program(row["text"], risk=risk).id: row["label"] for row, risk in zip(week, cycle(RISKS))}
    checked("memory", "log.jsonl", truths)

    rows = results(300, 2).query("model == 'small'")
    rows[["id", "confidence"]].to_csv("log.csv", index=False)
    checked("policy-capped", "log.csv", dict(zip(rows.id, rows.correct.astype(int), strict=True)))


def study(out):
    lm = scripted(Pupil(5), "x/model")
    demur.compile(items(60), model=lm, risk="1,-4", auto="light", threads=1, storage="sqlite:///study.db")
    shutil.copy("study.db", out / "study.sqlite")


def cache(out):
    os.environ["DEMUR_CACHE_DIR"] = "kept"
    asked = ["--program", str(out / "signals"), "--data", str(write_items(Path("items.jsonl"), 10, 5000))]
    with at_the_fixed_address(PROGRAMS["signals"]["x/model"]), suppress(SystemExit):
        main(
            ["ask", *asked, "--signal", "stored:by_number", "--api-base", FIXED_ADDRESS, "--cache", "--out", "a.jsonl"]
        )
    shutil.copy("kept/replies.sqlite", out)


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ |= {"DEMUR_CACHE_DIR": "cache", "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
        os.environ["DEMUR_API_KEY"] = "dummy"
        for write in (policies, programs, guarded, monitoring, study, cache):
            write(folder)
