"""The signal `token-probability`."""

from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Signal, register
from demur.signatures.adapter import UnreadableReply


@register
class TokenProbability(Signal):
    """The probability with which the model wrote its answer. It costs no call."""

    name = "token-probability"
    needs = ("token probabilities", "no reasoning")  # after reasoning it is near 1, and says little
    turn = 10
    stands_alone = True

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        rivals = dict(guess.token_probabilities)
        if guess.answer not in rivals:
            raise UnreadableReply("The reply came without the token probabilities that this program relies on.")
        return Belief(rivals.pop(guess.answer), rivals)
