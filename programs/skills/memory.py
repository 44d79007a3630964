"""The first skill done another way: answer from the labelled rows, with no call unless an adviser is wanted."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import dspy
import numpy as np

from demur.errors import InputError
from demur.models.embedder import OWN, Embedder, EmbedderLike, connect_embedder
from demur.programs.decision import Guess
from demur.programs.handover import MEMORY
from demur.programs.index import BLOCK, Index, LabelCalibrator, Readings, centred
from demur.programs.skills.adviser import Adviser
from demur.question import MAX_LABELS, Task

Item = TypeVar("Item")
Decider = TypeVar("Decider")


class Memory(dspy.Module):
    """Its guesses bring a calibrated probability for each label, and the labelled rows that are nearest."""

    def __init__(
        self, task: Task, index: Index, calibrator: LabelCalibrator, embedder_name: str, adviser: Adviser | None = None
    ) -> None:
        super().__init__()
        self.task, self.index, self.calibrator, self.adviser = task, index, calibrator, adviser
        self.embedder_name = embedder_name
        self.embedder: Embedder | None = None  # connected on first use
        self.recalled: dict[str, Guess] = {}  # by text: worked out ahead, or while that row was held out

    def forward(self, question: str, choices: list[str]) -> Guess:
        guess = self.recalled.get(question) or self.recall([question])[0]
        advised: Guess = self.adviser(question=question, guess=guess) if self.adviser else guess
        return advised

    def recall(self, texts: Sequence[str]) -> list[Guess]:
        return self.guesses(self.index.read((self.embedder or self.connect())(texts)))

    def guesses(self, readings: Readings) -> list[Guess]:
        labels, index, guesses = list(self.task.labels), self.index, []
        rows = zip(
            readings.scores.argmax(axis=1),
            self.calibrator(readings),
            readings.nearest.tolist(),
            readings.cosines.tolist(),
            strict=True,
        )
        for top, probabilities, places, cosines in rows:
            likeliest = np.argsort(-probabilities, kind="stable")[:MAX_LABELS].tolist()
            named = dict(zip((labels[place] for place in likeliest), probabilities[likeliest].tolist(), strict=True))
            nearest = [
                {
                    "id": index.ids[at],
                    "text": index.texts[at],
                    "label": labels[index.answers[at]],
                    "similarity": round(cosine, 3),
                }
                for at, cosine in zip(places, cosines, strict=True)
                if cosine >= -1
            ]
            named[labels[top]] = float(probabilities[top])
            guesses.append(Guess(labels[top], token_probabilities=named, nearest=nearest, source=MEMORY))
        return guesses

    def read_ahead(self, texts: Iterable[str]) -> None:
        """Reading texts together is several times as fast as one by one."""
        if new := list(dict.fromkeys(text for text in texts if text not in self.recalled)):
            with suppress(dspy.DSPyError):  # each text will then fail on its own, and be counted
                self.recalled.update(zip(new, self.recall(new), strict=True))

    def connect(self, given: EmbedderLike = None) -> Embedder:
        """Vectors of another embedder mean nothing to this memory, so it is tried on a text whose vector is known."""
        given = given or os.environ.get("DEMUR_EMBEDDER")
        if not given and self.embedder_name == OWN:
            raise InputError(
                "This program's memory uses your own embedder. Hand it over: demur.load(path, embedder=…)."
            )
        embedder, index = connect_embedder(given or self.embedder_name), self.index
        probe = embedder(index.texts[:1])
        if probe.shape[1] != len(index.centre) or centred(probe, index.centre)[0] @ index.vectors[0] < 0.98:
            raise InputError(
                f"This program's memory was made with {self.embedder_name}, and {embedder.name} gives other vectors."
            )
        self.embedder = embedder
        return embedder


def memory_of(method: Any) -> Memory | None:
    """Of a chain, or of a program."""
    answer = getattr(getattr(method, "chain", method), "answer", None)
    return answer if isinstance(answer, Memory) else None


def calls_a_model(method: Any) -> bool:
    has_later_stages = hasattr(getattr(method, "chain", method), "later")
    return not (memory := memory_of(method)) or memory.adviser is not None or has_later_stages


def made_ready(method: Decider, texts: Iterable[object]) -> Decider:
    """The chain or program, with its memory, if it has one, ready for these questions."""
    if not (memory := memory_of(method)):
        return method
    ready: Any = copy.copy(method)
    if hasattr(ready, "chain"):
        ready.chain = made_ready(ready.chain, texts)
    else:
        ready.answer = copy.copy(memory)
        ready.answer.recalled = {}
        ready.answer.read_ahead(text.strip() for text in texts if isinstance(text, str))
        memory.embedder = ready.answer.embedder
    return ready  # type: ignore[no-any-return]


def each_ready(
    method: Decider, items: Iterable[Item], text_of: Callable[[Item], object]
) -> Iterator[tuple[Decider, Item]]:
    """Each item beside a method that is ready for it. A memory reads a block ahead; nothing else does."""
    remaining = iter(items)
    while block := list(islice(remaining, 2 * BLOCK if memory_of(method) else 1)):
        ready = made_ready(method, map(text_of, block))
        yield from ((ready, item) for item in block)
