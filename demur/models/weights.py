"""Fetch a SmolLM2 checkpoint and convert it to 8 bits, once, for the engine that will run it."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from demur.console import say
from demur.errors import InputError, ModelError
from demur.files import cache_folder, write_text
from demur.models.gguf_file import write_gguf

CHECKPOINT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
ONNX = "onnx1"  # names the way that the graph rounds; programs are calibrated on it, so a change needs a new name

Checkpoint = dict[str, Path]


def converted(repo: str) -> Path:
    """The GGUF file for a Hugging Face repository, made on first use."""
    return _made_once(repo, "q8_0.gguf", write_gguf)


def converted_to_onnx(repo: str) -> tuple[Path, str]:
    """The folder for ONNX Runtime, made on first use, and its fingerprint."""
    return in_folder(_made_once(repo, ONNX, _write_onnx))


def in_folder(folder: Path) -> tuple[Path, str]:
    if not (folder / "fingerprint").is_file():
        raise InputError(f"There is no converted model at {folder}. Give its place with --model.")
    return folder, (folder / "fingerprint").read_text(encoding="ascii")


def _made_once(repo: str, ending: str, write: Callable[[Checkpoint, Path], None]) -> Path:
    path = cache_folder() / "models" / f"{repo.rpartition('/')[2]}-{ending}"
    if path.exists():  # then the folder may be read-only
        return path
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_name(f"{path.name}.lock")):
        if not path.exists():
            say(f"Fetching {repo} from huggingface.co. This happens once.")
            checkpoint = _download(repo)
            say(f"Converting it to 8 bits in {path.parent}, which takes about a minute.")
            scratch = path.with_name(f".{path.name}.partial")
            shutil.rmtree(scratch, ignore_errors=True)  # from a conversion that was killed
            scratch.mkdir()
            try:
                write(checkpoint, scratch / path.name)
                (scratch / path.name).rename(path)
            finally:
                shutil.rmtree(scratch)
    return path


def _write_onnx(checkpoint: Checkpoint, folder: Path) -> None:
    from demur.models.onnx_graph import write_graph

    folder.mkdir()
    tensors = checkpoint["model.safetensors"]
    write_graph(tensors, json.loads(checkpoint["config.json"].read_bytes()), folder / "model.onnx")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(checkpoint[name], folder / name)
    # Of the checkpoint, since the last bit of a rotated weight may differ from machine to machine.
    (folder / "fingerprint").write_text(f"{ONNX}-{fingerprint(tensors)}", encoding="ascii")


def fingerprint(path: Path) -> str:
    """The SHA-256 of a weights file, worked out again only when the file has changed."""
    stat = path.stat()
    state = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    note = Path("fingerprints", hashlib.sha256(state.encode()).hexdigest())
    with suppress(OSError):  # a container may have no folder to write to
        if known := (cache_folder() / note).read_text(encoding="utf-8"):
            return known
    with path.open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()
    with suppress(OSError):  # the note only saves time
        write_text(cache_folder() / note, digest)
    return digest


def _download(repo: str) -> Checkpoint:
    from huggingface_hub import hf_hub_download

    try:
        return {name: Path(hf_hub_download(repo, name)) for name in CHECKPOINT_FILES}
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise ModelError(
            f"Could not download {repo}: {str(error).strip().partition(chr(10))[0]}\n"
            "Check that huggingface.co can be reached (HTTPS_PROXY and HF_ENDPOINT are honoured) and that 6 GB of "
            "disk is free, then run the same command again. Or use another model: --model file.gguf, or "
            "--model NAME --api-base URL."
        ) from error
