"""Several stages as one: how their beliefs are pooled, and what asking the next may bring. `demur.optimize` fits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur.programs.calibrator import Calibrator, logit, sigmoid
from demur.programs.scores import NONE, Beliefs, widened
from demur.risk import Risk, Stakes

MEMORY = "memory"  # the name of a memory's stage
GRID = np.linspace(-9, 9, 181)  # the log-odds at which the gain of asking is worked out
SUREST = 1e-4  # how near to 0 or 1 a stage's own probability is taken to come
OWN_TERMS, OTHER_TERMS = 2, 4  # of a pool: for the guess's own stage, and for each other


@dataclass(frozen=True)
class Stage:
    """`pools` has a row of weights for each guess so far, which correct its log-odds by what the other stages believe.

    `outlook` says what asking this stage may bring: for each of `knots`, the log-odds of the best guess before it,
    some equally likely changes to them.
    """

    name: str
    cost: float  # of asking it, in the units of the payoffs
    calibrator: Calibrator
    centre: float  # its usual log-odds
    pools: tuple[tuple[float, ...], ...]
    knots: tuple[float, ...] = (0.0,)
    outlook: tuple[tuple[float, ...], ...] = ((0.0,),)

    @cached_property
    def changes(self) -> np.ndarray:
        """The outlook at each point of the grid."""
        return np.column_stack([np.interp(GRID, self.knots, column) for column in np.transpose(self.outlook)])


@dataclass(frozen=True)
class Handover:
    """Caps hold for one way of handing on, so under them it goes by the `fixed` payoffs and not by a request's."""

    stages: tuple[Stage, ...]
    fixed: Risk | None = None

    least_gain = 0.002  # of what is at stake: even a call that is said to be free takes time

    def __post_init__(self) -> None:
        for earlier, stage in enumerate(self.stages):
            if [len(pool) for pool in stage.pools] != [OWN_TERMS + OTHER_TERMS * earlier] * (earlier + 1):
                raise ValueError("a stage needs weights for each guess so far")
            if len(stage.knots) != len(stage.outlook) or len({len(row) for row in stage.outlook if row}) != 1:
                raise ValueError("a stage needs an outlook for each knot")
        if not self.stages or len(set(self.names)) < len(self.stages):
            raise ValueError("a cascade needs stages, each with a name of its own")

    @property
    def names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    def chances(self, own: Sequence[Beliefs]) -> np.ndarray:
        """[row, stage]: the probability of each stage's guess, given what all of these believe. NaN where it failed."""
        odds, stages = log_odds(np.column_stack([one.probability for one in own])), self.stages[: len(own)]
        centres = [stage.centre for stage in stages]
        shifts = np.column_stack([terms(own, centres, at) @ pool for at, pool in enumerate(stages[-1].pools)])
        is_alone = np.isfinite(odds).sum(axis=1, keepdims=True) == 1  # the weights were fitted for company
        chances: np.ndarray = sigmoid(odds + np.where(is_alone, 0, shifts))
        return chances

    def pool(self, own: Sequence[Beliefs]) -> Beliefs:
        """The likeliest of the stages' guesses is the guess."""
        chances, rows = self.chances(own), np.arange(len(own[0]))
        stage = np.nan_to_num(chances, nan=-1).argmax(axis=1)
        guess, probability = np.column_stack([one.guess for one in own])[rows, stage], chances[rows, stage]
        options = np.max([one.options for one in own], axis=0)
        pooled = Beliefs(guess, probability, probability, np.zeros((len(rows), 0)), options, rows < 0, stage)
        return self._with_rivals(pooled, own, np.nan_to_num(chances))

    def _with_rivals(self, pooled: Beliefs, own: Sequence[Beliefs], chances: np.ndarray) -> Beliefs:
        """The other guesses come first. The candidates that no stage guessed share the rest as the stages would."""
        guessed, width = guessed_rivals(pooled, own, chances), widest(own)
        doubt, top = np.nan_to_num(1 - pooled.probability)[:, None], np.nan_to_num(pooled.probability)[:, None]
        # Without options, a log may not say which guesses are the same, and several of them may be right.
        crowding = np.maximum(guessed.sum(axis=1, keepdims=True) / np.maximum(doubt, 1e-12), 1)
        guessed /= np.where(pooled.options[:, None] > 0, crowding, 1)
        is_open = (guessed == 0) & (np.arange(width) != pooled.guess[:, None])
        backed = sum(widened(one.rivals, width) * one.is_complete[:, None] for one in own) * is_open
        spread = sum(one.distribution(width) * one.is_complete[:, None] for one in own) * is_open
        rest = np.maximum(doubt - guessed.sum(axis=1, keepdims=True), 0)
        rivals = guessed + rest * backed / np.maximum(spread.sum(axis=1, keepdims=True), 1e-300)
        is_complete = np.any([one.is_complete for one in own], axis=0)
        return replace(pooled, rivals=np.minimum(rivals, top * (1 - 1e-6)), is_complete=is_complete)

    def is_worth_asking(self, stage: int, beliefs: Beliefs, stakes: Stakes) -> np.ndarray:
        """Whether asking that stage earns more on average than stopping at these beliefs."""
        payoffs = np.column_stack(np.broadcast_arrays(stakes.correct, stakes.wrong, stakes.otherwise, beliefs.raw)[:3])
        odds = log_odds(beliefs.raw) if stage else np.zeros(len(beliefs))
        is_plain = not np.ndim(stakes.correct)
        kinds, kind = (
            (payoffs[:1], np.zeros(len(odds))) if is_plain else np.unique(payoffs, axis=0, return_inverse=True)
        )
        pays = np.zeros(len(odds), bool)
        for number, its_payoffs in enumerate(kinds.tolist()):
            rows = kind == number
            pays[rows] = np.interp(odds[rows], GRID, self._gain(stage, *its_payoffs)) > 1e-9
        return pays

    def _outcomes(self, stage: Stage) -> np.ndarray:
        """The log-odds after asking. A stage does not do worse because the one before it had no grounds at all."""
        outcomes: np.ndarray = np.maximum(GRID, stage.knots[0])[:, None] + stage.changes
        return outcomes

    def _gain(self, stage: int, correct: float, wrong: float, otherwise: float) -> np.ndarray:
        """By backward induction, at each point of the grid."""
        stopping = np.maximum(wrong + (correct - wrong) * sigmoid(GRID), otherwise)
        asking = value = stopping
        for later in reversed(self.stages[stage:]):
            cost = later.cost or self.least_gain * (correct - wrong)
            asking = np.interp(self._outcomes(later), GRID, value).mean(axis=1) - cost
            value = np.maximum(asking, stopping)
        gain: np.ndarray = asking - (stopping if stage else otherwise)
        return gain


