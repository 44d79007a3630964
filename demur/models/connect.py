"""From `--model` and `--api-base`, or a DSPy LM, to a model that is ready to call."""

import os
import platform
import re
import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias
from urllib.parse import urlsplit

import dspy
from dspy.clients.backend_selection import resolve
from dspy.clients.engines.lm15_engine import AsyncLM15Engine, LM15Engine, timeouts_for
from dspy.clients.requests import build_request
from dspy.lm15 import LM15Error, RouterConfig

from demur.errors import InputError, SetupError
from demur.files import cache_folder
from demur.models import weights
from demur.models.cache import ReplyCache
from demur.models.embedded import engine_for
from demur.models.failures import cause_of
from demur.models.meter import Meter, Purse
from demur.models.model import NO_MODEL, Model, ModelCard, SharedKeys, address_in_environment
from demur.models.pickling import bare_address
from demur.models.prices import price_of
from demur.models.run import Run
from demur.models.saved_settings import SettingsLike, applied, given_for, merged, settings_of
from demur.models.settings import OPENAI_THINKER, SAMPLING, Defaults, defaults_for, listed_defaults

ModelLike: TypeAlias = str | os.PathLike[str] | dspy.BaseLM | None

EMBEDDED = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TIMEOUT_SECONDS = 120.0
THINKING_TIMEOUT_SECONDS = 900.0


def generation_defaults(name: str) -> tuple[float | None, int]:
    """Temperature and output tokens, going by the name alone."""
    return defaults_for(name, hosted=False)[:2]


# The two smaller ones answer at chance, and serve the tests.
_CONVERTIBLE = re.compile(r"HuggingFaceTB/SmolLM2-(?:135M|360M|1\.7B)-Instruct")
_SERVER_PREFIX = re.compile(r"^(?:openai|hosted_vllm|ollama|ollama_chat)/")


def connect(
    model: ModelLike = None,
    api_base: str | None = None,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
    shared_keys: SharedKeys = "any",
    engine: str | None = None,
    settings: SettingsLike = None,
) -> Model:
    """A model as an application calls it: nothing is cached or counted."""
    if isinstance(model, Model):
        return model
    if isinstance(model, dspy.BaseLM):
        if api_base:
            raise InputError("Give the address to the dspy.LM itself, or name the model with a string.")
        given = given_for(model.model, settings)
        return _checked(_wrapped(applied(model, given), temperature, max_tokens, shared_keys), given)

    if api_base and not model:
        raise InputError("--api-base needs --model too: the name that the server knows its model by.")
    name, api_base = os.fspath(model or EMBEDDED), address_of(model, api_base)
    hosted, given = not api_base and not is_local(name), merged(given_for(name, settings))
    defaults = defaults_for(name, hosted=hosted, settings=given)
    card = _card(name, defaults, temperature, max_tokens, given)
    timeout = timeout or (THINKING_TIMEOUT_SECONDS if defaults.thinks else TIMEOUT_SECONDS)
    if api_base:
        made = _on_server(replace(card, shared_keys=shared_keys), api_base, timeout)
    else:
        made = _local(card, engine) if is_local(name) else _hosted(card, timeout)
    made.listed_defaults = _if_listed(name, hosted=hosted)
    address = bare_address(api_base)
    made.remake = partial(_again, made.card, address, timeout, had_credentials=address != (api_base or None))
    return _checked(made, given)


def _checked(model: Model, settings: Mapping[str, Any]) -> Model:
    """A setting that DSPy turns down would fail every question."""
    try:
        if settings:
            build_request(model, "Hello")
    except (dspy.LMError, TypeError, ValueError) as error:
        raise InputError(
            f"{model.card.name} cannot be sent {', '.join(settings)} as given: {cause_of(error)}"
        ) from None
    return model


def _again(card: ModelCard, address: str | None, timeout: float, *, had_credentials: bool) -> Model:
    """After unpickling, credentials come from the environment, and so may an address that holds them."""
    return reconnect(card, None, (had_credentials and _address_for(card)) or address, timeout=timeout)


