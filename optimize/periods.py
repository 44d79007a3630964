"""Where traffic drifts, one stretch of time differs from the next by more than chance, and an interval must show it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import independent, points
from demur.question import FOUND
from demur.risk import Risk

EARLIER_STRETCHES = 3  # each about as long as the test's
FEWEST_ROWS = 5  # in a stretch
FEWEST_PERIODS = 4


def in_periods(results: Mapping[str, list[Result]], earlier: Sequence[Result], risk: Risk) -> dict[str, list[Result]]:
    """Each method's test results, with neighbours in time made a group, so that they count for less evidence.

    `earlier` holds the compiled program's held-out results on the rows before the test.
    """
    tested = results["compiled"]
    periods = max(round(independent(tested) / _design_effect(earlier, tested, risk)), FEWEST_PERIODS)
    if periods >= round(independent(tested)):
        return dict(results)
    ranks = np.argsort(np.argsort([result.question.time or 0 for result in tested], kind="stable"))
    names = [f"{FOUND}period {rank * periods // len(tested)}" for rank in ranks]
    return {
        method: [
            replace(one, question=replace(one.question, group=name)) for one, name in zip(its, names, strict=False)
        ]
        for method, its in results.items()
    }


def _design_effect(earlier: Sequence[Result], tested: Sequence[Result], risk: Risk) -> float:
    """How many times more the test's mean may differ from the next stretch's than sampling explains, in variance."""
    timed = sorted((one for one in earlier if one.question.time is not None), key=lambda one: one.question.time or 0)
    ends = np.linspace(0, len(timed), EARLIER_STRETCHES + 1).astype(int)
    stretches = [*(timed[start:end] for start, end in pairwise(ends)), tested]
    if min(map(len, stretches)) < FEWEST_ROWS:
        return 1.0
    payoffs = [points(stretch, risk) for stretch in stretches]
    sampling = [np.var(its, ddof=1) / independent(stretch) for its, stretch in zip(payoffs, stretches, strict=True)]
    between = max(np.var([np.mean(its) for its in payoffs], ddof=1) - np.mean(sampling), 0)
    # Both the test's stretch and the next have a level of their own.
    return float(1 + 2 * between / (sampling[-1] or np.mean(sampling) or 1))
