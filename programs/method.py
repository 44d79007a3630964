"""What every way of deciding has in common."""

import asyncio
from contextlib import suppress
from typing import Any

import dspy

from demur import conflicts
from demur.awaiting import in_a_thread
from demur.errors import InputError
from demur.programs.calls import CALLERS_LOOP
from demur.programs.decision import Decision, Guess
from demur.programs.inputs import Asked, text_of
from demur.programs.pricing import NoStakes, price
from demur.programs.skills.expected_value import for_a_person
from demur.question import Task
from demur.risk import Risk
from demur.stakes import AnyRisk, FieldRisk, parse_risk


class Awaitable(dspy.Module):
    """`await module.acall(...)` runs the same code as a plain call, off the event loop."""

    threads = 64  # awaited calls at once; any further ones wait their turn

    async def aforward(self, *args: Any, **inputs: Any) -> Decision:
        loop = asyncio.get_running_loop()

        def decide() -> Decision:
            CALLERS_LOOP.set(loop)
            decision: Decision = self(*args, **inputs)
            return decision

        return await in_a_thread(decide, self, self.threads)


class Method(Awaitable):
    """A module from `question`, `choices` and `risk` to a `Decision`. A failed call is a refusal with `error` set."""

    def __init__(self, task: Task | None = None, risk: AnyRisk | None = None) -> None:
        super().__init__()
        self.task = task or Task()
        self.risk = None if risk is None else parse_risk(risk)

    def forward(
        self,
        question: Asked,
        choices: list[str] | None = None,
        risk: AnyRisk | None = None,
        guess: Guess | None = None,
    ) -> Decision:
        """A `guess` is for a chain whose first stage has made it already."""
        options, stakes = self.checked(question, choices, risk)
        question = question.strip() if isinstance(question, str) else question
        try:
            decision = self.decide(question, options, stakes, *[guess] if guess else [])
        except dspy.DSPyError as error:
            decision = Decision.failure(error, stakes)
        if stakes.function and "risk" not in decision:  # it was made without them, and is scored and logged by them
            decision = self.with_stakes(decision, stakes, question)
        if not stakes.may_give(decision.get("answer")):  # whatever the method made of the payoffs
            decision.reason, decision.action, decision.answer = for_a_person(str(decision.answer)), "refuse", None
        return decision

    def checked(self, question: Asked, choices: list[str] | None, risk: AnyRisk | None) -> tuple[list[str], Risk]:
        return self.task.options_for(text_of(question), choices), self.stakes(risk)

    def stakes(self, risk: AnyRisk | None) -> Risk:
        """A request's payoffs, under any table by label that this method has."""
        stakes = parse_risk(self.risk if risk is None else risk)
        if isinstance(stakes, FieldRisk):
            raise InputError(conflicts.ONE_FIELD)
        return self.risk.given(stakes) if isinstance(self.risk, Risk) and not stakes.function else stakes

    def priced(self, risk: Risk, question: Asked, guess: Guess | None) -> Risk:
        """The payoffs for giving this guess. Raises `NoStakes` if the user's function cannot tell."""
        return self.stakes(price(risk.function, self.task, question, guess)) if risk.function else risk

    def foreseen(self, risk: Risk, question: Asked) -> Risk:
        """For a method that is told the payoffs before it guesses: the usual ones, if they depend on the guess."""
        with suppress(NoStakes):
            return self.priced(risk, question, None)
        return risk.plain

    def with_stakes(self, decision: Decision, risk: Risk, question: Asked) -> Decision:
        """With the payoffs that the function gives for its guess; or a failure, if that gives none."""
        made = decision.best_guess
        guess = None if made is None else Guess(made, prediction=decision.get("prediction"))
        try:
            decision.risk = str(self.priced(risk, question, guess))
        except NoStakes as error:
            return decision if decision.error else Decision.failure(error, risk, guess)
        return decision

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        raise NotImplementedError
