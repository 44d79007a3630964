"""The user's own functions and modules as signals. A saved program records only their names."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import dspy

from demur.errors import InputError
from demur.programs.decision import Belief, Guess
from demur.signatures.adapter import UnreadableReply

CheckerFunction = Callable[[Any, Any], float]
"""From a question and its reply, or a module's inputs and prediction, to a number: higher is likelier to be right.

With several outputs it may give a number for each, by name.
"""


class Checker(dspy.Module):
    """The user's own function as a signal. The reply that it sees is the reasoning, if any, then `ANSWER: text`."""

    def __init__(self, function: CheckerFunction) -> None:
        super().__init__()
        self.function = function

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        name = name_of(self.function)
        try:
            if guess.inputs:
                given = self.function(dspy.Example(**guess.inputs.values), guess.prediction)
                score = float(given.get(guess.inputs.output, 0) if isinstance(given, Mapping) else given)
            else:
                score = float(self.function(question, guess.as_reply()))
        except Exception as error:  # the user's own code: one odd reply must not stop an application
            raise UnreadableReply(f"The signal {name} gave no number: {error!r}.") from error
        if not math.isfinite(score):
            raise UnreadableReply(f"The signal {name} returned {score}.")
        return Belief(0.5 + 0.5 * score / (1 + abs(score)), score=score)


def name_of(own: Any) -> str:
    return str(getattr(own, "__name__", type(own).__name__))


def own_signals(signals: Iterable[dspy.Module | CheckerFunction]) -> dict[str, dspy.Module]:
    """The user's modules and functions, by the names that a saved program records."""
    named: dict[str, dspy.Module] = {}
    for signal in signals:
        if not callable(signal) or isinstance(signal, type):
            raise InputError(f"A signal of your own is a function or an instance of a module, not {signal!r}.")
        if (name := name_of(signal.function if isinstance(signal, Checker) else signal)) in named:
            raise InputError(f"Two of your signals are called {name}. Give each a name of its own.")
        named[name] = signal if isinstance(signal, dspy.Module) else Checker(signal)
    return named
