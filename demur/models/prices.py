"""What a model's tokens cost, from the price list that ships with DSPy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dspy.clients.costs import estimate_cost
from dspy.lm15 import Config, Request, Response

from demur.models.card import NO_MODEL, ModelCard
from demur.models.settings import listing
from demur.released import moved_names

FRAMING_TOKENS = 20  # around each message, at most
TOOL_USE_TOKENS = 1000  # the instructions that a provider adds for tools or a schema, at most
IMAGE_TOKENS = 50_000  # gpt-4o-mini counts a large picture as nearly this many
PRIORITY = "priority"
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}  # that DSPy gives Claude, by effort
_BASE_RATES = ("input_cost_per_token", "output_cost_per_token")
_RATE = re.compile(
    r"(?:input_cost_per_token|cache_creation_input_token_cost|(?P<output>output_cost_per_(?:reasoning_)?token))"
    r"(?P<hours>_above_\d+hr)?(?:_above_(?P<thousands>\d+)k_tokens)?(?P<priority>_priority)?"
)


@dataclass(frozen=True)
class Price:
    """US dollars for one token, on the model's own service tier."""

    input: float
    output: float
    longest_prompt: int = field(default=1_000_000, compare=False)
    longest_reply: int = field(default=128_000, compare=False)
    model: str = field(default="", compare=False)
    rates: Mapping[str, float] = field(default_factory=dict, compare=False)  # all that are listed for it

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return input_tokens * self.input + output_tokens * self.output

    def billed(self, request: Request, response: Response) -> float | None:
        """With cached tokens, long prompts and the tier that served it. None if its usage is not reported."""
        read, written = response.usage.input_tokens, response.usage.output_tokens
        if not read or written is None:
            return None
        provider, _, name = self.model.partition("/")
        cost = estimate_cost(response, provider=provider, requested_model=name, request=request)[0] if name else None
        if cost is not None:
            return float(cost)
        for_input, for_output = self._dearest(request, read, tier_of(response))
        return float(read * for_input + written * for_output)

    def at_most(self, request: Request, tier: str | None = None) -> float:
        """No token is shorter than a byte, and no reply is longer than its limit. `tier` served the last reply."""
        config, system = request.config, request.system or ""
        parts = [part for message in request.messages for part in message.parts]
        read = sum(map(self._most_tokens, [*parts, *([system] if isinstance(system, str) else system)]))
        if request.tools or config.response_format:
            read += TOOL_USE_TOKENS + self._most_tokens(f"{request.tools}{config.response_format}")
        read = min(read, self.longest_prompt)
        for_input, for_output = self._dearest(request, read, tier)
        return read * for_input + self._most_written(config) * for_output

    def _most_written(self, config: Config) -> int:
        """OpenAI's and Google's limits count the thinking. For Claude, DSPy adds an effort's budget to the limit."""
        if not config.max_tokens:
            return self.longest_reply
        if not config.reasoning or config.reasoning.is_off or self.model.startswith(("openai/", "azure/", "gemini/")):
            return int(config.max_tokens)
        budget = config.reasoning.thinking_budget or _BUDGETS.get(config.reasoning.effort, 32_768)
        return int(config.max_tokens + budget) if "claude" in self.model else self.longest_reply

    def _dearest(self, request: Request, read: int, tier: str | None) -> tuple[float, float]:
        """Of the rates for reading and for writing that could apply. Any prompt may be written to a cache."""
        is_priority = PRIORITY in (tier, request.config.service_tier)
        is_kept_long = bool(request.config.cache and request.config.cache.retention == "long")
        for_input, for_output = self.input, self.output
        for name, rate in self.rates.items():
            if not (kind := _RATE.fullmatch(name)) or read <= 1000 * int(kind["thousands"] or 0):
                continue
            if (is_priority or not kind["priority"]) and (is_kept_long or not kind["hours"]):
                for_output = max(for_output, rate) if kind["output"] else for_output
                for_input = for_input if kind["output"] else max(for_input, rate)
        return for_input, for_output

    def _most_tokens(self, part: Any) -> int:
        if hasattr(part, "media_type"):
            return IMAGE_TOKENS if part.type == "image" else self.longest_prompt
        inner = sum(map(self._most_tokens, getattr(part, "content", ())))
        return FRAMING_TOKENS + (inner or len(str(getattr(part, "text", part)).encode(errors="replace")))


def tier_of(response: Response) -> str | None:
    """An account can be set to use the priority tier unasked."""
    tier: str | None = (response.provider_data or {}).get("service_tier")
    return tier


@lru_cache(maxsize=64)
def price_of(card: ModelCard) -> Price | None:
    """None where the price is unknown, as it is for the user's own server."""
    if card.weights or card == NO_MODEL:
        return Price(0.0, 0.0)
    listed = {} if card.needs_address else listing(card.name)
    rates = {name: rate for name, rate in listed.items() if isinstance(rate, int | float) and "cost" in name}
    tier = card.settings.get("service_tier")
    read, written = (rates.get(f"{name}_{tier}", rates.get(name)) for name in _BASE_RATES)
    if read is None or written is None:
        return None
    prompt, reply = listed.get("max_input_tokens"), listed.get("max_output_tokens")
    return Price(read, written, prompt or Price.longest_prompt, reply or Price.longest_reply, card.name, rates)


__getattr__ = moved_names(__name__)
