"""The signal `margin`."""

from demur.models.model import TOP_TOKENS
from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Signal, register
from demur.programs.signals.token_probability import TokenProbability


@register
class TokenMargin(Signal):
    """The answer's odds against its nearest rival. It costs no call."""

    name = "margin"
    needs = ("token probabilities", "no reasoning", "options")
    turn = 20

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        token = TokenProbability()(question, choices, guess)
        # A rival that is not among the top tokens has at most what the answer left.
        rival = max(token.rivals.values(), default=(1 - token.probability) / TOP_TOKENS)
        return Belief(token.probability / (token.probability + rival))
