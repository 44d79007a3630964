"""A DSPy engine that runs a GGUF file in this process, on llama.cpp, and what the local engines share."""

import os
import secrets
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dspy import lm15

from demur.errors import SetupError

CONTEXT_TOKENS = 8192
_SAMPLING = ("top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
SLOTS = 6  # prompt prefixes kept in memory at once: the chain alone alternates between three


class LlamaEngine:
    def __init__(self, weights: Path) -> None:
        self.weights = weights
        self._lock = threading.Lock()
        self._server: Any = None
        self._slots: dict[object, int] = {}  # by prompt prefix, least recently used first

    def complete(self, request: lm15.Request) -> lm15.Response:
        messages = messages_of(request)
        config = request.config
        body = {
            "messages": messages,
            "temperature": config.temperature,
            "max_tokens": config.max_tokens,
            "stop": list(config.stop),
            **{name: getattr(config, name) for name in _SAMPLING if getattr(config, name) is not None},
            **(config.extensions or {}),
        }
        if config.response_format:  # llama.cpp holds the reply to a schema given this way, or else to any JSON
            body["response_format"] = {"type": "json_object", "schema": config.response_format.get("schema", {})}
        if config.logprobs:
            body |= {"logprobs": True, "top_logprobs": config.logprobs}
        with self._lock:
            self._server = self._server or self._start()
            reply = self._server.handle_chat_completions(body | {"id_slot": self._slot_for(messages)})
        if error := reply.get("error"):  # llama.cpp returns its errors
            too_long = error.get("type") == "exceed_context_size_error"
            raise (lm15.ContextLengthError if too_long else lm15.ProviderError)(error["message"])
        if reply["choices"][0]["finish_reason"] == "length":
            reply["choices"][0]["finish_reason"] = finish_at_limit(config)
        return lm15.response_from_openai_chat(reply, model=request.model)

    def _slot_for(self, messages: list[dict[str, Any]]) -> int:
        """Send prompts with the same instructions and demonstrations to one slot, which reads those only once."""
        question = max(index for index, message in enumerate(messages) if message["role"] == "user")
        prefix = tuple(message["content"] for message in messages[:question])
        if prefix not in self._slots and len(self._slots) < SLOTS:
            slot = len(self._slots)
        else:
            slot = self._slots.pop(prefix if prefix in self._slots else next(iter(self._slots)))
        self._slots[prefix] = slot
        return slot

    def _start(self) -> Any:
        try:
            import xllamacpp
        except ImportError as error:
            remedy = "Install the package xllamacpp again."
            if "libgomp" in str(error):
                remedy = "Install OpenMP: `apt install libgomp1`, or `dnf install libgomp`."
            raise SetupError(f"llama.cpp, which runs local models, could not start ({error}). {remedy}") from None

        params = xllamacpp.CommonParams()
        params.model.path = str(self.weights)
        params.n_ctx = CONTEXT_TOKENS
        params.n_parallel = SLOTS
        params.kv_unified = True  # the slots share the context, so that one long prompt can have all of it
        params.cache_ram_mib = 0
        params.cache_idle_slots = False
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = cores()
        params.verbosity = 0
        params.api_keys = [secrets.token_hex()]  # the server also listens on a loopback port; lock that door
        try:
            return xllamacpp.Server(params)
        except RuntimeError as error:
            raise SetupError(f"llama.cpp could not load {self.weights}: {error}") from error


@cache
def engine_for(weights: Path, fingerprint: str) -> LlamaEngine:
    """One engine for each file, however many programs use it."""
    return LlamaEngine(weights)


def messages_of(request: lm15.Request) -> list[dict[str, Any]]:
    system = [{"role": "system", "content": request.system}] if request.system else []
    return [*system, *({"role": message.role, "content": message.text} for message in request.messages)]


def finish_at_limit(config: lm15.Config) -> str:
    """A request for one token wants its probabilities, and is not cut short. DSPy would warn of each."""
    return "stop" if config.max_tokens == 1 else "length"


def onnx_session(model: Path | bytes, settings: Mapping[str, str]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    for name, value in settings.items():
        options.add_session_config_entry(name, value)
    return onnxruntime.InferenceSession(model, options)


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("DEMUR_CORES") or min(available, 8))  # past 8, memory bandwidth is the limit
