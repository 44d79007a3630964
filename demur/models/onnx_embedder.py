"""An ONNX sentence embedder in this process: its files, from a folder or the hub, and how its authors pool it."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from demur.errors import InputError, SetupError
from demur.models.embedded import onnx_session
from demur.models.failures import cause_of

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # of one text: the rest is not read
TOKENS_A_BATCH = 1024
POOLED = "sentence_embedding"  # the output of a graph that pools by itself

Pooling = Literal["mean", "cls", "last", "max", "own"]
_POOLS: dict[Pooling, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda tokens: tokens.mean(axis=1),
    "cls": lambda tokens: tokens[:, 0],
    "last": lambda tokens: tokens[:, -1],
    "max": lambda tokens: tokens.max(axis=1),
}
_MODES: dict[str, Pooling] = {"cls_token": "cls", "lasttoken": "last", "max_tokens": "max"}


@dataclass(frozen=True)
class Recipe:
    """How a program's vectors were made. The defaults are those of program format 3."""

    pooling: Pooling = "mean"
    prefix: str = ""
    revision: str | None = None  # of a hub repository
    most_bytes: int | None = None  # of a text
    most_unknown: float = 1.0  # the share of a text that may be unknown tokens; past it, there is no vector
    needs_address: bool = False  # they came from the user's own server, so the name alone must not be called


NEW = Recipe(most_bytes=8000, most_unknown=0.5)  # no token is shorter than a byte, and hosted models take 8,192


