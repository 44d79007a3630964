"""One model call."""

from typing import Any

import dspy

from demur.models.model import Model
from demur.question import Task
from demur.signatures.adapter import LabelledLines


class Step(dspy.Predict):
    """A predictor that brings its own adapter, whichever one the host application has configured."""

    adapter: type[LabelledLines] = LabelledLines

    def __init__(self, signature: type[dspy.Signature], task: Task | None = None, **config: Any) -> None:
        super().__init__(signature, **config)
        self.task = task or Task()

    @property
    def reasons(self) -> bool:
        return "reasoning" in self.signature.fields

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with dspy.context(adapter=self.adapter(self.task)):
            # It reads one reply, and DSPy would raise the temperature for an LM that is set to give several.
            return super().forward(**inputs | {"config": {"n": 1, **inputs.get("config", {})}})

    def yes_or_no(self, model: Model, **inputs: Any) -> bool | None:
        """The model's choice, or None if the call fails."""
        try:
            with model.in_use():
                return bool(self(**inputs).choice)
        except dspy.DSPyError:
            return None
