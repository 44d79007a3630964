"""What a program makes of questions like those that it was fitted on. The test split has no part in it."""

from collections import Counter

import numpy as np

from demur.errors import OutOfCalls
from demur.eval.scoring.score import independent
from demur.optimize.calibration.chain import variant
from demur.optimize.memory.search import FoundWithMemory
from demur.optimize.plan import Plan
from demur.optimize.search.optimizer import Found
from demur.programs.reference import Reference, Spread
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.memory import calls_a_model, memory_of


def reference_of(plan: Plan, found: Found) -> Reference | None:
    """From replies that are in the cache, and from rows that a memory meets as if for the first time."""
    chain, rows = variant(found.winner, expected_value=ExactExpectedValue()), plan.split.validation
    if isinstance(found, FoundWithMemory) and memory_of(chain):
        if calls_a_model(chain):
            rows = rows[: len(found.advice[1])] if found.advice else rows
        elif not plan.previous and not plan.dataset.weights:  # otherwise its rows are no sample of today's traffic
            rows = [row for row in plan.dataset.questions if row.question in found.learnt.held_out]
            rows = rows[:: len(rows) // (2 * len(found.learnt.rows)) + 1]
    frequent, missing = plan.split.frequent, plan.split.frequent.keys() - set(rows)
    traffic = len(rows) / (1 - sum(frequent[row] for row in missing))
    rows = [*rows, *(row for row in frequent if row in missing for _ in range(round(traffic * frequent[row])))]
    try:
        results = plan.runner.run(chain, rows, plan.risk)
    except OutOfCalls:
        return None
    rated = [result for result in results if not result.error]
    guesses, worth = Counter(result.best_guess for result in rated), independent(results) / len(results)
    return Reference(
        Spread.of(np.array([result.confidence for result in rated], dtype=float), worth),
        Spread.of(np.array([result.similarity for result in rated], dtype=float), worth),
        {label: guesses[label] / max(len(rated), 1) for label in chain.task.labels},
        1 - len(rated) / len(results),
    )