class OnnxEmbedder:
    def __init__(self, model: Path, vocabulary: Path) -> None:
        from tokenizers import Tokenizer

        try:
            self._session = onnx_session(model, {"session.intra_op.allow_spinning": "0"})  # NumPy wants the cores too
            self._tokenizer = Tokenizer.from_file(str(vocabulary))
        except Exception as error:  # neither library has a base class for its errors
            raise SetupError(f"Cannot load the embedder {model}: {cause_of(error)}") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)
        self._unknown = set(map(self._tokenizer.token_to_id, ("[UNK]", "<unk>")))
        self.outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, texts: list[str], recipe: Recipe) -> np.ndarray:
        # Texts of one length go together. Nothing is padded, so a text's vector does not depend on its batch.
        encodings, by_length, vectors = self._encoded(texts), defaultdict(list), dict[int, np.ndarray]()
        for row, encoding in enumerate(encodings):
            by_length[len(encoding)].append(row)
        for length, rows in by_length.items():
            step = max(TOKENS_A_BATCH // max(length, 1), 1)
            for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
                tokens = np.array([encodings[row].ids for row in batch], dtype=np.int64)
                vectors.update(zip(batch, self._pooled(tokens, recipe.pooling), strict=True))
        # All text in a script that it does not know would look alike to it.
        is_read = [self._unknown_in(one) <= recipe.most_unknown * _length(one) for one in encodings]
        return np.array([vectors[row] * is_read[row] for row in range(len(texts))])

    def unread(self, texts: Sequence[str]) -> tuple[float, float]:
        """The shares of these texts' characters that are unknown tokens, and that lie past its limit."""
        encodings, total = self._encoded(texts), max(sum(map(len, texts)), 1)
        cut = sum(len(text) - _length(one) for text, one in zip(texts, encodings, strict=True) if one.overflowing)
        return sum(map(self._unknown_in, encodings)) / total, cut / total

    def _encoded(self, texts: Sequence[str]) -> list[Any]:
        return list(self._tokenizer.encode_batch([text[: 40 * MOST_TOKENS] for text in texts]))

    def _unknown_in(self, encoding: Any) -> int:
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        return sum(end - start for token, (start, end) in spans if token in self._unknown)

    def _pooled(self, tokens: np.ndarray, pooling: Pooling) -> np.ndarray:
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
        wanted = {given.name: inputs[given.name] for given in self._session.get_inputs()}
        [output] = self._session.run([POOLED if pooling == "own" else self.outputs[0]], wanted)
        pooled: np.ndarray = output if output.ndim == 2 else _POOLS[pooling](output)
        return pooled


_loaded = cache(OnnxEmbedder)


def _length(encoding: Any) -> int:
    """The characters that it covers."""
    return max((int(end) for _, end in encoding.offsets), default=0)


def _in_folder(folder: Path) -> Path:
    models = [path for path in (folder / "onnx/model.onnx", folder / "model.onnx") if path.is_file()]
    if not models or not (folder / "tokenizer.json").is_file():
        raise InputError(f"The embedder's folder {folder} needs tokenizer.json, and model.onnx or onnx/model.onnx.")
    return models[0]


def from_folder(folder: Path, recipe: Recipe | None) -> tuple[OnnxEmbedder, Recipe]:
    embedder = _loaded(_in_folder(folder), folder / "tokenizer.json")
    return embedder, recipe or _recipe_of(embedder, folder.name, lambda file: folder / file)


def from_hub(repo: str, recipe: Recipe | None) -> tuple[OnnxEmbedder, Recipe]:
    try:
        model = _fetched(repo, "onnx/model.onnx", recipe.revision if recipe else None)
        revision = model.parents[1].name
        vocabulary = _fetched(repo, "tokenizer.json", revision)
        for name in () if repo == DEFAULT_EMBEDDER else _weight_files(model):
            _fetched(repo, f"onnx/{name}", revision)
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise SetupError(
            f"Could not fetch the embedder {repo}: {cause_of(error)} With no internet, copy its onnx/model.onnx and "
            "tokenizer.json into a folder, and name that with --embedder or DEMUR_EMBEDDER."
        ) from None
    embedder = _loaded(model, vocabulary)
    if recipe or repo == DEFAULT_EMBEDDER:
        return embedder, recipe or replace(NEW, revision=revision)
    # A conversion to ONNX often leaves these settings behind, in the repository that its config.json names.
    original = str(_settings(_if_there(repo, "config.json", revision)).get("_name_or_path"))
    found = _recipe_of(embedder, repo, lambda file: _if_there(repo, file, revision) or _if_there(original, file, None))
    return embedder, replace(found, revision=revision)


def files_of(name: str, recipe: Recipe) -> dict[str, Path]:
    """All that it needs to run, by their names in a folder of their own."""
    model = _in_folder(Path(name)) if Path(name).is_dir() else _fetched(name, "onnx/model.onnx", recipe.revision)
    home = Path(name) if Path(name).is_dir() else model.parents[1]
    weights = {file: model.parent / file for file in _weight_files(model)}
    return {"model.onnx": model, "tokenizer.json": home / "tokenizer.json", **weights}


def _recipe_of(embedder: OnnxEmbedder, name: str, find: Callable[[str], Path | None]) -> Recipe:
    """From the files that sentence-transformers writes."""
    modes, settings = _settings(find("1_Pooling/config.json")), _settings(find("config_sentence_transformers.json"))
    chosen = [
        pool
        for mode, pool in _MODES.items()
        if modes.get(f"pooling_mode_{mode}") or modes.get("pooling_mode") in (mode, pool)
    ]
    prompts = {task.lower(): prompt for task, prompt in (settings.get("prompts") or {}).items()}
    tasks = ("classification", str(settings.get("default_prompt_name")).lower(), "query")
    usual = "query: " * bool(re.search(r"\be5-(?:small|base|large)(?!-instruct)", name))  # only E5's model card says so
    prefix = next(filter(None, map(prompts.get, tasks)), usual)
    return replace(NEW, pooling="own" if POOLED in embedder.outputs else chosen[0] if chosen else "mean", prefix=prefix)


def _settings(path: Path | None) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path and path.is_file() else {}


def _weight_files(model: Path) -> set[str]:
    import onnx

    tensors = onnx.load(model, load_external_data=False).graph.initializer
    return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


def _fetched(repo: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repo, file, revision=revision)  # so that a server need not reach the hub to start
    return Path(cached if isinstance(cached, str) else hf_hub_download(repo, file, revision=revision))


def _if_there(repo: str, file: str, revision: str | None) -> Path | None:
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    try:
        return _fetched(repo, file, revision) if re.fullmatch(r"\w[\w.-]*/[\w.-]+", repo) else None
    except (EntryNotFoundError, HfHubHTTPError):
        return None
