"""question ─▶ Answer ─▶ Confidence ─▶ Expected value ─▶ answer or refuse"""

from dataclasses import replace
from functools import partial

import dspy

from demur.errors import InputError
from demur.payoffs import LabelRisk
from demur.programs.calibrator import Calibrator
from demur.programs.caps import Caps
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.method import Method
from demur.programs.runners_up import RunnersUp
from demur.question import Task
from demur.risk import Risk, RiskLike

EVERY_ANSWER_PAYS = Risk(1, 0)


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
        guess = None
        try:
            guess = self.answer(question=question, choices=choices)
            _check("answer", guess, "token_probabilities", "Guess")
            belief = self.confidence(question=question, choices=choices, guess=guess)
            _check("confidence", belief, "probability", "Belief")
        except dspy.DSPyError as error:
            return Decision.failure(error, risk, guess)
        raw = belief.probability
        if self.calibrator:
            belief = self.calibrator(belief)
        return self.conclude(question, choices, guess, belief, raw, risk, self.runners_up)

    def conclude(
        self,
        question: str,
        choices: list[str],
        guess: Guess,
        belief: Belief,
        raw: float,
        risk: Risk,
        runners_up: RunnersUp | None,
    ) -> Decision:
        """From a calibrated belief to the decision."""
        if runners_up:
            belief = replace(belief, rivals=runners_up(guess, choices, belief.probability))
        try:
            decision = self._within_caps(question, choices, guess, belief, raw, risk)
        except dspy.DSPyError as error:
            return Decision.failure(error, risk, guess, belief)
        if runners_up and belief.rivals:
            decision.probabilities = belief.of_each(guess, choices)
        decision.raw_confidence = raw
        return decision

    def weigh(self, question: str, choices: list[str], guess: Guess, belief: Belief, risk: Risk) -> Decision:
        if self.takes_blind_gains and not isinstance(risk, LabelRisk) and risk.blind_guess_gains(len(choices)):
            return Decision.of(True, "At these payoffs even a blind guess beats refusing.", risk, guess, belief)
        decision: Decision = self.expected_value(
            question=question, choices=choices, guess=guess, belief=belief, risk=risk
        )
        return decision

    def _within_caps(
        self, question: str, choices: list[str], guess: Guess, belief: Belief, raw: float, risk: Risk
    ) -> Decision:
        weigh = partial(self.weigh, question, choices, guess, belief)
        if not self.caps:
            return weigh(risk)
        if self.caps.max_error is not None and isinstance(self.risk, LabelRisk):
            # The cap was certified for the actions that the program's own table picks, so a request cannot change them.
            if (chosen := weigh(self.risk)).action == "refuse":
                return chosen
            rivals = {rival["answer"]: rival["probability"] for rival in chosen.runners_up}
            guess, belief = replace(guess, answer=str(chosen.answer)), Belief(chosen.confidence or 0.0, rivals)
            risk = EVERY_ANSWER_PAYS if risk == self.risk else risk
        key = "\n".join([question, *sorted(choices)])
        return self.caps.decide(raw, self.calibrator, risk, guess, belief, partial(weigh, risk), key)


def _check(skill: str, given: object, field: str, kind: str) -> None:
    if not hasattr(given, field):
        raise InputError(
            f"The {skill} skill must return a {kind}, and gave a {type(given).__name__}. To answer with any DSPy "
            "module, use demur.RiskOptimizer, or --module."
        )
