"""Calls a second with 32 threads against an endpoint that takes 200 ms. Target: 80% of the ideal rate."""

from demur import Risk
from demur.eval.scoring.runner import Runner
from demur.models.connect import connect
from demur.programs.baselines import METHODS, hand_written

from harness import endpoint, items, scratch, timed

THREADS, DELAY = 32, 0.2

if __name__ == "__main__":
    with scratch(), endpoint(DELAY) as url:
        runner = Runner(connect("scripted", url), THREADS)
        methods = [(hand_written(name), Risk(1, -8)) for name in METHODS]
        seconds = timed(lambda: list(runner.run_each(methods, items(640))))
        calls = runner.model.meter.paid.calls
    print(f"{calls:,} calls in {seconds:.1f} s: {calls / seconds / (THREADS / DELAY):.0%} of the ideal rate")
