"""The first skill: find the best answer. It never sees the risk."""

import dspy

from demur.models.model import TOP_TOKENS
from demur.programs.decision import Guess
from demur.programs.skills.step import Step
from demur.question import Task
from demur.signatures.sheet import QuizSheet
from demur.signatures.steps import AnswerQuestion, AnswerWithConfidence, worded


class Answer(dspy.Module):
    """With `sheet`, a local model is asked in fewer tokens. With `states_confidence`, it also says how sure it is."""

    def __init__(
        self,
        task: Task | None = None,
        *,
        wording: int = 0,
        reasoning: bool = False,
        logprobs: bool = False,
        sheet: bool = False,
        states_confidence: bool = False,
    ) -> None:
        super().__init__()
        config = {"logprobs": True, "top_logprobs": TOP_TOKENS} if logprobs else {}
        signature = AnswerWithConfidence if states_confidence else AnswerQuestion
        self.step = Step(worded(signature, wording, reasoning), task, **config)
        if sheet:
            self.step.adapter = QuizSheet

    @property
    def sheet(self) -> bool:
        return self.step.adapter is QuizSheet

    @property
    def states_confidence(self) -> bool:
        return "confidence" in self.step.signature.fields

    def forward(self, question: str, choices: list[str]) -> Guess:
        reply = self.step(question=question, choices=choices)
        stated = reply.get("confidence")
        return Guess(reply.answer, reply.get("reasoning", ""), reply.token_probabilities, stated_confidence=stated)
