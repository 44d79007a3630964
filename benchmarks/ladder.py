"""demur's default compile against its peers on one model: the same rows to fit on, and the same held-out questions.

Usage: peers.py TRAIN TEST [--mipro]. On the embedded model and two cores it takes half an hour, and as long again with
--mipro. It prints a table, and writes a plot and demur's program and report to the folder `compared`.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import demur
from demur import Risk
from demur.console import others_silenced
from demur.data.dataset import load_dataset
from demur.data.split import split
from demur.eval.reports.plots import score_by_method
from demur.eval.reports.tables import gap, span
from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.score import always_answering, comparison, score
from demur.models.connect import connect, for_run
from demur.optimize.calibration.chain import evidence, raw_results
from demur.optimize.presets import preset_for

from dspy_peers import mipro, reanchor
from threshold_peers import BEST

RISK, SEED = Risk(1, -8), 0
TEST_ROWS, PAIRED_ROWS = 600, 150  # the latter for a peer that needs calls of its own


def counting(work: Callable[[Runner], Any]) -> tuple[Any, int]:
    """The result, and the distinct calls that it takes: what an empty cache would have had to pay for."""
    model, keys = for_run(connect()), set()
    reply = model.run.reply
    model.run.reply = lambda key, send: keys.add(key) or reply(key, send)
    with others_silenced():
        return work(Runner(model)), len(keys)


def under(answered: np.ndarray, results: list[Result]) -> list[Result]:
    return [
        result if answers or result.error else replace(result, outcome="refused")
        for result, answers in zip(always_answering(results), answered, strict=True)
    ]


if __name__ == "__main__":
    train, test = sys.argv[1:3]
    chain = demur.compile(
        train, test_data=test, risk=RISK, seed=SEED, test_rows=TEST_ROWS, out="compared"
    ).program.chain
    sizes = preset_for("light", embedded=True, test=TEST_ROWS).rows
    rows, runner = split(load_dataset(train, test, seed=SEED), sizes, SEED), Runner(connect())

    ours = runner.run(chain, rows.test, RISK)
    labelled = evidence(chain, raw_results(chain, rows.validation, runner))
    scores = np.zeros(len(ours))
    scores[[not result.error for result in ours]] = evidence(chain, raw_results(chain, rows.test, runner))[0]
    results = {"demur": ours} | {name: under(fit(*labelled, RISK)(scores), ours) for name, fit in BEST.items()}
    with others_silenced():
        anchored = reanchor(chain.answer, chain.confidence, rows.validation, runner, RISK)
    results["ReAnchor"] = runner.run(anchored, rows.test, RISK)
    results["raw probability"] = under(scores > RISK.threshold, ours)
    results["answer everything"] = always_answering(ours)
    if "--mipro" in sys.argv:
        tuned, calls = counting(lambda runner: mipro(rows.train, rows.validation, runner, RISK, SEED))
        results["MIPROv2"] = runner.run(tuned, rows.test[:PAIRED_ROWS], RISK)
        print(f"MIPROv2 made {calls} calls, and chose the instruction: {tuned.answer.step.signature.instructions}")

    fields = {name: score(decided, RISK) for name, decided in results.items()}
    Path("compared/s-by-method.png").write_bytes(score_by_method({RISK: fields}))
    print("| Method | S | Right | Wrong | Refused | Failed | Accuracy | demur minus this |")
    for name, found in fields.items():
        counts = " | ".join(str(found[kind]) for kind in ("correct", "wrong", "refused", "failed"))
        s, lead = f"{found['S']:.3f} ({span(found['interval'])})", gap(comparison([ours], [results[name]], RISK))
        print(f"| {name} | {s} | {counts} | {found['accuracy']:.0%} | {lead} |")
