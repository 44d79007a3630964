"""A labelled row that a module is called with, and that a metric may judge."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import dspy

from demur.errors import InputError
from demur.programs.inputs import Inputs, as_text
from demur.question import NOT_PRESENT, Matcher, Question


@dataclass(frozen=True)
class Metric:
    function: Callable[..., Any]
    pass_mark: float | None
    output: str

    def passes(self, example: dspy.Example, prediction: dspy.Prediction, row: str) -> bool:
        try:
            score = float(self.function(example, prediction))
        except Exception as error:  # the user's own code
            raise InputError(f"The metric gave no score for row {row}: {error!r}.") from error
        if self.pass_mark is None and score not in (0, 1):
            raise InputError(
                f"The metric gave {score:g} for row {row}, and an answer is either right or wrong. Say from which "
                "score it is right: pass_mark=0.8, or --pass-mark 0.8."
            )
        return score >= (1 if self.pass_mark is None else self.pass_mark)


@dataclass(frozen=True, slots=True)
class ExampleRow(Question):
    example: Any = field(default=None, compare=False)
    metric: Metric | None = field(default=None, compare=False)
    inputs: Inputs | None = field(default=None, compare=False)
    verdicts: dict[str, bool] = field(default_factory=dict, compare=False, repr=False)  # a metric may be dear

    @property
    def asked(self) -> Any:
        return self.inputs or self.question

    def is_right(self, guess: str, match: Matcher | None = None, prediction: Any = None) -> bool:
        if self.metric and prediction is not None and _is_from(prediction.get(self.metric.output), guess):
            key = as_text([{**prediction, "logprobs": None}, getattr(prediction, "calls", None)])
            if key not in self.verdicts:
                self.verdicts[key] = self.metric.passes(self.example, prediction, self.id)
            return self.verdicts[key]
        return Question.is_right(self, guess, match)


def _is_from(value: object, guess: str) -> bool:
    """A table of payoffs may have picked another label than the module did."""
    return guess in (as_text(value), NOT_PRESENT)
