"""Payoffs that depend on the labels: missing a fraud report costs more than misfiling a password reset."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from demur.risk import Outcome, Risk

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
        worth = np.array([probabilities[label] for label in self.labels]) @ self.matrix
        worth[[self.places[label] for label in self.refuse_labels]] = -np.inf
        best = int(worth[:-1].argmax())
        return self.labels[best], float(worth[best]), float(worth[-1])

    def earned(self, outcome: Outcome, truth: str | None, guess: str | None) -> float:
        row = self.matrix[self.places[str(truth)]]
        return float(row.min() if outcome == "failed" else row[-1 if outcome == "refused" else self.places[str(guess)]])

    @property
    def extremes(self) -> tuple[float, float]:
        return float(self.matrix.min()), float(self.matrix.max())

    def given(self, request: Risk) -> Risk:
        return request if isinstance(request, LabelRisk) else _filled_by(self, request)


@lru_cache(maxsize=16)  # so that requests with the same payoffs share a matrix
def _filled_by(risk: LabelRisk, request: Risk) -> LabelRisk:
    return replace(risk, correct=request.correct, wrong=request.wrong, refuse=request.refuse)
