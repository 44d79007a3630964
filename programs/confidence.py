"""The second skill: how likely is the guess to be right? Each signal is a module of its own."""

import dspy

from demur.programs.decision import Belief, Guess
from demur.programs.step import Step
from demur.question import Task
from demur.signatures.adapter import UnreadableReply
from demur.signatures.steps import EstimateConfidence, worded


class StatedConfidence(dspy.Module):
    """The model states a percentage. It sees the guess without its reasoning, unless told otherwise."""

    def __init__(self, task: Task | None = None, *, wording: int = 0, sees_reasoning: bool = False) -> None:
        super().__init__()
        self.step = Step(worded(EstimateConfidence, wording), task)
        self.sees_reasoning = sees_reasoning

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        reasoning = guess.reasoning if self.sees_reasoning else ""
        reply = self.step(question=question, choices=choices, guess=guess.answer, guess_reasoning=reasoning)
        return Belief(reply.confidence)


class TokenProbability(dspy.Module):
    """The probability with which the model wrote its answer. It costs no call."""

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        rivals = dict(guess.token_probabilities)
        if guess.answer not in rivals:
            raise UnreadableReply("The reply came without the token probabilities that this program relies on.")
        return Belief(rivals.pop(guess.answer), rivals)
