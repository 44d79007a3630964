"""Payoffs that depend on the labels: missing a fraud report costs more than misfiling a password reset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from demur.risk import Outcome, Risk, Stakes

if TYPE_CHECKING:
    from demur.programs.scores import Beliefs

ANY = "*"
Cell = tuple[str, str | None, float]  # the true label, the action (None to refuse) and its payoff


@dataclass(frozen=True)
class LabelRisk(Risk):
    """The three payoffs fill every cell that `table` does not name. `refuse_labels` are never given as answers."""

    labels: tuple[str, ...] = ()
    table: tuple[Cell, ...] = ()
    refuse_labels: tuple[str, ...] = ()

    @cached_property
    def places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @cached_property
    def matrix(self) -> np.ndarray:
        """A row for each true label, and a column for each action. The last is to refuse."""
        count = len(self.labels)
        payoffs = np.full((count, count + 1), self.wrong)
        payoffs[range(count), range(count)], payoffs[:, -1] = self.correct, self.refuse
        # The more specific row wins, and of two that are equally so, the worse.
        for label, action, payoff in sorted(self.table, key=lambda cell: (-cell[:2].count(ANY), -cell[2])):
            for truth in range(count) if label == ANY else [self.places[label]]:
                if action == ANY:
                    payoffs[truth, :truth] = payoffs[truth, truth + 1 : count] = payoff
                else:
                    payoffs[truth, -1 if action is None else self.places[action]] = payoff
        return payoffs

    def worths(self, probabilities: Mapping[str, float]) -> tuple[str, float, float]:
        """The best label to give, what that earns on average, and what refusing does."""
        means = np.array([[probabilities[label] for label in self.labels]]) @ self.matrix
        [best] = self._best(means)
        return self.labels[best], float(means[0, best]), float(means[0, -1])

    @cached_property
    def mildest(self) -> Stakes:
        right = self.matrix.diagonal()
        wrong = (self.matrix[:, :-1].sum(axis=1) - right) / max(len(right) - 1, 1)
        return Stakes(None, None, right.max(), wrong.max(), self.matrix[:, -1].min())

    def weigh(self, beliefs: "Beliefs") -> Stakes:
        chances, rows = self._chances(beliefs), np.arange(len(beliefs))
        guess = np.clip(beliefs.guess, 0, len(self.labels) - 1)
        means = chances @ self.matrix
        best, refusing = self._best(means), means[:, -1]
        pays = (means[rows, best] > refusing) & self._allowed[guess]
        correct, chance = self.matrix[guess, guess], chances[rows, guess]
        wrong = (means[rows, guess] - chance * correct) / np.maximum(1 - chance, 1e-9)
        otherwise = np.where(means[rows, best] > means[rows, guess], np.maximum(means[rows, best], refusing), refusing)
        return Stakes(best, pays, correct, wrong.round(5), otherwise.round(5))

    def expected_by_row(self, beliefs: "Beliefs", answer: Any) -> tuple[Any, Any]:
        means = self._chances(beliefs) @ self.matrix
        return means[np.arange(len(means)), answer], means[:, -1]

    def earned_by_row(self, right: Any, truth: Any, answer: Any) -> tuple[Any, Any, Any]:
        """Where a log says only that an answer was wrong, it earns the least that it may have."""
        if_wrong = np.where(np.eye(*self.matrix.shape) == 1, np.inf, self.matrix).min(axis=0)
        payoffs = np.vstack([self.matrix, if_wrong])  # so that a truth of -1 is the last row
        truth = np.where(right & (truth < 0), answer, truth)
        return payoffs[truth, answer], payoffs[truth, -1], payoffs.min(axis=1)[truth]

    def may_give(self, answer: str | None) -> bool:
        return answer not in self.refuse_labels

    @property
    def is_by_label(self) -> bool:
        return True

    @cached_property
    def _allowed(self) -> np.ndarray:
        return np.array(list(map(self.may_give, self.labels)))

    def _chances(self, beliefs: "Beliefs") -> np.ndarray:
        return beliefs.distribution(len(self.labels))[:, : len(self.labels)]

    def _best(self, means: np.ndarray) -> np.ndarray:
        best: np.ndarray = np.where(self._allowed, means[:, :-1], -np.inf).argmax(axis=1)
        return best

    def earned(self, outcome: Outcome, truth: str | None, guess: str | None) -> float:
        row = self.matrix[self.places[str(truth)]]
        return float(row.min() if outcome == "failed" else row[-1 if outcome == "refused" else self.places[str(guess)]])

    @property
    def extremes(self) -> tuple[float, float]:
        return float(self.matrix.min()), float(self.matrix.max())

    def under(self, labels: Sequence[str]) -> Risk:
        return replace(self, labels=tuple(labels))

    def given(self, request: Risk) -> Risk:
        return request if isinstance(request, LabelRisk) else _filled_by(self, request)


def with_table(risk: Risk, labels: Sequence[str], table: Sequence[Cell], refuse_labels: Sequence[str]) -> Risk:
    """As a saved program or policy holds them."""
    by_label = tuple(labels), tuple(table), tuple(refuse_labels)
    return LabelRisk(risk.correct, risk.wrong, risk.refuse, *by_label) if table or refuse_labels else risk


@lru_cache(maxsize=16)  # so that requests with the same payoffs share a matrix
def _filled_by(risk: LabelRisk, request: Risk) -> LabelRisk:
    return replace(risk, correct=request.correct, wrong=request.wrong, refuse=request.refuse)