def terms(own: Sequence[Beliefs], centres: Sequence[float], whose: int) -> np.ndarray:
    """What is weighed for one stage's guess.

    Its own log-odds; and for each other stage, that one's log-odds, whether it agrees, both at once, and where it does
    not agree, how much of its doubt falls on this guess.
    """
    odds = [np.nan_to_num(log_odds(one.probability) - centre) for one, centre in zip(own, centres, strict=True)]
    guess, rows = own[whose].guess, np.arange(len(own[whose]))
    columns = [np.ones(len(rows)), odds[whose]]
    for at, other in enumerate(own):
        if at == whose:
            continue
        agrees = (other.guess != NONE) * np.where(other.guess == guess, 1, -1)
        share = widened(other.rivals, widest(own))[rows, guess] / np.maximum(1 - other.probability, SUREST)
        support = np.where(other.is_complete & (agrees < 0), np.log(2 * np.clip(share, 1e-3, 1)), 0)
        columns += [odds[at], agrees, agrees * odds[at], support]
    return np.column_stack(columns)


def guessed_rivals(pooled: Beliefs, own: Sequence[Beliefs], chances: np.ndarray) -> np.ndarray:
    """[row, candidate]: the pooled probability of each guess that lost."""
    numbers = np.arange(widest(own))
    each = [(numbers == one.guess[:, None]) * chances[:, [at]] for at, one in enumerate(own)]
    rivals: np.ndarray = np.max(each, axis=0) * (numbers != pooled.guess[:, None])
    return rivals


def widest(own: Sequence[Beliefs]) -> int:
    """How many candidates there are."""
    return int(max(max(one.rivals.shape[1], one.options.max(initial=0), one.guess.max(initial=0) + 1) for one in own))


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    odds: np.ndarray = logit(probabilities, SUREST)
    return odds
