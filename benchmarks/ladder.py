"""What each step from a hand-written prompt to the compiled program earns, beside its peers, on the same questions.

Usage: ladder.py TRAIN TEST [PART…]. The parts are tuned, random, hand-written, chain-demos, peers and mipro; the
default is all. They take about an hour on the embedded model and two cores, and a second run comes from the cache.
It prints each row as it falls, and writes a plot to s-by-method.png.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from demur import Risk
from demur.console import others_silenced
from demur.data.dataset import load_dataset
from demur.data.split import split
from demur.eval.reports.plots import score_by_method
from demur.eval.reports.tables import gap, span
from demur.eval.scoring.runner import Result, Runner
from demur.eval.scoring.score import always_answering, comparison, interval, points, score
from demur.models.connect import connect, default_threads
from demur.optimize.calibration.chain import evidence, raw_results, variant
from demur.optimize.presets import preset_for
from demur.optimize.search.assess import assess
from demur.optimize.search.candidates import Space
from demur.optimize.search.demos import Demonstrations
from demur.optimize.search.optimizer import RiskSearch
from demur.programs.baselines import hand_written, hand_written_chain

RISK, SEED, TEST_ROWS = Risk(1, -8), 0, 300
RANDOM_SETS = 3
CHAIN_SETS, CHAIN_ROWS = 2, 25  # for each of the hand-written chain's later skills

Rungs = Iterator[tuple[str, list[list[Result]]]]  # a name, and one run or several to average


class Ladder:
    """The default compile's splits, demonstrations and search."""

    def __init__(self, train: str, test: str) -> None:
        self.preset = preset_for("light", embedded=True, test=TEST_ROWS)
        dataset, model = load_dataset(train, test, seed=SEED), connect()
        self.rows, self.runner = split(dataset, self.preset.rows, SEED), Runner(model, default_threads(model))
        self.space = Space(dataset.task, RISK, self.preset.demo_sets, True, False, prefills=True)
        self.demos = Demonstrations(self.rows.train, dataset.task, RISK, self.runner, SEED, reasoning=False)

    @cached_property
    def found(self):
        sizes = {name: getattr(self.preset, name) for name in ("trials", "demo_sets", "later_sets")}
        search = RiskSearch(self.runner, seed=SEED, has_logprobs=True, thorough=False, **sizes)
        found = search.search(hand_written_chain(risk=RISK), self.rows.train, self.rows.validation)
        print(f"The search made {self.calls} calls, and chose {found.trials[found.chosen].settings}.")
        return found

    @property
    def calls(self) -> int:
        """The distinct calls so far, which an empty cache would have had to pay for."""
        return len(self.runner.model.run._seen)

    def tested(self, method) -> list[Result]:
        return self.runner.run(method, self.rows.test, RISK)

    def with_set(self, number: int):
        """The first trial's chain, calibrated anew with one of the race's sets."""
        chain = self.space.build(replace(self.space.cheapest, answer_demos=number), self.demos)
        return assess(chain, self.rows.validation, self.runner)[1]

    @cached_property
    def with_tuned_set(self):
        return self.with_set(self.found.trials[self.found.chosen].settings["answer_demos"])

    def tuned(self) -> Rungs:
        yield "demur", [self.tested(self.found.winner)]
        yield "Tuned demonstrations", [self.tested(self.with_tuned_set)]
        yield "Calibration and arithmetic", [self.tested(self.found.baseline)]
        yield "Answer everything", [always_answering(self.tested(self.found.winner))]

    def random(self) -> Rungs:
        """The race's first sets, which are drawn like any other."""
        runs = [self.tested(self.with_set(number)) for number in range(1, RANDOM_SETS + 1)]
        print("The sets score", ", ".join(f"{fmean(points(run, RISK)):.3f}" for run in runs))
        print("Tuned minus random is", gap(comparison([self.tested(self.with_tuned_set)], runs, RISK)))
        yield "Random demonstrations", runs

    def hand_written(self) -> Rungs:
        yield "Stepwise", [self.tested(hand_written("stepwise"))]
        yield "The chain", [self.tested(hand_written("chain"))]

    def chain_demos(self) -> Rungs:
        """The paper's chain, with no calibrator. Its later skills in turn take the set that earns most."""
        recipe, rows = self.space.hand_written, self.rows.validation[:CHAIN_ROWS]

        def merit(recipe) -> tuple[float, float]:
            found = assess(self.space.build(recipe, self.demos), rows, self.runner, calibrated=False)[0]
            return found.score, -found.brier

        for skill in ("decision_demos", "confidence_demos"):
            recipe = max((replace(recipe, **{skill: number}) for number in range(CHAIN_SETS + 1)), key=merit)
        print(f"The chain took confidence set {recipe.confidence_demos} and decision set {recipe.decision_demos}.")
        yield "The chain, with tuned demonstrations", [self.tested(self.space.build(recipe, self.demos))]

    def peers(self) -> Rungs:
        """Each sets a threshold on the tuned program's own scores, from the same validation rows."""
        from dspy_peers import MeanReading, reanchor
        from threshold_peers import BEST

        chain, ours = self.found.winner, self.tested(self.found.winner)
        labelled = evidence(chain, raw_results(chain, self.rows.validation, self.runner))
        scores = np.zeros(len(ours))
        scores[[not r.error for r in ours]] = evidence(chain, raw_results(chain, self.rows.test, self.runner))[0]
        for name, fit in BEST.items():
            yield name, [under(fit(*labelled, RISK)(scores), ours)]
        mean = MeanReading(chain.confidence)
        with others_silenced():
            anchored = reanchor(chain.answer, mean, self.rows.validation, self.runner, RISK)
        yield "ReAnchor", [self.tested(anchored)]
        yield "No calibrator", [self.tested(variant(chain, confidence=mean, calibrator=None))]
        yield "No calibrator, and one order", [self.tested(variant(self.with_tuned_set, calibrator=None))]

    def mipro(self) -> Rungs:
        from dspy_peers import mipro

        runner = Runner(connect(), self.runner.threads)
        with others_silenced():
            tuned = mipro(self.rows.train, self.rows.validation, runner, RISK, SEED)
        step = tuned.answer.step
        print(f"MIPROv2 made {len(runner.model.run._seen)} calls, and chose {len(step.demos)} demonstrations and:")
        print(step.signature.instructions)
        yield "MIPROv2", [self.tested(tuned)]


