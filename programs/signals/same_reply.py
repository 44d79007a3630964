"""The signal `same-reply`."""

from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Signal, register
from demur.signatures.adapter import UnreadableReply


@register
class SameReplyConfidence(Signal):
    """The percentage that the model states in the reply that holds its answer. It costs no further call."""

    name = "same-reply"
    needs = ("a confidence in the answer's reply",)
    turn = 55
    stands_alone = True

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        if guess.stated_confidence is None:
            raise UnreadableReply("The answer came without the stated confidence that this program relies on.")
        return Belief(guess.stated_confidence)
