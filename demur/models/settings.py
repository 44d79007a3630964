"""Which settings a model is sent: what is known of it beforehand, and what its server turns down."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import dspy
from dspy.clients.model_metadata import model_info
from dspy.lm15 import Config

from demur.models.failures import is_blocked, is_too_long

OPENAI_THINKER = re.compile(r"(?:^|/)(?:o[1-9](?:-|$)|gpt-[5-9](?!.*-chat))", re.IGNORECASE)
SAMPLING = ("temperature", "top_p", "top_k")
OPTIONAL = (*SAMPLING, "seed", "frequency_penalty", "presence_penalty", "max_tokens", "logprobs")
THINKING_ROOM = 25_000
USUAL_LIMIT = 5  # on alternatives to a token, where a server has one and does not say it

_OPEN_THINKER = re.compile(r"deepseek-(?:r1|reasoner)|qwq|thinking", re.IGNORECASE)
_GEMINI_3 = re.compile(r"gemini-[3-9]|gemini-(?:pro|flash|flash-lite)-latest", re.IGNORECASE)
_THINKS_IF_ASKED = re.compile(r"claude|flash-lite|-chat", re.IGNORECASE)
_DIALS = ("reasoning", "thinking")
_SPELLINGS = {"max_tokens": r"max_?(?:completion_?|output_?)?tokens", "logprobs": r"\w*log_?probs?"}
_OBJECTS = re.compile(r"support|deprecat|invalid|allow|permit|must|may (?:not|only)|cannot|unknown|unrecog|too |not en")
_LIMIT = re.compile(r"(?:less than or equal to|<=|at most|max allowed:|between \d+ and|range \[\d+,)\s*(\d+)")


class Defaults(NamedTuple):
    temperature: float | None = 0.0
    max_tokens: int = 4096
    thinks: bool = False


def listing(name: str) -> dict[str, Any]:
    """What the list of models that ships with DSPy says of this one."""
    provider, _, rest = name.partition("/")
    return dict(model_info(provider, rest)) if rest else {}


def defaults_for(name: str, *, hosted: bool, settings: Mapping[str, Any] | None = None) -> Defaults:
    """Reasoning models run as their makers advise, all others greedily."""
    defaults, settings = listed_defaults(name, hosted=hosted), settings or {}
    is_asked_to_think = _asks_for_thinking(settings)
    # Google warns that Gemini 3 may loop below 1, and Claude takes no other temperature while it thinks.
    if defaults.temperature == 0 and (is_asked_to_think or _GEMINI_3.search(name)):
        defaults = defaults._replace(temperature=1.0)
    if is_asked_to_think or (_GEMINI_3.search(name) and not listing(name) and not _THINKS_IF_ASKED.search(name)):
        most = max(defaults.max_tokens, THINKING_ROOM, thinking_budget(settings) + Defaults().max_tokens)
        limit = listing(name).get("max_output_tokens") if hosted else None
        defaults = Defaults(defaults.temperature, min(most, limit or most), thinks=True)
    return defaults


def _asks_for_thinking(settings: Mapping[str, Any]) -> bool:
    reasoning, thinking = (one if isinstance(one := settings.get(name), Mapping) else {} for name in _DIALS)
    effort = settings.get("reasoning_effort") or reasoning.get("effort")
    return effort not in (None, "none", "off") or thinking.get("type") in ("enabled", "adaptive")


def thinking_budget(settings: Mapping[str, Any]) -> int:
    """Claude's, which the limit on a reply must exceed."""
    thinking = settings.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, Mapping) else None
    return budget if isinstance(budget, int) else 0


@lru_cache(maxsize=64)
def listed_defaults(name: str, *, hosted: bool) -> Defaults:
    """By its name and DSPy's list, which does not have a private server's model."""
    if OPENAI_THINKER.search(name):
        return Defaults(1.0, THINKING_ROOM, thinks=True)
    if _OPEN_THINKER.search(name):
        return Defaults(0.6, 32_768, thinks=True)
    listed = listing(name) if hosted else {}
    temperature = None if listed.get("supports_sampling_params") is False else 0.0
    unasked = listed.get("default_reasoning_effort") != "none" and not _THINKS_IF_ASKED.search(name)
    always = listed.get("thinking_always_on") or listed.get("thinking_on_by_default")
    if always or (listed.get("supports_reasoning") and unasked):
        return Defaults(temperature, min(THINKING_ROOM, listed.get("max_output_tokens") or THINKING_ROOM), thinks=True)
    return Defaults(temperature)


@dataclass
class Lessons:
    """What the calls so far have shown of one server. All copies of a model share it."""

    rejects: tuple[str, ...] = ()
    most_top_tokens: int | None = None
    with_tokens: set[int] = field(default_factory=set)  # hashes of the instructions whose replies had probabilities
    _accepted: set[tuple[str, object]] = field(default_factory=set)

    def accept(self, config: Config) -> None:
        self._accepted.update((name, getattr(config, name)) for name in OPTIONAL)

    def learn(self, error: dspy.LMError, config: Config) -> str | None:
        """If the error objects to an optional setting, note that, and return what changes."""
        message = error.message.lower()
        if error.status not in (400, 403, 422) or is_too_long(error) or is_blocked(error):
            return None
        for name in OPTIONAL:
            value = getattr(config, name)
            # A value that has worked is not at fault: the error may only be quoting a question about temperature.
            if value is None or (name, value) in self._accepted or not _OBJECTS.search(message):
                continue
            if not re.search(rf"\b{_SPELLINGS.get(name, name.replace('_', '_?'))}\b", message):
                continue
            stated = _LIMIT.search(message)
            most = int(stated[1]) if stated else USUAL_LIMIT if "top_logprobs" in message else value
            if name == "logprobs" and most < value:
                self.most_top_tokens = most
                return f"lists at most {most} alternatives to a token, so no more are asked for"
            self.rejects = tuple(sorted({*self.rejects, name}))
            return f"does not take the setting {name}, so it is left out"
        return None


def allowed(config: Config, rejects: tuple[str, ...], most_top_tokens: int | None) -> Config:
    """The same object, if nothing in it has to change."""
    changes: dict[str, Any] = {name: None for name in rejects if name in OPTIONAL and getattr(config, name) is not None}
    if most_top_tokens is not None and (config.logprobs or 0) > most_top_tokens:
        changes.setdefault("logprobs", most_top_tokens)
    return replace(config, **changes) if changes else config
