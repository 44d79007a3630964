"""The ways in which a memory can find two texts alike, and how much each counts."""

import base64
import html
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from demur.question import fold, parted

WHOLE, OPENING, COLUMN = "the whole text", "its opening", "the column "
NEIGHBOURS = "its neighbours among all rows"
OPENING_CHARACTERS = 400
MOST_NEIGHBOURS, BLOCK = 10, 512
LEAST_WEIGHT = 0.002
SPREAD = 1.5  # of the kernel exp(SPREAD × (cosine − 1))
SHARPNESS = 12  # of the softmax over the labels' scores, unless another is fitted
_PAGE = re.compile(r"<(?:!doctype html|html|body|style)\b", re.IGNORECASE)
_MARKUP = re.compile(r"<(style|script)\b[^<>]*>[^<]*|<[a-z/!][^<>]*>", re.IGNORECASE)

Embed = Callable[[Sequence[str]], np.ndarray]


class Way(NamedTuple):
    view: str  # WHOLE, OPENING, NEIGHBOURS, or COLUMN and a name
    by: Literal["meaning", "words", "category"]


@dataclass(frozen=True)
class Part:
    """The weights of meaning and words add up to 1. A category's is the share of a likeness lost across its values."""

    view: str
    by: Literal["meaning", "words", "category"]
    weight: float

    @property
    def way(self) -> Way:
        return Way(self.view, self.by)


