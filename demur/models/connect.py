"""From `--model` and `--api-base`, or a DSPy LM, to a model that is ready to call."""

import os
import re
import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeAlias
from urllib.parse import urlsplit

import dspy
from dspy.clients.engines.lm15_engine import LM15Engine, timeouts_for
from dspy.lm15 import RouterConfig

from demur.errors import InputError, SetupError
from demur.files import cache_folder
from demur.models import weights
from demur.models.cache import ReplyCache
from demur.models.embedded import engine_for
from demur.models.meter import Meter
from demur.models.model import NO_MODEL, Model, ModelCard, SharedKeys, address_in_environment
from demur.models.run import Run

ModelLike: TypeAlias = str | os.PathLike[str] | dspy.BaseLM | None

EMBEDDED = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TIMEOUT_SECONDS = 120.0
THINKING_TIMEOUT_SECONDS = 900.0
_SHARED_KEYS = {"any": ("DEMUR_API_KEY", "OPENAI_API_KEY"), "demur": ("DEMUR_API_KEY",), "none": ()}
_CONVERTIBLE = re.compile(r"HuggingFaceTB/SmolLM2-(?:135M|360M|1\.7B)-Instruct")
_SERVER_PREFIX = re.compile(r"^(?:openai|hosted_vllm|ollama|ollama_chat)/")
_OPENAI_THINKER = re.compile(r"(?:^|/)(?:o[1-9](?:-|$)|gpt-5(?!.*-chat))", re.IGNORECASE)
_OPEN_THINKER = re.compile(r"deepseek-(?:r1|reasoner)|qwq|thinking", re.IGNORECASE)


def generation_defaults(name: str) -> tuple[float, int]:
    """Temperature and output tokens: reasoning models run as their makers advise, all others greedily."""
    if _OPENAI_THINKER.search(name):
        return 1.0, 25_000
    return (0.6, 32_768) if _OPEN_THINKER.search(name) else (0.0, 4096)


def connect(
    model: ModelLike = None,
    api_base: str | None = None,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
    shared_keys: SharedKeys = "any",
) -> Model:
    """A model as an application calls it: nothing is cached or counted."""
    if isinstance(model, Model):
        return model
    if isinstance(model, dspy.BaseLM):
        if api_base:
            raise InputError("Give the address to the dspy.LM itself, or name the model with a string.")
        return _wrapped(model, temperature, max_tokens)

    if api_base and not model:
        raise InputError("--api-base needs --model too: the name that the server knows its model by.")
    name = os.fspath(model or EMBEDDED)
    card = _card(name, temperature, max_tokens)
    card = replace(card, shared_keys=shared_keys) if api_base else card
    if not api_base and is_local(name):
        return _local(card)
    timeout = timeout or (TIMEOUT_SECONDS if generation_defaults(name)[0] == 0 else THINKING_TIMEOUT_SECONDS)
    return _on_server(card, api_base, timeout) if api_base else _hosted(card, timeout)


def reconnect(
    card: ModelCard,
    model: ModelLike = None,
    api_base: str | None = None,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
) -> Model:
    """The model that a saved program names, unless `model` is another.

    Text meant for a private server never falls through to a public API of the same name.
    """
    if card == NO_MODEL and model in (None, card.name):
        return no_model()
    if model is not None and not (isinstance(model, str) and _same_name(model, card.name)):
        return connect(model, api_base, temperature=temperature, max_tokens=max_tokens, timeout=timeout)
    if card.needs_address:
        own_address = own_variable("DEMUR_API_BASE", card.name)
        api_base = api_base or os.environ.get(own_address)
        api_base = api_base or (os.environ.get("DEMUR_API_BASE") if card.shared_keys != "none" else None)
        if not api_base and not address_in_environment(card.name):
            raise InputError(
                f"This program was compiled for {card.name} on your own server, and does not store the address. "
                f"Give it with --api-base or {own_address if card.shared_keys == 'none' else 'DEMUR_API_BASE'}, or in "
                "Python with api_base= or lm=."
            )
    own = _with_settings(card, temperature, max_tokens)
    settings = {"temperature": own.temperature, "max_tokens": own.max_tokens, "timeout": timeout}
    return connect(card.name, api_base, **settings, shared_keys=card.shared_keys)  # type: ignore[arg-type]


def own_variable(shared: str, model: str) -> str:
    """The environment variable that holds one model's key or address, such as DEMUR_API_KEY_OPENAI_SMALL."""
    return f"{shared}_{re.sub(r'[^A-Za-z0-9]+', '_', model).strip('_').upper()}"


def no_model() -> Model:
    """Stands where a model would, for a memory that answers alone."""
    return Model(dspy.LM("local/none", engine=_Absent(), cache=False, num_retries=0), NO_MODEL)


class _Absent:
    def complete(self, request: object) -> NoReturn:
        raise SetupError("This program answers from its memory alone. Name a model for anything else with --model.")


