"""Sentence embedders: a small ONNX model in this process, or any that `dspy.Embedder` takes."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import dspy
import numpy as np

from demur.errors import InputError, SetupError
from demur.models.embedded import onnx_session
from demur.models.failures import cause_of

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
OWN = "your own function"  # what a program records in place of a name
MOST_TOKENS = 256  # of one text: the rest is not read
TOKENS_A_BATCH = 1024
_HOSTED = re.compile(r"(?:openai|azure)/.+|text-embedding-[\w.-]+")  # a mistyped folder must not send rows anywhere
_ON_THE_HUB = re.compile(r"\w[\w.-]*/[\w.-]+")

EmbedderLike: TypeAlias = str | Path | Callable[[list[str]], Any] | None


class Embedder:
    """Texts in, unit vectors out. `name` is what a saved program records."""

    def __init__(self, name: str, embed: Callable[[list[str]], Any]) -> None:
        self.name, self._embed = name, embed

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        try:
            vectors = np.asarray(self._embed(list(texts)), dtype=np.float32)
        except Exception as error:  # a provider's client, or the user's own code
            raise dspy.DSPyError(f"The embedder {self.name} failed: {cause_of(error)}") from None
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise dspy.DSPyError(f"The embedder {self.name} must give one row of finite numbers for each text.")
        unit: np.ndarray = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return unit

    def __deepcopy__(self, memo: dict[int, object]) -> "Embedder":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A running model cannot be pickled, and a client may hold a key."""
        return (Embedder, (OWN, self._embed)) if self.name == OWN else (connect_embedder, (self.name,))


def connect_embedder(embedder: EmbedderLike = None) -> Embedder:
    """From a folder or hub repository that holds an ONNX model, a name that `dspy.Embedder` takes, or a function."""
    if callable(embedder):
        return embedder if isinstance(embedder, Embedder) else Embedder(OWN, embedder)
    name = str(embedder or os.environ.get("DEMUR_EMBEDDER") or DEFAULT_EMBEDDER)
    if (folder := Path(name).expanduser()).is_dir():
        models = [path for path in (folder / "onnx/model.onnx", folder / "model.onnx") if path.is_file()]
        if not models or not (folder / "tokenizer.json").is_file():
            raise InputError(f"The embedder's folder {folder} needs tokenizer.json, and model.onnx or onnx/model.onnx.")
        return Embedder(str(folder.resolve()), _onnx(models[0], folder / "tokenizer.json"))
    if _HOSTED.fullmatch(name):
        return Embedder(name, dspy.Embedder(name, caching=False))
    if not _ON_THE_HUB.fullmatch(name):
        raise InputError(
            f"There is no embedder's folder at {name}. Give its place with --embedder or DEMUR_EMBEDDER, or name a hub "
            f"repository such as {DEFAULT_EMBEDDER}, or a hosted model such as openai/text-embedding-3-small."
        )
    return Embedder(name, _onnx(*_fetched(name)))


@cache
def _fetched(repo: str) -> tuple[Path, Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(file: str) -> Path:
        cached = try_to_load_from_cache(repo, file)  # so that a server need not reach the hub each time it starts
        return Path(cached if isinstance(cached, str) else hf_hub_download(repo, file))

    try:
        return fetch("onnx/model.onnx"), fetch("tokenizer.json")
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise SetupError(
            f"Could not fetch the embedder {repo}: {cause_of(error)} With no internet, copy its onnx/model.onnx and "
            "tokenizer.json into a folder, and name that with --embedder or DEMUR_EMBEDDER."
        ) from None


@cache
def _onnx(model: Path, vocabulary: Path) -> Callable[[list[str]], np.ndarray]:
    from tokenizers import Tokenizer

    try:
        session = onnx_session(model, {"session.intra_op.allow_spinning": "0"})  # NumPy wants the cores too
        tokenizer = Tokenizer.from_file(str(vocabulary))
    except Exception as error:  # neither library has a base class for its errors
        raise SetupError(f"Cannot load the embedder {model}: {cause_of(error)}") from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    wanted = [given.name for given in session.get_inputs()]

    def embed(texts: list[str]) -> np.ndarray:
        # Texts of one length go together. Nothing is padded, so a text's vector does not depend on its batch.
        tokens = [encoding.ids for encoding in tokenizer.encode_batch([text[: 40 * MOST_TOKENS] for text in texts])]
        by_length, vectors = defaultdict(list), dict[int, np.ndarray]()
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        for length, rows in by_length.items():
            step = max(TOKENS_A_BATCH // length, 1)
            for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
                given = np.array([tokens[row] for row in batch], dtype=np.int64)
                inputs = {"input_ids": given, "attention_mask": np.ones_like(given), "token_type_ids": 0 * given}
                means = session.run(None, {name: inputs[name] for name in wanted})[0].mean(axis=1)
                vectors.update(zip(batch, means, strict=True))
        return np.array([vectors[row] for row in range(len(texts))])

    return embed
