"""The signal `option-order`."""

import copy
from contextlib import suppress
from dataclasses import replace

import dspy

from demur.errors import InputError
from demur.programs.decision import Belief, Guess
from demur.programs.signals.agreement import Agreement
from demur.programs.signals.registry import register
from demur.programs.skills.answer import Answer
from demur.signatures.adapter import UnreadableReply


@register
class OrderAgreement(Agreement):
    """How well the guess holds up when the options are rotated: by its token probability where there is one."""

    name = "option-order"
    calls = 1
    needs = ("options", "a prompt that lists the options")
    turn = 40

    def __init__(self, answer: dspy.Module, count: int = 1) -> None:
        super().__init__(answer, count)

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        if not choices:
            raise InputError("Agreement across option orders needs questions with options.")
        turns = min(self.count, len(choices) - 1)
        support = 0.0
        for shift in (turn * len(choices) // (turns + 1) for turn in range(1, turns + 1)):
            rotated = choices[shift:] + choices[:shift]
            with suppress(UnreadableReply):
                other = self._listing(rotated)(question=question, choices=rotated)
                shares = other.token_probabilities if guess.token_probabilities else {other.answer: 1.0}
                support += shares.get(guess.answer, 0.0)
        return Belief(support / turns)

    def _listing(self, options: list[str]) -> dspy.Module:
        """Fixed labels stand in the instructions and not in the question, so they are rotated there."""
        if not isinstance(self.answer, Answer) or not (labels := self.answer.step.task.labels):
            return self.answer
        answer = copy.copy(self.answer)
        answer.step = step = copy.copy(answer.step)
        step.task = replace(step.task, labels={name: labels[name] for name in options})
        step.demos = [dspy.Example(**{**demo, "choices": options}) for demo in step.demos]
        return answer
