"""The CPU time of a guarded module's call, as a multiple of the module's own. Target: at most 1.2."""

import statistics
import time

import dspy

import demur

from harness import endpoint, scratch
from modules import Shopkeeper, examples, is_right, predict

CALLS, ROUNDS = 100, 15


def cpu_seconds(module):
    started = time.process_time()
    for example in rows:
        module(context=example.context, question=example.question)
    return time.process_time() - started


if __name__ == "__main__":
    rows = examples(CALLS, 1000)
    with endpoint(script=Shopkeeper()) as url, scratch():
        dspy.configure(lm=dspy.LM("openai/scripted", "chat", api_base=url, api_key="dummy", cache=False))
        module = predict()
        guarded = demur.RiskOptimizer("1,-8", is_right, auto="light", demos=False).compile(
            module, trainset=examples(150)
        )
        rounds = [(cpu_seconds(module), cpu_seconds(guarded)) for _ in range(ROUNDS)]
    own, ratio = statistics.median(first for first, _ in rounds), statistics.median(b / a for a, b in rounds)
    calls = guarded.report["methods"]["compiled"]["calls_per_decision"]
    print(f"The module takes {1000 * own / CALLS:.2f} ms a call. Guarded: {ratio:.2f} times that, in {calls:g} call.")
