"""What every way of deciding has in common."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dspy

from demur.programs.decision import Decision, Guess
from demur.programs.inputs import Asked, text_of
from demur.programs.skills.expected_value import for_a_person
from demur.question import Task
from demur.risk import Risk, RiskLike

# Calls mostly wait on the network, and asyncio's own pool has only a few threads on a small machine.
_WAITING_ROOM = ThreadPoolExecutor(64, thread_name_prefix="demur")
CALLERS_LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("callers_loop", default=None)


class Awaitable(dspy.Module):
    """`await module.acall(...)` runs the same code as a plain call, off the event loop."""

    async def aforward(self, *args: Any, **inputs: Any) -> Decision:
        context, loop = contextvars.copy_context(), asyncio.get_running_loop()
        context.run(CALLERS_LOOP.set, loop)
        decision: Decision = await loop.run_in_executor(_WAITING_ROOM, partial(context.run, self, *args, **inputs))
        return decision


class Method(Awaitable):
    """A module from `question`, `choices` and `risk` to a `Decision`. A failed call is a refusal with `error` set."""

    def __init__(self, task: Task | None = None, risk: RiskLike | None = None) -> None:
        super().__init__()
        self.task = task or Task()
        self.risk = None if risk is None else Risk.parse(risk)

    def forward(
        self,
        question: Asked,
        choices: list[str] | None = None,
        risk: RiskLike | None = None,
        guess: Guess | None = None,
    ) -> Decision:
        """A `guess` is for a chain whose first stage has made it already."""
        options, stakes = self.checked(question, choices, risk)
        try:
            decision = self.decide(
                question.strip() if isinstance(question, str) else question, options, stakes, *[guess] if guess else []
            )
        except dspy.DSPyError as error:
            return Decision.failure(error, stakes)
        if not stakes.may_give(decision.get("answer")):  # whatever the method made of the payoffs
            decision.reason, decision.action, decision.answer = for_a_person(str(decision.answer)), "refuse", None
        return decision

    def checked(self, question: Asked, choices: list[str] | None, risk: RiskLike | None) -> tuple[list[str], Risk]:
        return self.task.options_for(text_of(question), choices), self.stakes(risk)

    def stakes(self, risk: RiskLike | None) -> Risk:
        """A request's payoffs, under any table by label that this method has."""
        stakes = Risk.parse(self.risk if risk is None else risk)
        return self.risk.given(stakes) if isinstance(self.risk, Risk) else stakes

    def decide(self, question: Asked, choices: list[str], risk: Risk) -> Decision:
        raise NotImplementedError
