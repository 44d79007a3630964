"""What a loaded program costs its host.

Targets: a one-call decision takes at most 1.5 × a bare `dspy.Predict`; `import demur` and `demur --help` take at most a
third of `import mlflow`; memory is flat over 100,000 decisions.
"""

import resource
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

import dspy

import demur

from harness import Student, endpoint, item, scripted, timed

PROGRAM = Path(__file__).resolve().parent.parent / "tests/fixtures/format-1/one-call.json"


def overhead() -> None:
    with endpoint() as url:
        program = demur.load(PROGRAM, api_base=url)
        bare = dspy.Predict("question -> answer")
        bare.lm = dspy.LM("openai/scripted", "chat", api_base=url, api_key="none", cache=False)
        calls = [[partial(module, question=item(n).question) for module in (program, bare)] for n in range(600)]
        ours, theirs = (median(each[100:]) for each in zip(*(map(timed, pair) for pair in calls), strict=True))
    print(f"One decision: {1000 * ours:.2f} ms, {ours / theirs:.2f} × a bare dspy.Predict")


def start_up() -> None:
    def seconds(*command: object) -> float:
        return min(timed(partial(subprocess.run, command, check=True, capture_output=True)) for _ in range(3))

    mlflow = seconds(sys.executable, "-c", "import mlflow")
    print(f"import demur: {seconds(sys.executable, '-c', 'import demur') / mlflow:.2f} × import mlflow")
    print(f"demur --help: {seconds(Path(sys.executable).with_name('demur'), '--help') / mlflow:.2f} × import mlflow")


def memory() -> None:
    program = demur.load(PROGRAM, lm := scripted(Student()))
    for n in range(1, 100_001):
        program(f"What belongs to item {4 * n}?")
        lm.engine.calls.clear()
        if n in (10_000, 100_000):
            print(f"After {n:,} decisions: peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f} MB")


if __name__ == "__main__":
    overhead()
    start_up()
    memory()
