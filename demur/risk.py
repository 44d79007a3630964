"""The three payoffs, and the arithmetic that follows from them."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

from demur.errors import InputError

Outcome = Literal["correct", "wrong", "refused", "failed"]
OUTCOMES: tuple[Outcome, ...] = ("correct", "wrong", "refused", "failed")

MAX_WARNINGS = 3
EXAMPLE = "For example, 1,-8 earns 1 for a right answer and loses 8 for a wrong one; 1,-8,-0.5 also pays for refusals."


@dataclass(frozen=True)
class Risk:
    """What a correct answer, a wrong answer and a refusal each earn."""

    correct: float
    wrong: float
    refuse: float = 0.0

    def __post_init__(self) -> None:
        for name in ("correct", "wrong", "refuse"):
            given = getattr(self, name)
            try:
                payoff = float(given)
            except (TypeError, ValueError):
                payoff = math.nan
            if not math.isfinite(payoff):
                raise InputError(f"The '{name}' payoff must be a finite number, not {given!r}. {EXAMPLE}")
            object.__setattr__(self, name, payoff + 0.0)  # adding 0.0 turns -0.0 into 0.0
        if self.wrong >= self.correct:
            raise InputError(
                f"A wrong answer ({self.wrong:g}) must earn less than a correct one ({self.correct:g}). {EXAMPLE}"
            )

    @classmethod
    def parse(cls, risk: "RiskLike | None") -> "Risk":
        """Read `correct,wrong[,refuse]` from text, a sequence or a mapping. A `Risk` passes through."""
        if isinstance(risk, Risk):
            return risk
        if isinstance(risk, Mapping) and {"correct", "wrong"} <= set(risk) <= {"correct", "wrong", "refuse"}:
            return _queried(cls(**risk))
        payoffs: Any = risk.strip(" ()[]").replace("−", "-").split(",") if isinstance(risk, str) else risk
        if not isinstance(payoffs, Sequence) or len(payoffs) not in (2, 3):
            given = "none was given" if risk is None else f"got {risk!r}"
            raise InputError(f"A risk is two or three payoffs, correct,wrong[,refuse]; {given}. {EXAMPLE}")
        return _queried(cls(*payoffs))  # __post_init__ converts text

    @cached_property
    def threshold(self) -> float:
        """The probability of being right above which answering beats refusing."""
        # Decimal arithmetic, so that 0.3,-0.1 breaks even at exactly 1/4, as 3,-1 does.
        correct, wrong, refuse = (Fraction(repr(payoff)) for payoff in (self.correct, self.wrong, self.refuse))
        return float((refuse - wrong) / (correct - wrong))

    def favours_answering(self, probability: float) -> bool:
        # At a threshold of 0 even a wrong answer earns what a refusal does.
        return probability > self.threshold or self.threshold <= 0

    def blind_guess_gains(self, options: int) -> bool:
        """Whether picking at random beats refusing. A free-text question has no options to pick from."""
        return self.favours_answering(1 / options if options else 0.0)

    def expected_payoff(self, probability: float) -> float:
        """What answering earns on average, with this probability of being right."""
        return probability * self.correct + (1 - probability) * self.wrong

    def payoff(self, outcome: Outcome) -> float:
        """A failure earns the lower of `wrong` and `refuse`, so that a broken program never looks prudent."""
        if outcome == "failed":
            return min(self.wrong, self.refuse)
        return {"correct": self.correct, "wrong": self.wrong, "refused": self.refuse}[outcome]

    def earned(self, outcome: Outcome, truth: str | None, guess: str | None) -> float:
        """What one question earns. Only payoffs by label look at the labels."""
        return self.payoff(outcome)

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the most that a question can earn."""
        return self.payoff("failed"), max(self.correct, self.refuse)

    @property
    def plain(self) -> "Risk":
        """The three payoffs alone."""
        return Risk(self.correct, self.wrong, self.refuse)

    def given(self, request: "Risk") -> "Risk":
        """The payoffs for a request that brings its own."""
        return request

    @property
    def has_score(self) -> bool:
        """S divides by `correct`, so it exists only where that is positive."""
        return self.correct > 0

    @property
    def unit(self) -> float:
        """Divides a payoff to give S, or leaves it a payoff where there is no S."""
        return self.correct if self.has_score else 1.0

    def __str__(self) -> str:
        payoffs = (self.correct, self.wrong, self.refuse) if self.refuse else (self.correct, self.wrong)
        return ",".join(repr(payoff).removesuffix(".0") for payoff in payoffs)


_already_queried: set[Risk] = set()


def _queried(risk: Risk) -> Risk:
    """Warn of what is most likely a lost minus sign: once, and not for each of a file's many risks."""
    if risk.refuse > risk.correct and risk not in _already_queried and len(_already_queried) < MAX_WARNINGS:
        _already_queried.add(risk)
        warnings.warn(
            f"At the risk {risk}, a refusal ({risk.refuse:g}) earns more than a right answer ({risk.correct:g}), so "
            "answering never pays. The order is correct,wrong,refuse, and a cost is negative.",
            stacklevel=3,
        )
    return risk


RiskLike = Risk | str | Sequence[float] | Mapping[str, float]

PAPER_RISKS = ("1,-8", "1,-4", "4,-1", "8,-1")
ALL_RISKS = ("0,-1", *PAPER_RISKS, "1,0")


def as_typed(risks: RiskLike | Sequence[RiskLike]) -> dict[Risk, str]:
    """One risk or several, each with the text that the user gave for it."""
    is_one = isinstance(risks, Risk | str | Mapping) or all(isinstance(payoff, int | float) for payoff in risks)
    each: Sequence[Any] = [risks] if is_one else risks  # type: ignore[assignment]
    return {(parsed := Risk.parse(risk)): risk if isinstance(risk, str) else str(parsed) for risk in each}