def reconnect(
    card: ModelCard,
    model: ModelLike = None,
    api_base: str | None = None,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = None,
    settings: SettingsLike = None,
) -> Model:
    """The model that a saved program names, unless `model` is another.

    Text meant for a private server never falls through to a public API of the same name.
    """
    if card == NO_MODEL and model in (None, card.name):
        return no_model()
    reach = partial(connect, timeout=timeout, shared_keys=card.shared_keys)
    if not is_named_on(card, model):
        return reach(model, api_base, temperature=temperature, max_tokens=max_tokens, settings=settings)
    if card.needs_address:
        own_address = own_variable("DEMUR_API_BASE", card.name)
        api_base = api_base or _address_for(card)
        if not api_base and not address_in_environment(card.name):
            raise InputError(
                f"This program was compiled for {card.name} on your own server, and does not store the address. "
                f"Give it with --api-base or {own_address if card.shared_keys == 'none' else 'DEMUR_API_BASE'}, or in "
                "Python with api_base= or lm=."
            )
    card = replace(card, settings=merged(card.settings, given_for(card.name, settings)))
    own = reach(card.name, api_base, engine=_engine_of(card), settings=card.settings)
    return own.as_recorded(_with_settings(card, temperature, max_tokens))


def is_named_on(card: ModelCard, model: ModelLike) -> bool:
    return model is None or (isinstance(model, str) and _same_name(model, card.name))


def address_of(model: ModelLike, given: str | None = None) -> str | None:
    """The model's server, if it has one. An empty address says that it has none, whatever its variable holds."""
    if isinstance(model, dspy.BaseLM):
        return (
            model.address if isinstance(model, Model) else model.kwargs.get("api_base") or model.kwargs.get("base_url")
        )
    return os.environ.get(own_variable("DEMUR_API_BASE", os.fspath(model))) if model and given is None else given


def _address_for(card: ModelCard) -> str | None:
    shared = os.environ.get("DEMUR_API_BASE") if card.shared_keys != "none" else None
    return address_of(card.name) or shared


def own_variable(shared: str, model: str) -> str:
    """The environment variable that holds one model's key or address, such as DEMUR_API_KEY_OPENAI_SMALL."""
    return f"{shared}_{re.sub(r'[^A-Za-z0-9]+', '_', model).strip('_').upper()}"


def no_model() -> Model:
    """Stands where a model would, for a memory that answers alone."""
    absent = Model(dspy.LM("local/none", engine=_Absent(), cache=False, num_retries=0), NO_MODEL)
    absent.remake = no_model
    return absent


class _Absent:
    def complete(self, request: object) -> NoReturn:
        raise SetupError("This program answers from its memory alone. Name a model for anything else with --model.")


def for_run(model: Model, *, max_calls: int | None = None, cache: bool = True, purse: Purse | None = None) -> Model:
    """A copy whose calls are cached and counted, and which stops the run when it cannot work."""
    metered: Model = model.copy()
    # Nothing says which weights are behind a custom engine, so its replies are not kept past this run.
    lasting = cache and model.is_identifiable
    metered.run = Run(meter_for(model.card, purse, max_calls), lasting_cache() if lasting else ReplyCache())
    return metered


def meter_for(card: ModelCard, purse: Purse | None, max_calls: int | None = None) -> Meter:
    price = price_of(card)
    if purse and purse.max_cost is not None and price is None:
        raise InputError(
            f"--max-cost needs the price of {card.name}, and only models in DSPy's price list, at their "
            "provider's own address, have one. Cap this run with --max-calls and --max-tokens."
        )
    return Meter(max_calls, purse=purse, price=price)


def for_application(model: Model, *, cache: bool) -> Model:
    """For a batch of decisions: a wrong key or model stops it, but an outage only turns decisions into refusals."""
    metered: Model = model.copy()
    metered.run = Run(Meter(endures_outages=True), lasting_cache() if cache else None)
    return metered


def lasting_cache() -> ReplyCache:
    try:
        path = cache_folder() / "replies.sqlite"
        return ReplyCache(path)
    except OSError as error:
        problem = f"The cache folder {error.filename} cannot be made ({error.strerror})."
    except sqlite3.OperationalError as error:
        problem = f"The cache {path} cannot be written ({error})."
    except sqlite3.DatabaseError as error:
        raise InputError(f"The cache {path} cannot be used ({error}). Delete it, or pass --no-cache.") from None
    raise InputError(f"{problem} Set DEMUR_CACHE_DIR to another folder, or pass --no-cache.")


