"""The memory of program format 3, which calibrated its own guesses and held its adviser. Today both are stages."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from demur.programs.calibrator import Calibrator
from demur.programs.decision import Guess
from demur.programs.index import Index, Matches
from demur.programs.scores import FAMILIARITY
from demur.programs.skills.answer import Answer
from demur.programs.skills.recall import Recall
from demur.programs.skills.shortlist import ShortlistAnswer
from demur.programs.stage_calibrator import Combiner
from demur.programs.storage.calibration_record import SavedCalibrator, describe_calibrator
from demur.programs.storage.memory_record import SavedRecall, SavedShortlist, describe_recall, describe_shortlist
from demur.question import Task
from demur.signatures.adapter import UnreadableReply

LEAST_SUPPORT = 0.02  # for a label that the model did not name
Power = Annotated[float, Field(ge=0, le=10)]


@dataclass(frozen=True)
class LabelCalibrator:
    combiner: Combiner
    curve: Calibrator
    power: float  # how sharply the scores rank the other labels, where the best-scored one is wrong

    def __call__(self, matches: Matches) -> np.ndarray:
        rows, top = np.arange(len(matches.scores)), matches.scores.argmax(axis=1)
        raw = np.array([self.combiner(one | {"similarity": one[FAMILIARITY]}) for one in matches.signals])
        right = (raw + self.curve.apply(raw)) / 2
        scores = self.power * matches.sharpness * matches.scores.astype(float)
        scores[rows, top] = -np.inf
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities: np.ndarray = shares * ((1 - right) / shares.sum(axis=1))[:, None]
        probabilities[rows, top] = right
        return probabilities


class Adviser(ShortlistAnswer):
    """Asked where the memory's probability is `below` a point. The two views are raised to powers, and multiplied."""

    def __init__(self, answer: Answer, below: float, trust: float = 1, weight: float = 0) -> None:
        super().__init__(answer)
        self.below, self.trust, self.weight = below, trust, weight

    def forward(self, question: str, guess: Guess) -> Guess:
        known = guess.token_probabilities
        if known[guess.answer] >= self.below:
            return guess
        opinion = super().forward(question, guess)
        named = opinion.token_probabilities if "logprobs" in self.answer.step.config else {opinion.answer: 1.0}
        if not named:
            raise UnreadableReply("The reply came without the token probabilities that this program relies on.")
        support = {label: math.log(max(p / LEAST_SUPPORT, 1)) for label, p in named.items()}
        scores = {label: p**self.trust * math.exp(self.weight * support.get(label, 0)) for label, p in known.items()}
        scale = min(sum(known.values()), 1) / sum(scores.values())
        pooled = {label: min(scale * score, 1.0) for label, score in scores.items()}
        return replace(guess, answer=max(pooled, key=pooled.__getitem__), token_probabilities=pooled, source=None)

    def _others(self, listed: dict[str, str]) -> tuple[str, ...]:
        return ()

    def saved(self) -> dict[str, Any]:
        powers = {name: getattr(self, name) for name in ("below", "trust", "weight")}
        return describe_shortlist(self) | {"kind": "adviser", **powers}


class Memory(Recall):
    def __init__(
        self, task: Task, index: Index, calibrator: LabelCalibrator, embedder_name: str, adviser: Adviser | None = None
    ) -> None:
        super().__init__(task, index, embedder_name)
        self.calibrator, self.adviser = calibrator, adviser

    def forward(self, question: str, choices: list[str]) -> Guess:
        guess = super().forward(question, choices)
        advised: Guess = self.adviser(question=question, guess=guess) if self.adviser else guess
        return advised

    def guess_each(self, texts: Any) -> dict[str, Guess]:
        return {} if self.adviser else super().guess_each(texts)

    def _shares(self, matches: Matches) -> np.ndarray:
        return self.calibrator(matches)

    def saved(self) -> dict[str, Any]:
        fitted = self.calibrator
        numbers = {
            "combiner": asdict(fitted.combiner),
            "curve": describe_calibrator(fitted.curve),
            "power": fitted.power,
        }
        return describe_recall(self) | numbers | {"kind": "memory", "adviser": self.adviser and self.adviser.saved()}


class SavedAdviser(SavedShortlist):
    kind: Literal["adviser"] = "adviser"  # type: ignore[assignment]
    below: float
    trust: Power
    weight: Power

    def build(self, task: Task) -> Adviser:
        return Adviser(super().build(task).answer, self.below, self.trust, self.weight)


class SavedMemory(SavedRecall):
    kind: Literal["memory"]  # type: ignore[assignment]
    combiner: Combiner
    curve: SavedCalibrator
    power: Power
    adviser: SavedAdviser | None

    def build(self, task: Task) -> Memory:
        adviser = self.adviser.build(task) if self.adviser else None
        calibrator = LabelCalibrator(self.combiner, self.curve.build(), self.power)
        return Memory(task, self.index(task), calibrator, self.embedder, adviser)
