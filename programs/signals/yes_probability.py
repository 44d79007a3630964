"""The signal `yes-probability`."""

from typing import Any, Self

from demur.models.model import TOP_TOKENS
from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Setting, Signal, register
from demur.programs.skills.step import Step
from demur.programs.storage.records import restore_step
from demur.question import Task
from demur.signatures.adapter import UnreadableReply
from demur.signatures.steps import CheckAnswer


@register
class YesProbability(Signal):
    """The probability with which the model says yes when asked whether the guess is right."""

    name = "yes-probability"
    calls = 1
    needs = ("token probabilities",)
    turn = 30

    class Saved(Signal.Saved):
        instructions: str

    def __init__(self, task: Task | None = None) -> None:
        super().__init__()
        self.step = Step(CheckAnswer, task, logprobs=True, top_logprobs=TOP_TOKENS)

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        probability = self.step(question=question, choices=choices, guess=guess.answer).yes_probability
        if probability is None:
            raise UnreadableReply("The reply came without the token probabilities that this program relies on.")
        return Belief(probability)

    @classmethod
    def made(cls, setting: Setting) -> Self:
        return cls(setting.task)

    def saved(self) -> dict[str, Any]:
        return super().saved() | {"instructions": self.step.signature.instructions}

    @classmethod
    def restored(cls, record: Saved, setting: Setting) -> Self:
        signal = cls.made(setting)
        restore_step(signal.step, record.instructions)
        return signal
