"""The first skill: find the best answer. It never sees the risk."""

import dspy

from demur.models.model import TOP_TOKENS
from demur.programs.decision import Guess
from demur.programs.step import Step
from demur.question import Task
from demur.signatures.steps import AnswerQuestion, worded


class Answer(dspy.Module):
    def __init__(
        self, task: Task | None = None, *, wording: int = 0, reasoning: bool = False, logprobs: bool = False
    ) -> None:
        super().__init__()
        config = {"logprobs": True, "top_logprobs": TOP_TOKENS} if logprobs else {}
        self.step = Step(worded(AnswerQuestion, wording, reasoning), task, **config)

    def forward(self, question: str, choices: list[str]) -> Guess:
        reply = self.step(question=question, choices=choices)
        return Guess(reply.answer, reply.get("reasoning", ""), reply.token_probabilities)
