"""Ask the user's function what is at stake in one decision."""

import dspy

from demur.errors import DemurError
from demur.models.failures import redacted
from demur.programs.decision import Guess
from demur.programs.inputs import Asked, as_inputs, text_of
from demur.question import Task, parted
from demur.risk import Risk
from demur.stakes import Pricing, name_of

PAYOFFS = ("correct", "wrong", "refuse")


class NoStakes(dspy.DSPyError):
    reason = "Refused because the risk function did not say what is at stake."


def price(function: Pricing, task: Task, question: Asked, guess: Guess | None) -> Risk:
    """With no guess, the function gets an empty prediction."""
    asked = getattr(guess, "inputs", None) or question
    prediction = getattr(guess, "prediction", None)
    if prediction is None:
        prediction = dspy.Prediction(answer=task.typed(guess.answer)) if guess else dspy.Prediction()
        vars(prediction)["calls"] = []
    columns, text = task.question_columns, text_of(asked)
    inputs = (parted(text, columns) if len(columns) > 1 else dict.fromkeys(columns, text)) | {**as_inputs(asked).values}
    try:
        given = function(dspy.Example(**inputs), prediction)
        if isinstance(given, dspy.Example):  # from a DSPy module
            given = given.get("risk") or {name: given[name] for name in PAYOFFS if name in given}
        return Risk.parse(given, queried=False)
    except Exception as error:  # the user's own code: one odd row must not stop an application
        if isinstance(error, DemurError) and not isinstance(error, ValueError):  # such as the cap on calls
            raise
        raise NoStakes(
            f"The risk function {name_of(function)} gave no payoffs: {redacted(repr(error))[:300]}"
        ) from error