def default_threads(model: Model) -> int:
    """llama.cpp takes one call at a time."""
    return 1 if _engine_of(model.card) == "llama.cpp" or model.card == NO_MODEL else 8


def same_model(first: ModelCard, second: ModelCard) -> bool:
    if first.weights or second.weights:
        return first.weights == second.weights
    return _same_name(first.name, second.name)


def _same_name(first: str, second: str) -> bool:
    return _SERVER_PREFIX.sub("", first) == _SERVER_PREFIX.sub("", second)


def is_local(name: str) -> bool:
    return name.lower().endswith((".gguf", f"-{weights.ONNX}")) or bool(_CONVERTIBLE.fullmatch(name))


def _speaks_chat(name: str) -> bool:
    """DSPy would post these to /responses, which most compatible servers lack."""
    return name.startswith("openai/") and not OPENAI_THINKER.search(name)


def _card(
    name: str, defaults: Defaults, temperature: float | None, max_tokens: int | None, settings: dict[str, Any]
) -> ModelCard:
    """A setting that the user gives is tried, whatever DSPy's list says."""
    takes_none = defaults.temperature is None and temperature is None
    rejects = tuple(one for one in SAMPLING if takes_none and one not in settings)
    card = ModelCard(name, False, None, defaults.temperature, defaults.max_tokens, rejects=rejects, settings=settings)
    return _with_settings(card, temperature, max_tokens)


def _if_listed(name: str, *, hosted: bool) -> Defaults | None:
    listed = listed_defaults(name, hosted=hosted)
    return None if listed == listed_defaults(name, hosted=False) else listed


def _with_settings(card: ModelCard, temperature: float | None, max_tokens: int | None) -> ModelCard:
    temperature = card.temperature if temperature is None else float(temperature)
    return replace(card, temperature=temperature, max_tokens=max_tokens or card.max_tokens)


def _wrapped(lm: dspy.BaseLM, temperature: float | None, max_tokens: int | None, shared_keys: SharedKeys) -> Model:
    if lm.model_type == "auto" and _speaks_chat(lm.model):
        lm = lm.copy(model_type="chat")  # as when it is named, so that both send the same requests
    own, settings = lm.kwargs, settings_of(lm)
    custom = bool(address_of(lm)) or not isinstance(lm.engine, str)
    if isinstance(lm.engine, str) and not _is_reached_by_name(lm, settings):
        settings["model_type"] = lm.model_type
    defaults = defaults_for(lm.model, hosted=not custom, settings=settings)
    temperature = own.get("temperature") if temperature is None else temperature
    max_tokens = max_tokens or own.get("max_tokens") or own.get("max_completion_tokens")
    card = _card(lm.model, defaults, temperature, max_tokens, settings)
    card = replace(card, needs_address=True, shared_keys=shared_keys) if custom else card
    made = Model(lm, card, key_variable=_key_variable(lm))
    made.listed_defaults = _if_listed(lm.model, hosted=not custom)
    return made


def _is_reached_by_name(lm: dspy.BaseLM, settings: Mapping[str, Any]) -> bool:
    """Whether its name, with any address, would have given the same requests. A named server is spoken to as chat."""
    if address_of(lm):
        return lm.model_type == "chat" and bool(_SERVER_PREFIX.match(lm.model)) and not settings
    return bool(lm.model_type == ("chat" if _speaks_chat(lm.model) else "auto"))


def _key_variable(lm: dspy.BaseLM) -> str | None:
    """Where DSPy looks for the key, which often is not the provider's name in capitals."""
    if lm.kwargs.get("api_key") or not isinstance(lm.engine, str):
        return None
    try:
        variable: str | None = resolve(lm).env_key
    except LM15Error:
        return None
    return variable


def weights_of(card: ModelCard) -> Path:
    """The file or folder of a local model."""
    if not _CONVERTIBLE.fullmatch(card.name):
        return Path(card.name).expanduser()
    return weights.converted_to_onnx(card.name)[0] if _engine_of(card) == "onnx" else weights.converted(card.name)


