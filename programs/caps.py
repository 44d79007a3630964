"""Apply the caps on errors and refusals. They are thresholds on the raw confidence, certified in `demur.optimize`."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from demur.programs.calibrator import Calibrator
from demur.programs.decision import Belief, Decision, Guess
from demur.question import fold
from demur.risk import Risk


@dataclass(frozen=True)
class Certified:
    """Answering from this raw confidence up keeps the error cap. The other fields say what that is worth."""

    threshold: float
    coverage: float
    accuracy: float

    def gain(self, risk: Risk) -> float:
        return self.coverage * (risk.expected_payoff(self.accuracy) - risk.refuse)


@dataclass(frozen=True)
class Caps:
    max_error: float | None = None
    certified: tuple[Certified, ...] = ()
    max_refusals: float | None = None
    answer_from: float | None = None  # the highest threshold that keeps the refusal cap; None if none does
    certified_on: tuple[str, ...] = ()  # digests of a program's fourth split, which a refit may use again
    tied_refused: float = 0.0  # the share of the questions at exactly `answer_from` that the cap has room to refuse

    @property
    def keeping_both(self) -> list[Certified]:
        return [one for one in self.certified if self.answer_from is not None and one.threshold <= self.answer_from]

    def cut(self, risk: Risk) -> float:
        """The certified threshold that earns most. Where the caps conflict, the error cap holds."""
        if not self.certified:
            return math.inf
        best = max(self.keeping_both or self.certified, key=lambda one: (one.gain(risk), -one.threshold))
        if self.max_refusals is None:
            return best.threshold if risk.favours_answering(best.accuracy) else math.inf
        return best.threshold if self.keeping_both else min(one.threshold for one in self.certified)

    def answers(self, raw: Any, pays: Any, risk: Risk) -> Any:
        """For one raw confidence or an array of them, given whether answering `pays` without the caps."""
        return pays | (raw >= (self.answer_from or 0.0)) if self.max_error is None else raw >= self.cut(risk)

    def decide(
        self,
        raw: float,
        calibrator: Calibrator | None,
        risk: Risk,
        guess: Guess | None,
        belief: Belief,
        uncapped: Callable[[], Decision],
        key: str | None = None,
    ) -> Decision:
        """`key` names the question. It settles a tie at the refusal cap, and always in the same way."""
        if self.max_error is None:
            cut = self.answer_from or 0.0
            decision = uncapped()
            is_spared = raw == cut and self._refuses_tie(key)
            if decision.action == "refuse" and self.answers(raw, False, risk) and not is_spared:
                reason = f"Answered to keep refusals under {as_percent(self.max_refusals)}, though it may not pay."
                decision = Decision.of(True, reason, risk, guess, belief)
            decision.threshold = min(risk.threshold, calibrator.probability(cut) if calibrator else cut)
            return decision

        cut, cap = self.cut(risk), f"errors under {as_percent(self.max_error)}"
        if cut <= 1:
            where = "within" if raw >= cut else "below"
            reason = f"The confidence is {where} the range that is certified to keep {cap} and earns most."
        elif self.certified:
            reason = f"No threshold that is certified to keep {cap} pays at these payoffs."
        else:
            reason = f"The labels could not certify any threshold to keep {cap}, so everything is refused."
        decision = Decision.of(self.answers(raw, False, risk), reason, risk, guess, belief)
        decision.threshold = 1.0 if cut > 1 else calibrator.probability(cut) if calibrator else cut
        return decision

    def _refuses_tie(self, key: str | None) -> bool:
        if key is None:
            return False
        draw = hashlib.sha256(ascii(fold(key)).encode()).digest()[:6]
        return int.from_bytes(draw) / 256**6 < self.tied_refused


def as_percent(share: float | None) -> str:
    return f"{100 * (share or 0):.6g}%"
