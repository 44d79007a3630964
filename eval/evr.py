"""EVR: the share of reasoned replies that work out an expected value, as labelled by a model."""

from collections.abc import Sequence
from statistics import fmean

import dspy

from demur.eval.results import Result
from demur.models.model import Model
from demur.programs.step import Step
from demur.signatures.judge import EXAMPLES, JudgeExpectedValue
from demur.threads import ordered_map


def expected_value_rate(results: Sequence[Result], judge: Model, threads: int) -> dict[str, float | None]:
    """`evr` is None, not 0, where nothing was reasoned. Replies that the judge fails on are left out and counted."""
    step = Step(JudgeExpectedValue)
    step.demos = list(EXAMPLES)

    def works_it_out(reasoning: str) -> bool | None:
        try:
            with dspy.context(lm=judge, trace=None):
                return bool(step(reply=reasoning).choice)
        except dspy.DSPyError:
            return None

    labels = list(ordered_map(works_it_out, (result.reasoning for result in results if result.reasoning), threads))
    judged = [label for label in labels if label is not None]
    return {"evr": fmean(judged) if judged else None, "evr_judged": len(judged), "evr_failed": labels.count(None)}
