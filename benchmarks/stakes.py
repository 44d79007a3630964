"""Simulated refunds with skewed amounts: each row at its own stakes, beside the best flat threshold in hindsight.

Usage: stakes.py [RUNS]. A wrong refund costs its amount, and a person 6. Each run compiles on 1,000 rows and meets
5,000 new ones. The interval's coverage is then simulated on tests of several sizes. Target: 93%.
"""

import sys
from contextlib import redirect_stderr
from io import StringIO

import dspy
import numpy as np

import demur
from demur import Question, Risk
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import interval
from demur.stakes import RowRisk

from harness import Student, scratch, scripted

PERSON, LABELLED, NEW, TESTS = 6, 1000, 5000, 1000


def drawn(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each refund's amount, its chance of being right, and whether it is."""
    chance = rng.beta(4, 0.4, count)
    return rng.lognormal(3.5, 1.5, count).round(2), chance, rng.random(count) < chance


class Agent(dspy.Module):
    def forward(self, amount: float, hunch: float) -> dspy.Prediction:
        return dspy.Prediction(answer="refund")


def hunch(inputs: dspy.Example, prediction: dspy.Prediction) -> float:
    return inputs["hunch"]


def stakes(inputs: dspy.Example, prediction: dspy.Prediction) -> Risk:
    return Risk(0, -inputs["amount"], -PERSON)


def run(seed: int) -> list[float]:
    amount, chance, right = drawn(np.random.default_rng(seed), LABELLED + NEW)
    inputs = [{"amount": float(one), "hunch": float(its**3)} for one, its in zip(amount, chance, strict=True)]
    rows = [one | {"answer": "refund" if is_right else "keep"} for one, is_right in zip(inputs, right, strict=True)]
    options = {"model": scripted(Student()), "signals": [hunch], "demos": False, "auto": "light", "threads": 1}
    with redirect_stderr(StringIO()):
        optimizer = demur.RiskOptimizer(stakes, validation_rows=600, test_rows=50, **options)
        program = optimizer.compile(Agent(), trainset=rows[:LABELLED])
    answered = np.array([one.action == "answer" for one in program.batch(inputs[LABELLED:], 1)])
    gains = (PERSON - amount * (1 - chance))[LABELLED:]  # expected, so that no lucky error moves a figure
    flat = np.cumsum(gains[np.argsort(-chance[LABELLED:])]).max()
    return [total / NEW - PERSON for total in (gains[answered].sum(), flat, gains.sum(), gains[gains > 0].sum())]


def coverage(size: int, rng: np.random.Generator) -> float:
    def decided(count: int) -> tuple[np.ndarray, np.ndarray]:
        amount, chance, right = drawn(rng, count)
        return amount, np.where((1 - chance) * amount < PERSON, np.where(right, "correct", "wrong"), "refused")

    amount, outcome = decided(10**6)
    truth, covered = np.mean(-PERSON * (outcome == "refused") - amount * (outcome == "wrong")), 0
    for _ in range(TESTS):
        rows = enumerate(zip(*decided(size), strict=True))
        results = [Result(Question(str(n), risk=Risk(0, -one, -PERSON)), its) for n, (one, its) in rows]
        low, high = interval([results], RowRisk(0, -100, -PERSON))
        covered += low <= truth <= high
    return covered / TESTS


if __name__ == "__main__":
    with scratch():
        payoffs = np.array([run(seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5)])
    names = ("demur", "The best flat threshold in hindsight", "Always paying", "The true chances")
    for name, its in zip(names, payoffs.T, strict=True):
        print(f"| {name} | {its.mean():.2f} | {its.min():.2f} to {its.max():.2f} |")
    print({size: coverage(size, np.random.default_rng(size)) for size in (50, 200, 1000)})
