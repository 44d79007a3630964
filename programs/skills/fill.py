"""The first skill done another way: one call gives several fields, or several labels, as JSON."""

from collections.abc import Sequence
from typing import Any, Literal

import dspy

from demur.errors import InputError
from demur.programs.decision import Guess
from demur.programs.inputs import Asked, Inputs, as_inputs
from demur.programs.skills.module import OwnModule, Run
from demur.question import NOT_PRESENT, Task, as_set

INSTRUCTIONS = "Read the text and fill in each field."
LABELS = "labels"  # the name of the only output


class Fill(OwnModule):
    """demur's own module for a file's outputs. `tasks` has one for each."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        named = {task.output or LABELS: task for task in tasks}
        fields = {"source_text": (str, dspy.InputField())} | {name: _field(task) for name, task in named.items()}
        try:
            signature = dspy.make_signature(fields, f"{INSTRUCTIONS} {tasks[0].instructions}".strip())
        except (NameError, TypeError, ValueError) as error:
            raise InputError(f"DSPy cannot take {', '.join(named)} as the names of outputs: {error}") from None
        super().__init__(dspy.Predict(signature), ["source_text"], next(iter(named)))
        self.tasks, self.outputs = named, tuple(named) if tasks[0].output else ()
        self.adapter = dspy.JSONAdapter.__name__

    def forward(self, question: Asked, choices: list[str]) -> Guess:
        return super().forward(question if isinstance(question, Inputs) else as_inputs(question), choices)

    def answer_in(self, prediction: dspy.Prediction, output: str, choices: Sequence[str] = ()) -> str:
        if self.tasks[output].tags:
            return as_set(prediction[output] or ())
        return super().answer_in(prediction, output, choices)

    def run(self, question: Asked) -> Run:
        with dspy.context(adapter=dspy.JSONAdapter()):
            return super().run(Inputs({"source_text": as_inputs(question).text}))


def _field(task: Task) -> tuple[Any, Any]:
    if not task.vocabulary:
        return str, dspy.OutputField(desc="copied from the text, or n/a")
    labels: Any = Literal[tuple(name for name in task.vocabulary if name != NOT_PRESENT)]
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in task.vocabulary.items() if meaning)
    if task.tags:
        return list[labels], dspy.OutputField(desc=f"every label that applies. {meanings}".strip())
    return labels | None if NOT_PRESENT in task.labels else labels, dspy.OutputField(desc=meanings)
