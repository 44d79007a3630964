"""When to hand a question up: the numbers of a cascade, fitted in `demur.optimize`, that serve any payoffs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from demur.programs.calibrator import CurveCalibrator
from demur.risk import Risk

MEMORY = "memory"  # the name of a memory's stage
GRID = np.linspace(-9, 9, 181)  # the log-odds at which worths are worked out
SUREST = 1e-4  # how near to 0 or 1 a stage's own probability is taken to come


@dataclass(frozen=True)
class Stage:
    """`pools` has a row of weights for each guess so far, which correct its log-odds by the other readings.

    `outlook` says what asking this stage may bring: for each of `knots`, the log-odds of the best guess before it,
    some equally likely changes to them.
    """

    name: str
    cost: float  # of asking it, in the units of the payoffs
    curve: CurveCalibrator | None  # None where its confidence is calibrated already
    centre: float  # its usual log-odds
    pools: tuple[tuple[float, ...], ...]
    knots: tuple[float, ...]
    outlook: tuple[tuple[float, ...], ...]


class Ends(NamedTuple):
    """Where each of some questions stopped."""

    asked: np.ndarray  # how many stages
    whose: np.ndarray  # the stage with the best guess
    probability: np.ndarray  # of that guess; NaN where there is none
    failed: np.ndarray  # whether the last stage that was asked gave no reading


@dataclass(frozen=True)
class Handover:
    """Arrays have a row for each question and a column for each stage, with NaN where a stage failed.

    Caps hold for one way of handing up, so under them it goes by the `fixed` payoffs and not by a request's.
    """

    stages: tuple[Stage, ...]
    fixed: Risk | None = None

    def __post_init__(self) -> None:
        for count, stage in enumerate(self.stages, 1):
            if [len(pool) for pool in stage.pools] != [3 * count - 1] * count:
                raise ValueError("a stage needs weights for each guess so far")
            if len(stage.knots) != len(stage.outlook) or len({len(row) for row in stage.outlook if row}) != 1:
                raise ValueError("a stage needs an outlook for each knot")
        if not self.stages or len(set(self.names)) < len(self.stages):
            raise ValueError("a cascade needs stages, each with a name of its own")

    @property
    def names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    def read(self, confidences: Sequence[float | None], guesses: Sequence[object] | None = None) -> np.ndarray:
        """For one question: the probability of each guess so far. A stage that failed has None."""
        own = [
            np.nan if raw is None else stage.curve.probability(raw) if stage.curve else raw
            for stage, raw in zip(self.stages, confidences, strict=False)
        ]
        named = None if guesses is None else np.array([guesses], dtype=object)
        chances: np.ndarray = self.chances(log_odds(np.array([own], dtype=float)), named)[0]
        return chances

    def asks_next(self, chances: np.ndarray, risk: Risk) -> bool:
        """For one question, given what `read` made of the stages so far."""
        return bool(self._goes_on(chances[None], risk)[0])

    def chances(self, odds: np.ndarray, guesses: np.ndarray | None) -> np.ndarray:
        """The probability of each stage's guess, given all of these stages' own log-odds."""
        if not (asked := odds.shape[1]):
            return odds
        centred, pools = odds - [stage.centre for stage in self.stages[:asked]], self.stages[asked - 1].pools
        shifts = np.column_stack([terms(centred, guesses, at) @ pool for at, pool in enumerate(pools)])
        is_alone = np.isfinite(odds).sum(axis=1, keepdims=True) == 1  # the weights were fitted for company
        return sigmoids(odds + np.where(is_alone, 0, shifts))

    def run(self, odds: np.ndarray, guesses: np.ndarray | None, risk: Risk) -> Ends:
        """Where questions would have stopped, had their readings been asked for one by one."""
        rows = len(odds)
        ends = Ends(np.zeros(rows, int), np.zeros(rows, int), np.full(rows, np.nan), np.zeros(rows, bool))
        going = self._goes_on(odds[:, :0], risk)
        for asked in range(1, len(self.stages) + 1):
            chances = self.chances(odds[:, :asked], None if guesses is None else guesses[:, :asked])
            for column, values in zip(ends, (asked, *best_of(chances), np.isnan(chances[:, -1])), strict=True):
                column[going] = np.broadcast_to(np.asarray(values), rows)[going]
            going = going & self._goes_on(chances, risk)
        return ends

    def _goes_on(self, chances: np.ndarray, risk: Risk) -> np.ndarray:
        (rows, asked), stakes = chances.shape, self.fixed or risk.plain
        if asked == len(self.stages):
            return np.zeros(rows, dtype=bool)
        gains = _gains(self, stakes)[asked]
        if not asked:  # a free guess is always worth having, and caps need one
            return np.full(rows, bool(self.fixed) or not self.stages[0].cost or np.interp(0, GRID, gains) > 0)
        pays: np.ndarray = np.interp(log_odds(best_of(chances)[1]), GRID, gains) > 1e-9
        pays |= np.isnan(chances[:, -1])
        return pays


@lru_cache(maxsize=64)
def _gains(handover: Handover, risk: Risk) -> list[np.ndarray]:
    """Backward induction. For each stage, what asking it earns beyond stopping, by the log-odds of the best guess."""
    stopping = np.maximum(risk.wrong + (risk.correct - risk.wrong) * sigmoids(GRID), risk.refuse)
    worth, gains = stopping, list[np.ndarray]()
    for at, stage in reversed(list(enumerate(handover.stages))):
        changes = np.column_stack([np.interp(GRID, stage.knots, column) for column in np.transpose(stage.outlook)])
        asking = np.interp(GRID[:, None] + changes, GRID, worth).mean(axis=1) - stage.cost
        gains.insert(0, asking - (stopping if at else risk.refuse))
        worth = np.maximum(asking, stopping)
    return gains


def terms(centred: np.ndarray, guesses: np.ndarray | None, whose: int) -> np.ndarray:
    """What is weighed for one stage's guess: its own reading, and each other's reading, agreement, and both at once."""
    known, odds = np.isfinite(centred), np.nan_to_num(centred)
    columns = [np.ones(len(odds)), odds[:, whose]]
    for other in (at for at in range(odds.shape[1]) if at != whose):
        agrees = known[:, other] * (0 if guesses is None else np.where(guesses[:, other] == guesses[:, whose], 1, -1))
        columns += [odds[:, other], agrees, agrees * odds[:, other]]
    return np.column_stack(columns)


def best_of(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stage of the likeliest guess, and its probability."""
    whose = np.nan_to_num(chances, nan=-1).argmax(axis=1)
    return whose, chances[np.arange(len(chances)), whose]


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(probabilities, SUREST, 1 - SUREST)
    odds: np.ndarray = np.log(clipped / (1 - clipped))
    return odds


def sigmoids(odds: np.ndarray) -> np.ndarray:
    probabilities: np.ndarray = 0.5 + 0.5 * np.tanh(odds / 2)
    return probabilities