def for_run(model: Model, *, max_calls: int | None = None, cache: bool = True) -> Model:
    """A copy whose calls are cached and counted, and which stops the run when it cannot work."""
    metered: Model = model.copy()
    # Nothing says which weights are behind a custom engine, so its replies are not kept past this run.
    lasting = cache and model.is_identifiable
    metered.run = Run(Meter(max_calls), _lasting_cache() if lasting else ReplyCache())
    return metered


def for_application(model: Model, *, cache: bool) -> Model:
    """For a batch of decisions: a wrong key or model stops it, but an outage only turns decisions into refusals."""
    metered: Model = model.copy()
    metered.run = Run(Meter(endures_outages=True), _lasting_cache() if cache else None)
    return metered


def _lasting_cache() -> ReplyCache:
    path = cache_folder() / "replies.sqlite"
    try:
        return ReplyCache(path)
    except sqlite3.DatabaseError as error:
        raise InputError(f"The cache {path} cannot be used ({error}). Delete it, or pass --no-cache.") from None


def default_threads(model: Model) -> int:
    return 1 if model.prefills or model.card == NO_MODEL else 8  # llama.cpp already spreads one call over the cores


def same_model(first: ModelCard, second: ModelCard) -> bool:
    if first.weights or second.weights:
        return first.weights == second.weights
    return _same_name(first.name, second.name)


def _same_name(first: str, second: str) -> bool:
    return _SERVER_PREFIX.sub("", first) == _SERVER_PREFIX.sub("", second)


def is_local(name: str) -> bool:
    return name.lower().endswith(".gguf") or bool(_CONVERTIBLE.fullmatch(name))


def _speaks_chat(name: str) -> bool:
    """DSPy would post these to /responses, which most compatible servers lack."""
    return name.startswith("openai/") and not _OPENAI_THINKER.search(name)


def _card(name: str, temperature: float | None, max_tokens: int | None) -> ModelCard:
    default_temperature, default_tokens = generation_defaults(name)
    return _with_settings(ModelCard(name, False, None, default_temperature, default_tokens), temperature, max_tokens)


def _with_settings(card: ModelCard, temperature: float | None, max_tokens: int | None) -> ModelCard:
    temperature = card.temperature if temperature is None else float(temperature)
    return replace(card, temperature=temperature, max_tokens=max_tokens or card.max_tokens)


def _wrapped(lm: dspy.BaseLM, temperature: float | None, max_tokens: int | None) -> Model:
    if lm.model_type == "auto" and _speaks_chat(lm.model):
        lm = lm.copy(model_type="chat")  # as when it is named, so that both send the same requests
    own = lm.kwargs
    custom = bool(own.get("api_base") or own.get("base_url")) or not isinstance(lm.engine, str)
    card = _card(lm.model, own.get("temperature"), own.get("max_tokens") or own.get("max_completion_tokens"))
    return Model(lm, _with_settings(replace(card, needs_address=custom), temperature, max_tokens))


def _local(card: ModelCard) -> Model:
    path = weights.converted(card.name) if _CONVERTIBLE.fullmatch(card.name) else Path(card.name).expanduser()
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Give its place with --model.")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is not a GGUF file. It may be a download that did not finish.")
    digest = weights.fingerprint(path)
    lm = dspy.LM("local/llama.cpp", engine=engine_for(path.resolve(), digest), cache=False, num_retries=0)
    return Model(lm, replace(card, weights=digest))


def _on_server(card: ModelCard, api_base: str, timeout: float) -> Model:
    address = urlsplit(api_base)
    if address.scheme not in ("http", "https") or not address.hostname:
        raise InputError("--api-base must be an address such as http://localhost:8000/v1.")
    own, shared = own_variable("DEMUR_API_KEY", card.name), _SHARED_KEYS[card.shared_keys]
    key = next(filter(None, map(os.environ.get, (own, *shared))), "no-key-needed")
    # DSPy's vLLM route sends `max_tokens`, which every server knows; Ollama ignores OpenAI's newer name for it.
    route = "openai" if _OPENAI_THINKER.search(card.name) else "hosted_vllm"
    name = card.name if _SERVER_PREFIX.match(card.name) else f"{route}/{card.name}"
    # Through DSPy's own routing, every call would search its whole price list for this model, at thrice the CPU time.
    provider = LM15Engine(model_type="chat").resolve(name).provider
    url = api_base.rstrip("/")
    config = RouterConfig(api_keys={provider: key}, base_urls={provider: url}, timeouts=timeouts_for(timeout))
    lm = dspy.LM(name, "chat", engine=LM15Engine(config, model_type="chat"), cache=False)
    return Model(lm, replace(card, needs_address=True), address=url, key_variable=" or ".join(shared) or own)


def _hosted(card: ModelCard, timeout: float) -> Model:
    provider, _, rest = card.name.partition("/")
    if not rest:
        raise InputError(
            f"Unknown model {card.name!r}. Give provider/name (such as openai/gpt-4o-mini), a .gguf file, "
            "or add --api-base for your own server."
        )
    lm = dspy.LM(card.name, "chat" if _speaks_chat(card.name) else "auto", timeout=timeout, cache=False)
    return Model(lm, card, key_variable=f"{provider.upper()}_API_KEY")
