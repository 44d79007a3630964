"""The first skill: find the best answer. It never sees the risk."""

import math
from collections.abc import Sequence
from dataclasses import replace

import dspy

from demur.models.model import TOP_TOKENS
from demur.programs.decision import Guess
from demur.programs.skills.step import Step
from demur.question import Task
from demur.signatures.sheet import QuizSheet
from demur.signatures.steps import AnswerQuestion, AnswerWithConfidence, worded


class Answer(dspy.Module):
    """With `sheet`, a local model is asked in fewer tokens. With `states_confidence`, it also says how sure it is."""

    bias: tuple[float, ...] = ()  # the log-odds by which the model favours each letter or label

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
        guess = Guess(reply.answer, reply.get("reasoning", ""), reply.token_probabilities, stated_confidence=stated)
        return without_bias(guess, choices, self.bias)


def without_bias(guess: Guess, choices: Sequence[str], bias: Sequence[float]) -> Guess:
    """The options share out the same probability anew, and the likeliest is the guess."""
    if not bias or not any(guess.token_probabilities.values()):
        return guess
    favour = dict(zip(choices, bias, strict=False))
    weights = {option: p * math.exp(-favour.get(option, 0)) for option, p in guess.token_probabilities.items()}
    scale = min(sum(guess.token_probabilities.values()), 1) / sum(weights.values())
    probabilities = {option: min(scale * weight, 1.0) for option, weight in weights.items()}
    return replace(guess, answer=max(weights, key=weights.__getitem__), token_probabilities=probabilities)
