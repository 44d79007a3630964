"""Answer, refuse or ask the next stage, from the stages' scores alone.

A program in use, a policy and the figures in their reports all come through `Decider.run`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from demur.programs.calibrator import Calibrator, Uncalibrated
from demur.programs.caps import Caps
from demur.programs.decision import Belief, Decision, Guess
from demur.programs.handover import Handover
from demur.programs.scores import NONE, Beliefs, ByRow, Scores
from demur.risk import Risk, Stakes

EVERY_ANSWER_PAYS = Risk(1, 0)
NOT_WORTH_A_CALL = "At these payoffs no answer is worth the cost of a call."


@dataclass(frozen=True)
class Outcome(ByRow):
    """Where each row stopped."""

    beliefs: Beliefs
    asked: np.ndarray  # how many stages
    last_failed: np.ndarray  # whether the last of them failed, so that a refusal is no prudent one


@dataclass(frozen=True)
class Decider:
    """`calibrator` reads the one stage. With a `handover`, each stage has its own, and this one follows their pool."""

    calibrator: Calibrator | None = None
    handover: Handover | None = None
    caps: Caps | None = None

    def run(
        self,
        score: Callable[[int], Scores],
        risk: Risk,
        rows: int = 1,
        known: int = 0,
        weigh: Callable[[Beliefs], Stakes] | None = None,
    ) -> Outcome:
        """`score(stage)` is called only if asking that stage pays for some row. The first `known` are there already.

        `weigh` takes the place of the risk's own, where the payoffs depend on what a stage guessed.
        """
        calibrator, handover = self.calibrator or Uncalibrated(), self.handover
        if not handover:
            scores = score(0)
            return Outcome(calibrator.read(scores), np.ones(rows, int), ~scores.ran)
        outcome = Outcome(Beliefs.none(rows), np.zeros(rows, int), np.zeros(rows, bool))
        weigh = handover.fixed.weigh if handover.fixed else weigh or risk.weigh
        going, own = np.ones(rows, bool), list[Beliefs]()
        for number, stage in enumerate(handover.stages):
            # A free first guess is always worth having, and caps need one.
            if number >= known and (number or (stage.cost and not handover.fixed)):
                stakes = weigh(outcome.beliefs) if number else risk.mildest
                going &= outcome.last_failed | handover.is_worth_asking(number, outcome.beliefs, stakes)
            if not going.any():
                break
            own.append(stage.calibrator.read(score(number)))
            outcome = Outcome(handover.pool(own), np.full(rows, number + 1), own[-1].guess == NONE).where(
                going, outcome
            )
        beliefs = outcome.beliefs
        return replace(outcome, beliefs=replace(beliefs, probability=calibrator.apply(beliefs.raw)))

    def answers(self, beliefs: Beliefs, risk: Risk) -> np.ndarray:
        """Which rows get an answer by arithmetic, within the caps. Ties at a cap on refusals are all answered."""
        pays = risk.weigh(beliefs).pays
        allowed = self.caps.answers(beliefs.raw, pays, risk) if self.caps else pays
        answered: np.ndarray = allowed & (beliefs.guess != NONE)
        return answered

    def conclude(
        self,
        guess: Guess | None,
        belief: Belief,
        raw: float,
        weigh: Callable[[Risk], Decision],
        risk: Risk,
        own_risk: Risk,
        key: str | None,
    ) -> Decision:
        """One row's decision. `weigh` is the expected-value step, which the caps overrule."""
        if not self.caps:
            return weigh(risk)
        if self.caps.max_error is not None and own_risk.is_by_row:
            # The cap was certified on the rows that pay at their own stakes, with one threshold for them all.
            chosen = weigh(risk)
            if chosen.action == "refuse":
                return chosen
            risk = EVERY_ANSWER_PAYS
        elif guess and self.caps.max_error is not None and own_risk.is_by_label:
            # The cap was certified for the actions that the program's own table picks, so a request cannot change them.
            chosen = weigh(own_risk)
            if chosen.action == "refuse":
                return chosen
            rivals = {rival["answer"]: rival["probability"] for rival in chosen.runners_up}
            guess, belief = replace(guess, answer=str(chosen.answer)), Belief(chosen.confidence or 0.0, rivals)
            risk = EVERY_ANSWER_PAYS if risk == own_risk else risk
        return self.caps.decide(raw, self.calibrator, risk, guess, belief, lambda: weigh(risk), key)
