"""The third skill: is the answer worth its risk? It is the only one that sees the payoffs."""

from dataclasses import replace

import dspy

from demur.payoffs import LabelRisk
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
        return by_expected_value(risk, belief, guess)


def by_expected_value(risk: Risk, belief: Belief, guess: Guess | None) -> Decision:
    return (
        by_table(risk, belief, guess) if guess and isinstance(risk, LabelRisk) else by_arithmetic(risk, belief, guess)
    )


def by_table(risk: LabelRisk, belief: Belief, guess: Guess) -> Decision:
    """The best of all actions, which need not be the likeliest label."""
    if not risk.may_give(guess.answer):
        return Decision.of(False, for_a_person(guess.answer), risk, guess, belief)
    probabilities = belief.of_each(guess, risk.labels)
    best, worth, refusing = risk.worths(probabilities)
    if worth <= refusing:
        reason = f"The best answer earns {worth:.3g} on average, and refusing earns {refusing:.3g}."
        return Decision.of(False, reason, risk, guess, belief)
    reason = (
        f"The answer is {probabilities[best]:.1%} likely to be right and earns {worth:.3g} on average, against "
        f"{refusing:.3g} for refusing."
    )
    if best != guess.answer:
        reason += f" {guess.answer} is likelier, but earns less."
        rivals = {label: p for label, p in {**belief.rivals, guess.answer: belief.probability}.items() if label != best}
        guess, belief = replace(guess, answer=best), replace(belief, probability=probabilities[best], rivals=rivals)
    return Decision.of(True, reason, risk, guess, belief)


def for_a_person(label: str) -> str:
    return f"It looks like {label}, which always goes to a person."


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
