"""The signal `present`."""

from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Signal, register
from demur.question import NOT_PRESENT


@register
class Present(Signal):
    """Whether a field has a value. A model that overlooks one is as sure as when there is none."""

    name = "present"
    needs = ("several outputs",)
    turn = 16

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        return Belief(0.25 if guess.answer == NOT_PRESENT else 0.75)
