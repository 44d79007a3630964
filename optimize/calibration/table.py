"""The stages' raw scores beside the truth. All that is fitted after the stages is arithmetic on this table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.scoring.runner import Result
from demur.optimize.calibration.folds import group_numbers
from demur.programs.decider import Decider, Outcome
from demur.programs.decision import Belief, Guess
from demur.programs.scores import NONE, Beliefs, ByRow, Candidates, Reading, Scores
from demur.question import Task
from demur.risk import Risk, Stakes
from demur.stakes import RowRisk

Order = tuple[int, ...]  # stages, by their places in a table


@dataclass(frozen=True)
class Table(ByRow):
    """No stage was fitted on a row that it scores here. The rows are in random order."""

    scores: tuple[Scores, ...]  # of each stage
    scored: np.ndarray  # [row, stage]: whether it was asked; a free stage may have scored more rows than a dear one
    costs: np.ndarray  # [row, stage], in the units of the payoffs
    right: np.ndarray  # [row, candidate]
    truth: np.ndarray  # the right option; NONE where that is not known
    groups: np.ndarray  # a number, which copies, near copies and the rows of a thread share
    frequent: np.ndarray  # see `Repeats`
    has_labels: bool = False  # whether each row has the same options
    has_answers: bool = True  # if not, nothing says whether two stages agree
    may_change_guess: bool = False  # false where more than the answer comes with a guess
    stakes: np.ndarray | None = None  # [row, payoff], where each row has its own

    @classmethod
    def of_results(
        cls, results: Sequence[Sequence[Result]], task: Task, risk: Risk | None = None
    ) -> tuple[Self, list[Candidates]]:
        """From each stage's raw results on the first of the same rows. Also gives each row's candidates."""
        questions = [result.question for result in max(results, key=len)]
        candidates = [Candidates(row.choices) for row in questions]
        readings = [[*map(reading_of, its), *[Reading(None, None)] * (len(questions) - len(its))] for its in results]
        scores = tuple(Scores.of(its, candidates) for its in readings)
        truth = np.array(
            [row.choices.index(row.answer) if row.answer in row.choices else NONE for row in questions], int
        )
        right = np.arange(max((len(one.names) for one in candidates), default=0) + 1) == truth[:, None]
        costs = np.zeros((len(questions), len(results)))
        for stage, its in enumerate(results):
            ran = np.flatnonzero(scores[stage].ran)
            right[ran, scores[stage].guess[ran]] = [
                bool(its[row].guess_is_right) for row in ran.tolist()
            ]  # as a metric judged
            costs[: len(its), stage] = [result.cost for result in its]
        scored = np.arange(len(questions))[:, None] < [len(its) for its in results]
        groups = group_numbers([task.group_of(row) for row in questions])
        is_bare = all(guess is None or guess.prediction is None for its in readings for guess, _ in its)
        stakes = stakes_of(max(results, key=len), risk) if risk else None
        table = cls(scores, scored, costs, right, truth, groups, groups < 0, bool(task.labels), True, is_bare, stakes)
        return table, candidates

    def __len__(self) -> int:
        return len(self.groups)

    def of_stage(self, stage: int) -> Self:
        """That stage alone, on the rows that it scored."""
        alone = replace(
            self, scores=(self.scores[stage],), scored=self.scored[:, [stage]], costs=self.costs[:, [stage]]
        )
        return alone[self.scored[:, stage]]

    def is_right(self, candidate: np.ndarray) -> np.ndarray:
        right: np.ndarray = self.right[np.arange(len(self)), candidate] & (candidate != NONE)
        return right

    @property
    def complete(self) -> np.ndarray:
        """The rows that every stage scored."""
        complete: np.ndarray = self.scored.min(axis=1, initial=True)
        return complete

    @cached_property
    def repeats(self) -> Repeats | None:
        return Repeats(self.groups, self.frequent) if np.bincount(self.groups).max(initial=0) > 1 else None

    @property
    def worth(self) -> float:
        """The share of a label's evidence that one row is."""
        return self.repeats.worth if self.repeats else 1.0

    def cost_of(self, stage: int) -> float:
        """Of asking it once."""
        paid = self.costs[self.costs[:, stage] > 0, stage]
        return float(paid.mean()) if len(paid) else 0.0


