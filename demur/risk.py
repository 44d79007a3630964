"""The three payoffs, and the arithmetic that follows from them."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from demur.errors import InputError
from demur.released import moved_names

if TYPE_CHECKING:
    from demur.programs.scores import Beliefs

Outcome = Literal["correct", "wrong", "refused", "failed"]
OUTCOMES: tuple[Outcome, ...] = ("correct", "wrong", "refused", "failed")

MAX_WARNINGS = 3
EXAMPLE = "For example, 1,-8 earns 1 for a right answer and loses 8 for a wrong one; 1,-8,-0.5 also pays for refusals."


class Stakes(NamedTuple):
    """What any payoffs come to for some rows of beliefs. Each field is an array by row, or one number for them all."""

    answer: Any  # the candidate that earns most
    pays: Any  # whether giving it beats refusing
    correct: Any  # what the guess earns if it is right
    wrong: Any  # and on average if it is not
    otherwise: Any  # what the row earns without it


@dataclass(frozen=True)
class Risk:
    """What a correct answer, a wrong answer and a refusal each earn.

    Example:
        >>> Risk.parse("1,-8").threshold  # answering pays above this probability
        0.8888888888888888
    """

    correct: float
    wrong: float
    refuse: float = 0.0

    is_by_row: ClassVar[bool] = False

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
        if self.wrong > self.correct:  # they are equal in a refund of nothing
            raise _no_loss(self)

    @classmethod
    def parse(cls, risk: "RiskLike | None", *, queried: bool = True) -> "Risk":
        """Read `correct,wrong[,refuse]` from text, a sequence or a mapping. A `Risk` passes through."""
        if isinstance(risk, Risk):
            return risk
        if isinstance(risk, Mapping) and {"correct", "wrong"} <= set(risk) <= {"correct", "wrong", "refuse"}:
            risk = [risk["correct"], risk["wrong"], risk.get("refuse", 0)]
        payoffs: Any = risk.strip(" ()[]").replace("−", "-").split(",") if isinstance(risk, str) else risk
        if not isinstance(payoffs, Sequence) or len(payoffs) not in (2, 3):
            given = "none was given" if risk is None else f"got {risk!r}"
            raise InputError(f"A risk is two or three payoffs, correct,wrong[,refuse]; {given}. {EXAMPLE}")
        parsed = cls(*payoffs)  # __post_init__ converts text
        if queried and len(payoffs) == 2 and parsed.wrong == parsed.correct:
            raise _no_loss(parsed)
        return _queried(parsed) if queried else parsed

    @cached_property
    def threshold(self) -> float:
        """The probability of being right above which answering beats refusing."""
        # Decimal arithmetic, so that 0.3,-0.1 breaks even at exactly 1/4, as 3,-1 does.
        correct, wrong, refuse = (Fraction(repr(payoff)) for payoff in (self.correct, self.wrong, self.refuse))
        return float((refuse - wrong) / (correct - wrong) if correct > wrong else refuse >= correct)

    def favours_answering(self, probability: float) -> bool:
        # At a threshold of 0 even a wrong answer earns what a refusal does.
        return probability > self.threshold or self.threshold <= 0

    def weigh(self, beliefs: "Beliefs") -> Stakes:
        pays = (beliefs.probability > self.threshold) | (self.threshold <= 0)
        return Stakes(beliefs.guess, pays, self.correct, self.wrong, self.refuse)

    @property
    def mildest(self) -> Stakes:
        """Before anything is known of a question: the stakes that most favour answering it."""
        return Stakes(None, None, self.correct, self.wrong, self.refuse)

    def expected_by_row(self, beliefs: "Beliefs", answer: Any) -> tuple[Any, Any]:
        """What giving each row's `answer` earns on average, and what refusing does."""
        return self.wrong + (self.correct - self.wrong) * beliefs.chance_of(answer), self.refuse

    def earned_by_row(self, right: Any, truth: Any, answer: Any) -> tuple[Any, Any, Any]:
        """What giving each row's `answer` earns, what refusing does, and what a failure does."""
        return right * self.correct + ~right * self.wrong, self.refuse, self.payoff("failed")

    def for_row(self, own: "Risk | None") -> "Risk":
        """What a method is told about a labelled row that has these payoffs of its own."""
        return self

    @property
    def function(self) -> Any:
        """From a request's inputs and the prediction to its payoffs, if those are not known before."""
        return None

    def may_give(self, answer: str | None) -> bool:
        """False for a label that always goes to a person."""
        return True

    @property
    def is_by_label(self) -> bool:
        """If so, the three payoffs are not the whole story, and cannot be put to a model as if they were."""
        return False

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

    def under(self, labels: Sequence[str]) -> "Risk":
        """The same payoffs, for a task that has gained labels."""
        return self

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
        payoffs = (self.correct, self.wrong, self.refuse)[: 3 if self.refuse or self.wrong == self.correct else 2]
        return ",".join(repr(payoff).removesuffix(".0") for payoff in payoffs)


def _no_loss(risk: Risk) -> InputError:
    return InputError(
        f"A wrong answer ({risk.wrong:g}) must earn less than a correct one ({risk.correct:g}). {EXAMPLE}"
    )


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

__getattr__ = moved_names(__name__)
