"""Sentence embedders: a small ONNX model in this process, a hosted one, or the user's own function."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import dspy
import numpy as np

from demur.errors import DemurError, InputError
from demur.models.failures import cause_of
from demur.models.hosted_embedder import HOSTED, Access, HostedEmbedder
from demur.models.onnx_embedder import DEFAULT_EMBEDDER as DEFAULT_EMBEDDER
from demur.models.onnx_embedder import NEW, OnnxEmbedder, from_folder, from_hub
from demur.models.onnx_embedder import Recipe as Recipe

OWN = "your own function"  # what a program records in place of a name
NO_EMBEDDER = "none"  # for a memory that reads words alone
FIRST = Recipe()
_ON_THE_HUB = re.compile(r"\w[\w.-]*/[\w.-]+")

EmbedderLike: TypeAlias = str | Path | Callable[[list[str]], Any] | None


class Embedder:
    """Texts in, unit vectors out. One that it cannot read gets zeros. A program records `name` and `recipe`."""

    def __init__(self, name: str, embed: Callable[..., Any], recipe: Recipe = NEW) -> None:
        self.name, self._embed, self.recipe = name, embed, recipe
        self._local = embed if isinstance(embed, OnnxEmbedder) else None
        self.hosted = embed if isinstance(embed, HostedEmbedder) else None

    def unread(self, texts: Sequence[str]) -> tuple[float, float]:
        """The shares of these texts that are unknown to it, as far as can be told, and that are cut off."""
        if self._local:
            return self._local.unread(texts)
        return 0.0, 1 - sum(len(self._cut(text)) for text in texts) / max(sum(map(len, texts)), 1)

    def _cut(self, text: str) -> str:
        return text.encode(errors="replace")[: self.recipe.most_bytes].decode(errors="ignore")

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        given = [self.recipe.prefix + self._cut(text or "-") for text in texts]  # providers reject an empty text
        try:
            vectors = np.asarray(self._local(given, self.recipe) if self._local else self._embed(given), np.float32)
        except DemurError:
            raise
        except Exception as error:  # a provider's client, or the user's own code
            raise dspy.DSPyError(f"The embedder {self.name} failed: {cause_of(error)}") from None
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise dspy.DSPyError(f"The embedder {self.name} must give one row of finite numbers for each text.")
        unit: np.ndarray = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        unit[[not text for text in texts]] = 0
        return unit

    def following(self, recipe: Recipe | None) -> "Embedder":
        return Embedder(self.name, self._embed, recipe or self.recipe)

    def __deepcopy__(self, memo: dict[int, object]) -> "Embedder":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A running model cannot be pickled, and a client may hold a key."""
        access = self.hosted and self.hosted.access
        return connect_embedder, (self._embed if self.name == OWN else self.name, self.recipe, access)


def named(embedder: EmbedderLike, otherwise: EmbedderLike = None) -> EmbedderLike:
    return embedder or os.environ.get("DEMUR_EMBEDDER") or otherwise


def connect_embedder(
    embedder: EmbedderLike = None, recipe: Recipe | None = None, access: Access | None = None
) -> Embedder:
    """From a folder or hub repository that holds an ONNX model, the name of a hosted one, or a function.

    Without a saved program's `recipe`, it follows the model's own.
    """
    if callable(embedder):
        return embedder.following(recipe) if isinstance(embedder, Embedder) else Embedder(OWN, embedder, recipe or NEW)
    name = str(named(embedder, DEFAULT_EMBEDDER))
    if name == NO_EMBEDDER:
        return Embedder(name, lambda texts: np.zeros((len(texts), 0)))
    if (folder := Path(name).expanduser()).is_dir():
        return Embedder(str(folder.resolve()), *from_folder(folder.resolve(), recipe))
    if HOSTED.fullmatch(name):
        hosted = HostedEmbedder(name, access or Access(), needs_address=bool(recipe and recipe.needs_address))
        return Embedder(name, hosted, recipe or replace(NEW, needs_address=hosted.card.needs_address))
    if not _ON_THE_HUB.fullmatch(name):
        raise InputError(
            f"There is no embedder's folder at {name}. Give its place with --embedder or DEMUR_EMBEDDER, or name a hub "
            f"repository such as {DEFAULT_EMBEDDER}, or a hosted model such as openai/text-embedding-3-small."
        )
    return Embedder(name, *from_hub(name, recipe))
