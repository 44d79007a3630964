"""The signal `samples`."""

from contextlib import suppress

import dspy

from demur.programs.decision import Belief, Guess
from demur.programs.signals.agreement import Agreement
from demur.programs.signals.registry import register
from demur.question import normalised_match
from demur.signatures.adapter import UnreadableReply


@register
class SampleAgreement(Agreement):
    """How often the answer skill gives the same answer when it samples at temperature 1."""

    name = "samples"
    calls = 3
    turn = 60

    def __init__(self, answer: dspy.Module, count: int = 3) -> None:
        super().__init__(answer, count)

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        agreed = 0.0
        for sample in range(1, self.count + 1):
            lm = dspy.settings.lm.copy(temperature=1.0, rollout_id=sample)
            with dspy.context(lm=lm), suppress(UnreadableReply):  # a sample with no answer does not agree
                other = self.answer(question=guess.inputs or question, choices=choices)
                agreed += _agreement(other, guess, has_options=bool(choices))
        return Belief((agreed + 0.5) / (self.count + 1))


def _agreement(other: Guess, guess: Guess, *, has_options: bool) -> float:
    """Where tools are called, those must agree, and the closing text counts for only half."""
    says_the_same = other.answer == guess.answer if has_options else normalised_match(other.answer, [guess.answer])
    theirs, ours = ([(call.name, call.arguments) for call in getattr(one, "calls", ())] for one in (other, guess))
    return (theirs == ours) * (1 + says_the_same) / 2 if theirs or ours else float(says_the_same)
