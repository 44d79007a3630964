"""The first skill of a later stage: a model answers from an earlier stage's likeliest labels and nearest rows."""

import copy
from dataclasses import dataclass, replace

import dspy

from demur.programs.decision import Guess
from demur.programs.skills.answer import Answer
from demur.question import Task

SHORTLIST = 8


@dataclass(frozen=True)
class _Shortlisted(Task):
    others: tuple[str, ...] = ()

    @property
    def unlisted(self) -> tuple[str, ...]:
        return self.others


class ShortlistAnswer(dspy.Module):
    """The prompt stays short however many labels there are. A reply that names a label off the list still counts."""

    builds_on_a_guess = True

    def __init__(self, answer: Answer) -> None:
        super().__init__()
        self.answer = answer

    def forward(self, question: str, guess: Guess) -> Guess:
        answer = copy.copy(self.answer)
        answer.step = step = copy.copy(answer.step)
        likeliest, labels = set(list(guess.token_probabilities)[:SHORTLIST]), step.task.labels
        listed = {name: text for name, text in labels.items() if name in likeliest}
        step.task = replace(_Shortlisted(**vars(step.task)), labels=listed, others=self._others(listed))
        shown = [row for row in guess.nearest if row["label"] in likeliest]
        step.demos = [dspy.Example(question=row["text"], answer=row["label"]) for row in reversed(shown)]
        opinion: Guess = answer(question=question, choices=list(listed))
        return opinion

    def _others(self, listed: dict[str, str]) -> tuple[str, ...]:
        return tuple(name for name in self.answer.step.task.labels if name not in listed)