def under(answered: np.ndarray, results: list[Result]) -> list[Result]:
    return [
        result if answers or result.error else replace(result, outcome="refused")
        for result, answers in zip(always_answering(results), answered, strict=True)
    ]


def climb(ladder: Ladder, parts: Sequence[str]) -> None:
    ours, scores = [ladder.tested(ladder.found.winner)], {}
    print("| Method | S | Right | Wrong | Refused | Failed | Accuracy | demur minus this |")
    for name, runs in (rung for part in parts for rung in getattr(ladder, part.replace("-", "_"))()):
        fields = scores[name] = score([result for run in runs for result in run], RISK)
        fields["interval"] = interval(runs, RISK)
        counts = " | ".join(f"{fields[kind] / len(runs):.0f}" for kind in ("correct", "wrong", "refused", "failed"))
        s, lead = f"{fields['S']:.3f} ({span(fields['interval'])})", gap(comparison(ours, runs, RISK))
        print(f"| {name} | {s} | {counts} | {fields['accuracy']:.0%} | {lead} |", flush=True)
    Path("s-by-method.png").write_bytes(score_by_method({RISK: scores}))


if __name__ == "__main__":
    climb(Ladder(*sys.argv[1:3]), sys.argv[3:] or ("tuned", "random", "hand-written", "chain-demos", "peers", "mipro"))
