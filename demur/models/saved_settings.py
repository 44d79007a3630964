"""An LM's settings beyond temperature and length, such as `top_p` or `thinking`: given, saved and applied again."""

import json
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

import dspy
from dspy.clients.requests import CLIENT_KEYS
from dspy.lm15 import CacheConfig

from demur.errors import InputError
from demur.models.pickling import without_secrets

SettingsLike: TypeAlias = Mapping[str, Any] | Sequence[str] | None

# How DSPy reaches a model, which decides the form of the request. The other settings are sent in it.
ROUTE = {"model_type": ("auto", "chat", "responses", "text"), "engine": ("auto", "lm15", "litellm")}
_ATTRIBUTES = (*ROUTE, "use_developer_role")
_ON_THE_CARD = {"temperature": "--temperature", "max_tokens": "--max-tokens", "max_completion_tokens": "--max-tokens"}
_CONNECTION = CLIENT_KEYS - {"api_version", "custom_llm_provider"}
_PYTHONS = {"True": True, "False": False, "None": None}
_NOT_MISSED = {*_ON_THE_CARD, "api_key", "api_base", "base_url", "timeout", "rollout_id"}


def savable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are plain JSON, and can neither hold a secret nor send the requests elsewhere."""
    kept = {}
    for name, value in without_secrets(settings).items():
        if name in (*_CONNECTION, *_NOT_MISSED) or value not in ROUTE.get(name, [value]):
            continue
        try:
            text = json.dumps(asdict(value) if isinstance(value, CacheConfig) else value, allow_nan=False)
        except (TypeError, ValueError):
            continue
        if "://" not in text or name == "response_format":
            kept[name] = json.loads(text)
    return kept


def settings_of(lm: dspy.BaseLM) -> dict[str, Any]:
    own = {name: value for name, value in lm.kwargs.items() if value is not None and name not in _NOT_MISSED}
    kept = savable(own)
    if lost := [name for name in own if name not in kept or without_secrets({name: own[name]}) != {name: own[name]}]:
        warnings.warn(
            f"A saved program leaves out {', '.join(sorted(lost))} of {lm.model}: it holds no secret, address or "
            "object. If that is needed, give the LM again with demur.load(path, lm=…).",
            stacklevel=2,
        )
    if getattr(lm, "use_developer_role", False):
        kept["use_developer_role"] = True
    if lm.engine == "litellm":
        kept["engine"] = lm.engine
    return kept


def applied(lm: dspy.BaseLM, settings: Mapping[str, Any]) -> dspy.BaseLM:
    """A copy. None removes a setting. A custom engine has its own route."""
    is_routed = isinstance(lm.engine, str)
    lm = lm.copy(**{name: value for name, value in settings.items() if name in _ATTRIBUTES and value and is_routed})
    for name, value in settings.items():
        if value is None:
            lm.kwargs.pop(name, None)
        elif name not in _ATTRIBUTES and (is_routed or name not in CLIENT_KEYS):
            lm.kwargs[name] = CacheConfig(**value) if name == "prompt_cache" else value
    return lm


def merged(*settings: Mapping[str, Any]) -> dict[str, Any]:
    """The last counts, and None removes one."""
    together = {name: value for one in settings for name, value in one.items()}
    return {name: value for name, value in together.items() if value is not None}


def given_for(model: str, given: SettingsLike) -> dict[str, Any]:
    """From a mapping, or from flags that are each NAME=VALUE or MODEL:NAME=VALUE."""
    named = [(*key.rpartition(":")[::2], value) for key, value in _parsed(given).items()]
    settings = {name: value for owner, name, value in sorted(named, key=lambda one: one[0]) if _means(owner, model)}
    for name, value in settings.items():
        if name in _ON_THE_CARD:
            raise InputError(f"Give {name} as {_ON_THE_CARD[name]}, and not as a --setting.")
        if value is not None and savable({name: value}).get(name) != value:
            raise InputError(
                f"--setting {name} cannot be saved: a program holds no secret or address, and only values that DSPy "
                "knows for model_type and engine. Keys come from the environment."
            )
    return settings


def check_owners(given: SettingsLike, models: Collection[str]) -> None:
    for owner in (key.rpartition(":")[0] for key in _parsed(given)):
        if not any(_means(owner, model) for model in models):
            raise InputError(f"--setting names the model {owner!r}, and the models are {', '.join(models)}.")


def _means(owner: str, model: str) -> bool:
    return owner in ("", model) or model.endswith(f"/{owner}")


def _parsed(given: SettingsLike) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    settings = {}
    for flag in [given] if isinstance(given, str) else given or ():
        name, _, text = (part.strip() for part in flag.partition("="))
        if not name or not text:
            raise InputError(f"--setting is NAME=VALUE, such as reasoning_effort=high; got {flag!r}.")
        try:
            settings[name] = json.loads(text)
        except ValueError as error:
            if text[0] in "{[":
                raise InputError(f"--setting {name} is not valid JSON: {error}.") from None
            settings[name] = _PYTHONS.get(text, text)
    return settings