def _local(card: ModelCard, engine: str | None) -> Model:
    is_converted, is_folder = bool(_CONVERTIBLE.fullmatch(card.name)), card.name.endswith(weights.ONNX)
    if is_folder or (is_converted and (engine or _fastest_engine()) == "onnx"):
        from demur.models.onnx_engine import SETTINGS, onnx_engine

        if unknown := card.settings.keys() - SETTINGS:
            raise InputError(f"The embedded model has no setting {min(unknown)}. It takes {', '.join(SETTINGS)}.")
        folder, digest = weights.in_folder(Path(card.name)) if is_folder else weights.converted_to_onnx(card.name)
        lm = dspy.LM("local/onnx", engine=onnx_engine(folder), cache=False, num_retries=0)
        return Model(applied(lm, card.settings), replace(card, weights=digest))
    path = weights.converted(card.name) if is_converted else Path(card.name).expanduser()
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Give its place with --model.")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is not a GGUF file. It may be a download that did not finish.")
    digest = weights.fingerprint(path)
    lm = dspy.LM("local/llama.cpp", engine=engine_for(path.resolve(), digest), cache=False, num_retries=0)
    return Model(applied(lm, card.settings), replace(card, weights=digest))


def _fastest_engine() -> str:
    """llama.cpp runs on the GPU of Apple's own chips."""
    has_metal = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    engine = os.environ.get("DEMUR_ENGINE") or ("llama.cpp" if has_metal else "onnx")
    if engine not in ("onnx", "llama.cpp"):
        raise InputError(f"DEMUR_ENGINE is onnx or llama.cpp, not {engine!r}.")
    return engine


def _engine_of(card: ModelCard) -> str | None:
    """The two engines round differently, so a program stays on the one that it was calibrated on."""
    return card.weights and ("onnx" if card.weights.startswith("onnx") else "llama.cpp")


def checked_address(api_base: str) -> str:
    address = urlsplit(api_base)
    if address.scheme not in ("http", "https") or not address.hostname:
        raise InputError("--api-base must be an address such as http://localhost:8000/v1.")
    return api_base.rstrip("/")


def server_key(name: str, shared_keys: SharedKeys, providers: str | None = "OPENAI_API_KEY") -> tuple[str, str]:
    """The key for a model on the user's own server, and where it comes from. `providers` is its protocol's variable."""
    own = own_variable("DEMUR_API_KEY", name)
    shared = {"any": ["DEMUR_API_KEY", *filter(None, [providers])], "demur": ["DEMUR_API_KEY"], "none": []}[shared_keys]
    key = next(filter(None, map(os.environ.get, (own, *shared))), "no-key-needed")
    return key, own if os.environ.get(own) or not shared else " or ".join(shared)


def _on_server(card: ModelCard, api_base: str, timeout: float) -> Model:
    url, card = checked_address(api_base), replace(card, needs_address=True)
    if "model_type" in card.settings:  # it was measured on DSPy's own route, which need not be chat
        lm = applied(dspy.LM(card.name, api_base=url, timeout=timeout, cache=False), card.settings)
        key, variable = server_key(card.name, card.shared_keys, _key_variable(lm))
        return Model(lm.copy(api_key=key), card, address=url, key_variable=variable)
    key, variable = server_key(card.name, card.shared_keys)
    # DSPy's vLLM route sends `max_tokens`, which every server knows; Ollama ignores OpenAI's newer name for it.
    route = "openai" if OPENAI_THINKER.search(card.name) else "hosted_vllm"
    name = card.name if _SERVER_PREFIX.match(card.name) else f"{route}/{card.name}"
    # Through DSPy's own routing, every call would search its whole price list for this model, at thrice the CPU time.
    provider = LM15Engine(model_type="chat").resolve(name).provider
    config = RouterConfig(api_keys={provider: key}, base_urls={provider: url}, timeouts=timeouts_for(timeout))
    lm = dspy.LM(name, "chat", engine=LM15Engine(config), async_engine=AsyncLM15Engine(config), cache=False)
    return Model(applied(lm, card.settings), card, address=url, key_variable=variable)


def _hosted(card: ModelCard, timeout: float) -> Model:
    if not card.name.partition("/")[2]:
        raise InputError(
            f"Unknown model {card.name!r}. Give provider/name (such as openai/gpt-4o-mini), a .gguf file, "
            "or add --api-base for your own server."
        )
    lm = dspy.LM(card.name, "chat" if _speaks_chat(card.name) else "auto", timeout=timeout, cache=False)
    lm = applied(lm, card.settings)
    return Model(lm, card, key_variable=_key_variable(lm))
