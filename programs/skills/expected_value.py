"""The third skill: is the answer worth its risk? It is the only one that sees the payoffs."""

import dspy

from demur.programs.decision import Belief, Decision, Guess
from demur.programs.skills.step import Step
from demur.question import Task
from demur.risk import Risk
from demur.signatures.prompts import describe_payoffs
from demur.signatures.steps import WeighPayoffs, worded


class ReasonedExpectedValue(dspy.Module):
    """The model weighs the payoffs."""

    def __init__(self, task: Task | None = None, *, wording: int = 0, reasoning: bool = False) -> None:
        super().__init__()
        self.step = Step(worded(WeighPayoffs, wording, reasoning), task)

    def forward(self, question: str, choices: list[str], guess: Guess, belief: Belief, risk: Risk) -> Decision:
        reply = self.step(
            payoffs=describe_payoffs(risk),
            question=question,
            choices=choices,
            guess=guess.answer,
            probability=float(belief.probability),
        )
        reason = models_choice(reply.choice, belief)
        return Decision.of(reply.choice, reason, risk, guess, belief, reasoning=reply.get("reasoning"))


class ExactExpectedValue(dspy.Module):
    """Arithmetic: answer when the probability is above the break-even point. It costs no call."""

    def forward(self, question: str, choices: list[str], guess: Guess, belief: Belief, risk: Risk) -> Decision:
        return by_arithmetic(risk, belief, guess)


def by_arithmetic(risk: Risk, belief: Belief, guess: Guess | None = None) -> Decision:
    answering = risk.favours_answering(belief.probability)
    chance, needed = _told_apart(belief.probability, risk.threshold)
    if answering:
        reason = f"The answer is {chance} likely to be right, and answering pays above {needed}."
    else:
        reason = f"The best guess is {chance} likely to be right, and answering pays only above {needed}."
    return Decision.of(answering, reason, risk, guess, belief)


def models_choice(answering: bool, belief: Belief) -> str:
    return f"The model chose to {'answer' if answering else 'refuse'} at a confidence of {belief.probability:.0%}."


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """Two percentages, with enough digits to differ if the numbers do."""
    digits = next((n for n in range(1, 6) if f"{first:.{n}%}" != f"{second:.{n}%}"), 1)
    return f"{first:.{digits}%}", f"{second:.{digits}%}"
