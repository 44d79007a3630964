"""A memory's part of program.json. Its arrays are little-endian floats in Base64."""

import base64
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from demur.programs.index import Index, LabelCalibrator
from demur.programs.skills.adviser import Adviser
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import Combiner
from demur.programs.skills.memory import Memory
from demur.programs.storage.records import Record, SavedCalibrator, describe_calibrator, restore_step
from demur.question import Task

Power = Annotated[float, Field(ge=0, le=10)]


class SavedAdviser(Record):
    kind: Literal["adviser"] = "adviser"
    instructions: str
    logprobs: bool
    below: float
    trust: Power
    weight: Power

    def build(self, task: Task) -> Adviser:
        adviser = Adviser(Answer(task, logprobs=self.logprobs), self.below, self.trust, self.weight)
        restore_step(adviser.answer.step, self.instructions)
        return adviser


class SavedMemory(Record):
    kind: Literal["memory"]
    embedder: str
    ids: list[str]
    texts: list[str]
    answers: list[int]
    centre: list[float]
    vectors: str
    weights: str
    combiner: Combiner
    curve: SavedCalibrator
    power: Power
    adviser: SavedAdviser | None

    def index(self, task: Task) -> Index:
        """Raises `ValueError` unless the parts fit together."""
        rows, answers = len(self.texts), np.array(self.answers)
        is_in_order = set(np.diff(answers, prepend=-1).tolist()) <= {0, 1} and self.answers[:: max(rows - 1, 1)] == [
            0,
            len(task.labels) - 1,
        ]
        if not is_in_order or not len(self.ids) == len(answers) == rows:
            raise ValueError("a memory needs an id and a label for each row, and a row for each label")
        vectors = _decoded(self.vectors, "<f2").reshape(rows, len(self.centre))
        weights = _decoded(self.weights, "<f4").reshape(rows, len(task.labels))
        return Index(self.ids, self.texts, answers, vectors, np.array(self.centre, dtype=np.float32), weights)

    def build(self, task: Task) -> Memory:
        adviser = self.adviser.build(task) if self.adviser else None
        calibrator = LabelCalibrator(self.combiner, self.curve.build(), self.power)
        return Memory(task, self.index(task), calibrator, self.embedder, adviser)


def describe_memory(memory: Memory) -> dict[str, Any]:
    index, calibrator, adviser = memory.index, memory.calibrator, memory.adviser
    return {
        "kind": "memory",
        "embedder": memory.embedder_name,
        "ids": list(index.ids),
        "texts": list(index.texts),
        "answers": index.answers.tolist(),
        "centre": index.centre.tolist(),
        "vectors": base64.b64encode(index.vectors.astype("<f2").tobytes()).decode(),
        "weights": base64.b64encode(index.weights.astype("<f4").tobytes()).decode(),
        "combiner": asdict(calibrator.combiner),
        "curve": describe_calibrator(calibrator.curve),
        "power": calibrator.power,
        "adviser": adviser and describe_adviser(adviser),
    }


def describe_adviser(adviser: Adviser) -> dict[str, Any]:
    return {
        "instructions": adviser.answer.step.signature.instructions,
        "logprobs": "logprobs" in adviser.answer.step.config,
        **{name: getattr(adviser, name) for name in ("below", "trust", "weight")},
    }


def _decoded(text: str, kind: str) -> np.ndarray:
    numbers = np.frombuffer(base64.b64decode(text), kind).astype(np.float32)
    if not np.isfinite(numbers).all():
        raise ValueError("a memory's numbers must be finite")
    return numbers
