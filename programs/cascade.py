"""question ─▶ a cheap stage ─▶ a dearer one ─▶ … ─▶ a person, stopping wherever that pays most."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Protocol

import dspy
import numpy as np

from demur.models.model import Model, ModelCard
from demur.programs.chain import Chain
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.handover import MEMORY, Handover
from demur.programs.skills.adviser import Adviser
from demur.question import fold
from demur.risk import Risk


class Models(Protocol):
    def __getitem__(self, name: str, /) -> Model: ...


class Cascade(Chain):
    """A chain for each stage gives a guess and a raw confidence. The first stage's skills are this chain's own.

    `cards` describes the stages that are models, and `models` calls them.
    """

    def __init__(
        self, first: Chain, later: Mapping[str, Chain], handover: Handover, cards: Mapping[str, ModelCard]
    ) -> None:
        super().__init__(
            first.answer, first.confidence, first.expected_value, caps=first.caps, task=first.task, risk=first.risk
        )
        self.runners_up = first.runners_up
        self.later, self.handover, self.cards = dict(later), handover, dict(cards)
        self.models: Models = {}

    def decide(self, question: str, choices: list[str], risk: Risk) -> Decision:
        stages = dict(zip(self.handover.names, (self, *self.later.values()), strict=True))
        guesses, raw, errors = dict[str, Guess | None](), list[float | None](), dict[str, dspy.DSPyError]()
        chances = np.empty(0)
        for name, stage in stages.items():
            if not self.handover.asks_next(chances, risk):
                break
            try:
                guesses[name], confidence = self._ask(name, stage, question, choices, guesses.get(MEMORY))
            except dspy.DSPyError as error:
                guesses[name], confidence, errors[name] = None, None, error
            raw.append(confidence)
            chances = self.handover.read(
                raw, [guess and comparable(guess.answer, choices) for guess in guesses.values()]
            )

        made = {name: (guess, p) for (name, guess), p in zip(guesses.items(), chances.tolist(), strict=True) if guess}
        last = next(reversed(guesses), None)
        if made:
            decision = self._settle(question, choices, made, stages, risk)
        else:
            decision = Decision.of(False, "At these payoffs no answer is worth the cost of a call.", risk)
        if decision.action == "refuse":
            decision.model = _first_to_give(last, made) if last in made else last
            if last in errors:  # it might have been answered, so this is no prudent refusal
                failure = Decision.failure(errors[last], risk)
                decision.reason, decision.error = failure.reason, failure.error
        decision.failures = {name: error.message for name, error in errors.items()}
        return decision

    def _ask(self, name: str, stage: Chain, question: str, choices: list[str], recalled: Any) -> tuple[Guess, float]:
        with self.models[name].in_use() if name in self.cards else nullcontext():
            if not isinstance(stage.answer, Adviser):
                guess = stage.answer(question=question, choices=choices)
            elif recalled:
                guess = stage.answer(question=question, guess=recalled)
            else:
                raise dspy.DSPyError("The memory failed, so there is no shortlist to advise on.")
            return guess, stage.confidence(question=question, choices=choices, guess=guess).probability

    def _settle(
        self,
        question: str,
        choices: list[str],
        made: Mapping[str, tuple[Guess, float]],
        stages: Mapping[str, Chain],
        risk: Risk,
    ) -> Decision:
        whose = max(made, key=lambda name: made[name][1])
        guess, probability = made[whose]
        given = comparable(guess.answer, choices)
        agreeing = [name for name, (other, _) in made.items() if comparable(other.answer, choices) == given]
        rivals = {other.answer: min(p, 1 - probability) for name, (other, p) in made.items() if name not in agreeing}
        nearest = next(iter(made.values()))[0].nearest
        # One model's runners-up were fitted without the others' guesses. A memory's take its adviser's into account.
        runners_up = stages[whose].runners_up if len(made) == 1 or guess.nearest else None
        guess = replace(guess, source=_first_to_give(agreeing[-1], made), nearest=nearest)
        return self.conclude(question, choices, guess, Belief(probability, rivals), probability, risk, runners_up)


def _first_to_give(name: str, made: Mapping[str, tuple[Guess, float]]) -> str:
    """An adviser that makes no call hands back the memory's very guess, and gets no credit for it."""
    return next(other for other, (guess, _) in made.items() if guess is made[name][0])


def comparable(answer: str, choices: object) -> str:
    """Equal for guesses that agree."""
    return str(answer) if choices else fold(answer).strip(" .")