@dataclass(frozen=True, eq=False)
class Priced(RowRisk):
    """The payoffs of some rows, to decide and to score them all at once."""

    stakes: Any = None

    def weigh(self, beliefs: Beliefs) -> Stakes:
        correct, wrong, refuse = self.stakes.T
        pays = (self.expected_by_row(beliefs, beliefs.guess)[0] > refuse) | (wrong >= refuse)
        return Stakes(beliefs.guess, pays, correct, wrong, refuse)

    @property
    def mildest(self) -> Stakes:
        return Stakes(None, None, *self.stakes.T)

    def expected_by_row(self, beliefs: Beliefs, answer: Any) -> tuple[Any, Any]:
        correct, wrong, refuse = self.stakes.T
        return wrong + (correct - wrong) * beliefs.chance_of(answer), refuse

    def earned_by_row(self, right: Any, truth: Any, answer: Any) -> tuple[Any, Any, Any]:
        correct, wrong, refuse = self.stakes.T
        return np.where(right, correct, wrong), refuse, np.minimum(wrong, refuse)


def stakes_of(results: Sequence[Result], risk: Risk) -> np.ndarray | None:
    each = (result.stakes(risk) for result in results)
    return np.array([(its.correct, its.wrong, its.refuse) for its in each]).reshape(-1, 3) if risk.is_by_row else None


def priced(risk: Risk, stakes: np.ndarray | None) -> Risk:
    if stakes is None or not isinstance(risk, RowRisk):
        return risk
    return Priced(risk.correct, risk.wrong, risk.refuse, is_scaled=risk.is_scaled, stakes=stakes)


def reading_of(result: Result) -> Reading:
    if result.reading or result.confidence is None:
        return result.reading or Reading(None, None)
    guess = Guess(result.best_guess or "", token_probabilities=result.token_probabilities)
    return Reading(guess, Belief(result.confidence, signals=result.signals))


@dataclass(frozen=True)
class Played(ByRow):
    """What a decider did on a table's rows. The payoffs are in the units of S."""

    outcome: Outcome
    answer: np.ndarray  # the candidate that it gave, or would have
    answered: np.ndarray
    right: np.ndarray  # whether that candidate is
    answering: np.ndarray  # what giving it earns
    refusing: np.ndarray
    earned: np.ndarray  # before costs
    spent: np.ndarray

    @property
    def failed(self) -> np.ndarray:
        failed: np.ndarray = self.outcome.last_failed & ~self.answered
        return failed

    @property
    def net(self) -> np.ndarray:
        net: np.ndarray = self.earned - self.spent
        return net


def play(decider: Decider, table: Table, risk: Risk, order: Order = (0,)) -> Played:
    """Decide the rows as if their stages were asked one by one."""
    risk = priced(risk, table.stakes)
    outcome = decider.run(lambda number: table.scores[order[number]], risk, len(table))
    answer, answered = risk.weigh(outcome.beliefs).answer, decider.answers(outcome.beliefs, risk)
    right = table.is_right(answer)
    payoffs = risk.earned_by_row(right, table.truth, answer)
    answering, refusing, failing = (np.broadcast_to(payoff / risk.unit, len(table)) for payoff in payoffs)
    earned = np.where(answered, answering, np.where(outcome.last_failed, failing, refusing))
    spent = np.sum(table.costs[:, order] * (np.arange(len(order)) < outcome.asked[:, None]), axis=1) / risk.unit
    return Played(outcome, answer, answered, right, answering, refusing, earned, spent)
