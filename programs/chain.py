"""question ─▶ Answer ─▶ Confidence ─▶ Expected value ─▶ answer or refuse"""

from dataclasses import replace
from functools import partial

import dspy

from demur.programs.calibrator import Calibrator
from demur.programs.caps import Caps
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.method import Method
from demur.programs.runners_up import RunnersUp
from demur.question import Task
from demur.risk import Risk, RiskLike


class Chain(Method):
    """The three skills in a row. Any of them can be the user's own module. Caps overrule the last."""

    caps: Caps | None = None
    runners_up: RunnersUp | None = None

    def __init__(
        self,
        answer: dspy.Module,
        confidence: dspy.Module,
        expected_value: dspy.Module,
        *,
        calibrator: Calibrator | None = None,
        caps: Caps | None = None,
        takes_blind_gains: bool = False,
        task: Task | None = None,
        risk: RiskLike | None = None,
    ) -> None:
        super().__init__(task, risk)
        self.answer = answer
        self.confidence = confidence
        self.expected_value = expected_value
        self.calibrator = calibrator
        self.caps = caps
        self.takes_blind_gains = takes_blind_gains

    def decide(self, question: str, choices: list[str], risk: Risk) -> Decision:
        guess = belief = None
        try:
            guess = self.answer(question=question, choices=choices)
            belief = self.confidence(question=question, choices=choices, guess=guess)
            raw = belief.probability
            if self.calibrator:
                belief = self.calibrator(belief)
            if self.runners_up:
                belief = replace(belief, rivals=self.runners_up(guess, choices, belief.probability))
            weigh = partial(self.weigh, question, choices, guess, belief, risk)
            if self.caps:
                key = "\n".join([question, *sorted(choices)])
                return self.caps.decide(raw, self.calibrator, risk, guess, belief, weigh, key)
            return weigh()
        except dspy.DSPyError as error:
            return Decision.failure(error, risk, guess, belief)

    def weigh(self, question: str, choices: list[str], guess: Guess, belief: Belief, risk: Risk) -> Decision:
        if self.takes_blind_gains and risk.blind_guess_gains(len(choices)):
            return Decision.of(True, "At these payoffs even a blind guess beats refusing.", risk, guess, belief)
        decision: Decision = self.expected_value(
            question=question, choices=choices, guess=guess, belief=belief, risk=risk
        )
        return decision
