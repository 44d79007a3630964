"""The embedded model on ONNX Runtime and on llama.cpp: speed, memory, and what the rounding costs.

Usage: engines.py speed | engines.py quality QUESTIONS [ROWS]. `speed` gives each engine a process of its own, in turn.
The target is 2.5 × llama.cpp's questions a second, with log loss and accuracy no worse beyond noise.
"""

import math
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from demur import Question, Risk
from demur.data.dataset import load_dataset
from demur.data.split import Sizes, split
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect, default_threads, for_run
from demur.programs.baselines import NoRisk
from demur.programs.skills.answer import Answer

from harness import timed

ENGINES = ("onnx", "llama.cpp")
RISK = Risk(1, -8)
QUESTIONS, WRITTEN = 32, 48


def sheet(demos: list[Question]) -> NoRisk:
    method = NoRisk()
    method.answer = Answer(logprobs=True, sheet=True)
    method.answer.step.demos = [{"question": q.question, "choices": q.choices, "answer": q.answer} for q in demos]
    return method


def measure(engine: str) -> dict[str, float]:
    """On the first run's program: a quiz sheet with four demonstrations."""
    model, rows = for_run(connect(engine=engine), cache=False), load_dataset().questions
    method, alone, together = sheet(rows[:4]), Runner(model), Runner(model, default_threads(model))
    alone.run(method, rows[4:5], RISK)  # loads the weights, and reads the demonstrations
    few = QUESTIONS // 2
    found = {
        "questions a second": QUESTIONS / timed(lambda: together.run(method, rows[10 : 10 + QUESTIONS], RISK)),
        "questions a second, one at a time": few / timed(lambda: alone.run(method, rows[100 : 100 + few], RISK)),
    }
    before = model.meter.paid.input_tokens
    seconds = timed(lambda: model(" ".join(row.question for row in rows[200:230]), max_tokens=1))
    found["tokens read a second"] = (model.meter.paid.input_tokens - before) / seconds
    story = "Write a long story about a lighthouse."
    model(story, max_tokens=1)
    before = model.meter.paid.output_tokens
    seconds = timed(lambda: model(story, max_tokens=WRITTEN))
    found["tokens written a second"] = (model.meter.paid.output_tokens - before) / seconds
    return found | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2}


def speed() -> None:
    found = []
    for engine in ENGINES:
        connect(engine=engine)  # so that converting the weights is not counted
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found.append(pool.submit(measure, engine).result())
    print("| Measure | ONNX Runtime | llama.cpp | Ratio |")
    for name, ours in found[0].items():
        print(f"| {name} | {ours:.2f} | {found[1][name]:.2f} | {ours / found[1][name]:.2f} |")


def quality(path: str, count: str = "600") -> None:
    """With no demonstrations, on the test rows that ladder.py begins with."""
    rows = split(load_dataset(None, path), Sizes(0, 10, int(count)), 0).test
    right, losses = [], []
    for engine in ENGINES:
        model = connect(engine=engine)
        results = Runner(model, default_threads(model)).run(sheet([]), rows, RISK)
        right.append([bool(result.guess_is_right) for result in results])
        losses.append([-math.log(r.token_probabilities.get(r.question.answer) or 1e-4) for r in results])
    print(f"| On {len(rows)} questions | ONNX Runtime | llama.cpp | Paired difference |")
    for name, (ours, theirs) in {"Accuracy": np.array(right, float), "Log loss": np.array(losses)}.items():
        gaps = ours - theirs
        margin = 1.96 * gaps.std(ddof=1) / math.sqrt(len(gaps))
        print(f"| {name} | {ours.mean():.3f} | {theirs.mean():.3f} | {gaps.mean():+.3f} ± {margin:.3f} |")


if __name__ == "__main__":
    {"speed": speed, "quality": quality}[sys.argv[1]](*sys.argv[2:])
