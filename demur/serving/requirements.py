"""The packages that an export needs, pinned to the versions that it was made with."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version

import dspy
from dspy.clients.backend_selection import select_backend
from dspy.clients.requests import build_request
from dspy.lm15 import LM15Error

from demur.models.card import NO_MODEL, ModelCard
from demur.models.hosted_embedder import HOSTED
from demur.models.saved_settings import applied
from demur.programs.program import Program
from demur.programs.skills.module import held_lms, module_of
from demur.programs.skills.recall import memory_of

ALWAYS = ("mlflow", "dspy", "filelock", "numpy", "pandas", "platformdirs", "pyarrow", "pydantic", "rich")
FOR_A_LOCAL_MODEL: tuple[str, ...] = ("huggingface-hub", "ml-dtypes", "safetensors", "xllamacpp", "gguf")
FOR_A_LOCAL_MODEL += ("jinja2", "llguidance", "onnx", "onnxruntime", "scipy", "tokenizers")
FOR_A_LOCAL_EMBEDDER = ("onnx", "onnxruntime", "tokenizers", "huggingface-hub")


def requirements_of(program: Program, further: Iterable[str]) -> list[str]:
    names = [*ALWAYS, *further, *FOR_A_LOCAL_MODEL * any(card.weights for card in program.cards)]
    if memory := memory_of(program):
        embedders = ("openai",) if HOSTED.fullmatch(memory.embedder_name) else FOR_A_LOCAL_EMBEDDER
        names += ["scipy", *embedders * bool(memory.index.mix.embedded_views)]
    lms = [applied(dspy.LM(card.name), card.settings) for card in program.cards if _is_routed_by_dspy(card)]
    if skill := module_of(program):
        lms += held_lms(skill.module)
    extras = {"dspy": "[litellm]"} if any(map(_needs_litellm, lms)) else {}
    return [f"{name}{extras.get(name, '')}=={version(name)}" for name in dict.fromkeys(names)]


def _is_routed_by_dspy(card: ModelCard) -> bool:
    """A local model is not, nor one on the user's own chat server."""
    return card != NO_MODEL and (card.is_hosted or "model_type" in card.settings)


def _needs_litellm(lm: dspy.BaseLM) -> bool:
    """For a provider or a setting that DSPy does not know itself."""
    with suppress(dspy.LMError, LM15Error):
        return isinstance(lm.engine, str) and not select_backend(lm, request=build_request(lm, "Hello")).native
    return False
