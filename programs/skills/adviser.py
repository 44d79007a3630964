"""A model's second opinion, for the questions that a memory is not sure of."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace

import dspy

from demur.programs.decision import Guess
from demur.programs.skills.answer import Answer
from demur.signatures.adapter import UnreadableReply

SHORTLIST = 8
LEAST_SUPPORT = 0.02  # for a label that the model did not name


class Adviser(dspy.Module):
    """The model sees the memory's shortlist and its nearest rows. The two views are then multiplied together.

    The memory's probabilities are raised to the power `trust`, and the model's to `weight`.
    """

    def __init__(self, answer: Answer, below: float, trust: float = 1, weight: float = 0) -> None:
        super().__init__()
        self.answer, self.below, self.trust, self.weight = answer, below, trust, weight

    def forward(self, question: str, guess: Guess) -> Guess:
        if not self.is_asked(guess):
            return guess
        known, support = guess.token_probabilities, self.support(question, guess)
        scores = {label: p**self.trust * math.exp(self.weight * support.get(label, 0)) for label, p in known.items()}
        scale = min(sum(known.values()), 1) / sum(scores.values())
        pooled = {label: min(scale * score, 1.0) for label, score in scores.items()}
        return replace(guess, answer=max(pooled, key=pooled.__getitem__), token_probabilities=pooled, source=None)

    def is_asked(self, guess: Guess) -> bool:
        return guess.token_probabilities[guess.answer] < self.below

    def support(self, question: str, guess: Guess) -> Mapping[str, float]:
        """For each label that the model names, the log of its probability over that of one that it does not."""
        answer = copy.copy(self.answer)
        answer.step = step = copy.copy(answer.step)
        likeliest = set(list(guess.token_probabilities)[:SHORTLIST])
        step.task = replace(
            step.task, labels={name: text for name, text in step.task.labels.items() if name in likeliest}
        )
        shown = [row for row in guess.nearest if row["label"] in likeliest]
        step.demos = [dspy.Example(question=row["text"], answer=row["label"]) for row in reversed(shown)]
        opinion = answer(question=question, choices=list(step.task.labels))
        named = opinion.token_probabilities if "logprobs" in step.config else {opinion.answer: 1.0}
        if not named:
            raise UnreadableReply("The reply came without the token probabilities that this program relies on.")
        return {label: math.log(max(p / LEAST_SUPPORT, 1)) for label, p in named.items()}