@dataclass(frozen=True)
class Head:
    """The labels of one output, and how their scores become probabilities."""

    output: str = ""
    start: int = 0
    stop: int | None = None
    sharpness: float = SHARPNESS
    cut: float | None = None  # where a row may have several labels: the score at which one is as likely as not

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Mix:
    parts: tuple[Part, ...] = (Part(WHOLE, "meaning", 1.0),)
    columns: tuple[str, ...] = ()  # that a question is joined from
    ridge: float = 0.2
    heads: tuple[Head, ...] = (Head(),)
    decay: float = 1.0  # a row's weight falls by this with each refit
    pool: str = field(default="", repr=False)  # the vectors of rows with or without labels, as `encoded` writes them
    is_literal: bool = False  # program format 3 read markup as text, and took a vector of zeros for a vector

    @property
    def embedded_views(self) -> list[str]:
        return [part.view for part in self.parts if part.by == "meaning"]

    def ridges(self, ages: np.ndarray) -> np.ndarray:
        """Each row's. The larger it is, the less the row counts."""
        ridges: np.ndarray = self.ridge / np.maximum(self.decay**ages, LEAST_WEIGHT)
        return ridges

    def view(self, texts: Sequence[str], view: str) -> list[str]:
        if view.startswith(COLUMN):
            texts = [parted(text, self.columns)[view.removeprefix(COLUMN)] for text in texts]
        end = OPENING_CHARACTERS if view == OPENING else None
        return [(text if self.is_literal else without_markup(text))[:end] for text in texts]

    def embed(self, texts: Sequence[str], embed: Embed) -> np.ndarray:
        """The vectors of each view that is read for its meaning, side by side."""
        vectors: dict[str, np.ndarray] = {}
        for view in self.embedded_views:
            vectors[view] = self._smoothed(vectors[WHOLE]) if view == NEIGHBOURS else embed(self.view(texts, view))
        return np.hstack([np.zeros((len(texts), 0), np.float32), *vectors.values()])

    @cached_property
    def _pool(self) -> np.ndarray:
        return decoded(self.pool, "<f2")

    def _smoothed(self, vectors: np.ndarray) -> np.ndarray:
        """Each with the mean of its nearest rows added. Rows of one kind crowd together, so that needs no labels."""
        pool, smoothed = self._pool.reshape(-1, vectors.shape[1]), vectors.copy()
        for block in (smoothed[start : start + BLOCK] for start in range(0, len(vectors), BLOCK)):
            cosines = block @ pool.T
            cosines[cosines > 0.999] = -1  # a new text would not find itself
            nearest = np.argpartition(-cosines, MOST_NEIGHBOURS, axis=1)[:, :MOST_NEIGHBOURS]
            block += pool[nearest].mean(axis=1) * block.any(axis=1, keepdims=True)
        unit: np.ndarray = smoothed / np.maximum(np.linalg.norm(smoothed, axis=1, keepdims=True), 1e-6)
        return unit

    def centred(self, embedded: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Unit vectors, less what all of the user's rows have in common. What could not be read stays at zero."""
        if not self.embedded_views:
            return embedded
        shape = len(embedded), len(self.embedded_views), -1
        moved = (embedded - centre).reshape(shape)
        moved /= np.maximum(np.linalg.norm(moved, axis=2, keepdims=True), 1e-6)
        moved *= embedded.reshape(shape).any(axis=2, keepdims=True) | self.is_literal
        unit: np.ndarray = moved.reshape(embedded.shape)
        return unit

    def kernel(self, cosines: Mapping[Way, np.ndarray]) -> np.ndarray:
        total: np.ndarray = np.zeros_like(cosines[self.parts[0].way])
        for part in sorted(self.parts, key=lambda part: part.by == "category"):
            its = cosines[part.way]
            if part.by == "category":
                total *= 1 - part.weight + part.weight * its
            else:
                total += part.weight * (its if part.by == "words" else np.exp(SPREAD * (its - 1)) * (its != 0))
        return total

    def similarity(self, cosines: Mapping[Way, np.ndarray]) -> np.ndarray:
        """Of the whole texts."""
        parts = [part for part in self.parts if part.view == WHOLE]
        total = sum(part.weight for part in parts)
        mean: np.ndarray = np.add.reduce([part.weight / total * cosines[part.way] for part in parts])
        return mean


def encoded(numbers: np.ndarray, kind: str) -> str:
    return base64.b64encode(numbers.astype(kind).tobytes()).decode()


def decoded(text: str, kind: str) -> np.ndarray:
    numbers = np.frombuffer(base64.b64decode(text), kind).astype(np.float32)
    if not np.isfinite(numbers).all():
        raise ValueError("a memory's numbers must be finite")
    return numbers


def without_markup(text: str) -> str:
    """The styles of an HTML mail would fill the embedder before its first word."""
    return " ".join(html.unescape(_MARKUP.sub(" ", text)).split()) if _PAGE.search(text) else text


Features = dict[Way, Any]  # for each way, an array with a row for each text


class Comparer:
    """Compares any texts with a memory's rows, in each way of its mix."""

    def __init__(self, mix: Mix, texts: Sequence[str], vectors: np.ndarray) -> None:
        self.mix, self.texts, self.vectors = mix, texts, vectors

    @cached_property
    def _words(self) -> dict[Way, Any]:
        ways = [part.way for part in self.mix.parts if part.by == "words"]
        if not ways:  # then SciPy need not load
            return {}
        from demur.programs.words import Words

        return {way: Words(self.mix.view(self.texts, way.view)) for way in ways}

    @cached_property
    def _own(self) -> Features:
        return self._plain(self.texts, self.vectors) | {way: words.vectors for way, words in self._words.items()}

    def _plain(self, texts: Sequence[str], vectors: np.ndarray) -> Features:
        views, features = self.mix.embedded_views, Features()
        for view, its in zip(views, np.hsplit(vectors, len(views) or 1), strict=False):
            features[Way(view, "meaning")] = its
        for way in (part.way for part in self.mix.parts if part.by == "category"):
            features[way] = np.array(
                [zlib.crc32(fold(value).encode(errors="replace")) for value in self.mix.view(texts, way.view)], np.int64
            )
        return features

    def of_texts(self, texts: Sequence[str], vectors: np.ndarray) -> dict[Way, np.ndarray]:
        """[text, row]. The vectors are centred."""
        worded = {way: words.read(self.mix.view(texts, way.view)) for way, words in self._words.items()}
        return self._cosines(self._plain(texts, vectors) | worded)

    def of_rows(self, rows: np.ndarray | slice) -> dict[Way, np.ndarray]:
        return self._cosines({way: features[rows] for way, features in self._own.items()})

    def _cosines(self, features: Features) -> dict[Way, np.ndarray]:
        cosines = {}
        for way, its in features.items():
            if way.by == "words":
                cosines[way] = self._words[way].cosines(its)
            elif way.by == "meaning":
                cosines[way] = its @ self._own[way].T
            else:
                cosines[way] = (its[:, None] == self._own[way]).astype(np.float32)
        return cosines
