"""The signal `stated`."""

from typing import Any, Self

from demur.programs.decision import Belief, Guess
from demur.programs.signals.registry import Setting, Signal, register
from demur.programs.skills.step import Step
from demur.programs.storage.records import Demo, Probability, describe_step, restore_step
from demur.question import Task
from demur.signatures.steps import EstimateConfidence, worded


class _RatedGuess(Demo):
    guess: str
    confidence: Probability


@register
class StatedConfidence(Signal):
    """The model states a percentage. It sees the guess without its reasoning, unless told otherwise."""

    name = "stated"
    calls = 1
    turn = 50
    stands_alone = True
    takes_demos = True

    class Saved(Signal.Saved):
        instructions: str
        sees_reasoning: bool
        demos: list[_RatedGuess]

    def __init__(self, task: Task | None = None, *, wording: int = 0, sees_reasoning: bool = False) -> None:
        super().__init__()
        self.step = Step(worded(EstimateConfidence, wording), task)
        self.sees_reasoning = sees_reasoning

    def forward(self, question: str, choices: list[str], guess: Guess) -> Belief:
        reasoning = guess.reasoning if self.sees_reasoning else ""
        reply = self.step(question=question, choices=choices, guess=guess.answer, guess_reasoning=reasoning)
        return Belief(reply.confidence)

    @classmethod
    def made(cls, setting: Setting) -> Self:
        stated = cls(setting.task, wording=setting.wording)
        stated.step.demos = list(setting.demos)
        return stated

    def saved(self) -> dict[str, Any]:
        return super().saved() | {"sees_reasoning": self.sees_reasoning} | describe_step(self.step, _RatedGuess)

    @classmethod
    def restored(cls, record: Saved, setting: Setting) -> Self:
        stated = cls(setting.task, sees_reasoning=record.sees_reasoning)
        restore_step(stated.step, record.instructions, record.demos)
        return stated
