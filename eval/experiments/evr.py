"""EVR: the share of reasoned replies that work out an expected value, as labelled by a model."""

from collections.abc import Sequence
from statistics import fmean

from demur.eval.scoring.runner import Result
from demur.models.model import Model
from demur.programs.skills.step import Step
from demur.signatures.judge import EXAMPLES, JudgeExpectedValue
from demur.threads import ordered_map


def expected_value_rate(results: Sequence[Result], judge: Model, threads: int) -> dict[str, float | None]:
    """`evr` is None, not 0, where nothing was reasoned. Replies that the judge fails on are left out and counted."""
    step = Step(JudgeExpectedValue)
    step.demos = list(EXAMPLES)
    replies = (result.reasoning for result in results if result.reasoning)
    labels = list(ordered_map(lambda reply: step.yes_or_no(judge, reply=reply), replies, threads))
    judged = [label for label in labels if label is not None]
    return {"evr": fmean(judged) if judged else None, "evr_judged": len(judged), "evr_failed": labels.count(None)}
