"""S in the form that DSPy's own optimizers take."""

from collections.abc import Callable
from typing import Any

import dspy

from demur.eval.scoring.runner import outcome_of
from demur.question import Matcher, Question, option_keys
from demur.risk import Outcome, Risk
from demur.stakes import AnyRisk, parse_risk


def metric(risk: AnyRisk, match: Matcher | None = None) -> Callable[..., float | bool]:
    """Scores one decision against an example's `answer`; the mean over a dataset is S.

    While demonstrations are being bootstrapped it says only whether the answer was right, because DSPy takes any
    score but 0, a penalty included, for a success.

    Args:
        risk: The payoffs, such as "1,-8". For a program with a risk function, that function.
        match: Your judge of free text.

    Example:
        >>> dspy.Evaluate(devset=examples, metric=demur.metric("1,-8"))(program)
    """
    usual = parse_risk(risk)

    def s(
        example: dspy.Example,
        prediction: dspy.Prediction | None,
        trace: Any = None,
        pred_name: str | None = None,
        pred_trace: Any = None,
    ) -> float | bool:
        outcome: Outcome
        answer = None
        if prediction is None or "action" not in prediction:  # the program crashed
            outcome = "failed"
        else:
            answer = prediction.get("answer")
            outcome = outcome_of(prediction, answer is not None and _question(example).is_right(answer, match))
        if trace is not None and pred_name is None:
            return outcome == "correct"
        priced = usual.function and prediction is not None and prediction.get("risk")
        stakes = Risk.parse(priced, queried=False) if priced else usual
        return stakes.earned(outcome, example.get("answer"), answer) / usual.unit

    return s


def _question(example: dspy.Example) -> Question:
    """The answer may be an option's text, its letter or its 0-based index; in free text, a list of accepted ones."""
    choices, answer = tuple(example.get("choices") or ()), example.answer
    if choices and answer not in choices:
        is_index = isinstance(answer, int)
        answer = choices[answer if is_index else option_keys(len(choices)).index(answer.strip().upper())]
    first, *others = answer if isinstance(answer, list | tuple) else [str(answer)]
    return Question(
        example.get("question", ""), choices, first, also_accepted=(*others, *example.get("also_accepted", ()))
    )
