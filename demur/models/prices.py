"""What a model's tokens cost, from the price list that ships with DSPy."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dspy.lm15 import Request

from demur.models.card import NO_MODEL, ModelCard
from demur.models.settings import listing
from demur.released import moved_names

FRAMING_TOKENS = 20  # around each message, at most
TOOL_USE_TOKENS = 1000  # the instructions that a provider adds for tools or a schema, at most
IMAGE_TOKENS = 50_000  # gpt-4o-mini counts a large picture as nearly this many


@dataclass(frozen=True)
class Price:
    """US dollars for one token."""

    input: float
    output: float
    longest_prompt: int = field(default=1_000_000, compare=False)
    longest_reply: int = field(default=128_000, compare=False)

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return input_tokens * self.input + output_tokens * self.output

    def at_most(self, request: Request) -> float:
        """No token is shorter than a byte, and no reply is longer than its limit."""
        config, system = request.config, request.system or ""
        parts = [part for message in request.messages for part in message.parts]
        read = sum(map(self._most_tokens, [*parts, *([system] if isinstance(system, str) else system)]))
        if request.tools or config.response_format:
            read += TOOL_USE_TOKENS + self._most_tokens(f"{request.tools}{config.response_format}")
        # Where the user asks for thinking, its budget can come on top of the limit.
        is_bounded = config.max_tokens and not config.reasoning and "thinking" not in (config.extensions or {})
        return self.of(min(read, self.longest_prompt), config.max_tokens if is_bounded else self.longest_reply)

    def _most_tokens(self, part: Any) -> int:
        if hasattr(part, "media_type"):
            return IMAGE_TOKENS if part.type == "image" else self.longest_prompt
        inner = sum(map(self._most_tokens, getattr(part, "content", ())))
        return FRAMING_TOKENS + (inner or len(str(getattr(part, "text", part)).encode(errors="replace")))


@lru_cache(maxsize=64)
def price_of(card: ModelCard) -> Price | None:
    """None where the price is unknown, as it is for the user's own server."""
    if card.weights or card == NO_MODEL:
        return Price(0.0, 0.0)
    listed = {} if card.needs_address else listing(card.name)
    rates = (listed.get("input_cost_per_token"), listed.get("output_cost_per_token"))
    if rates[0] is None or rates[1] is None:
        return None
    prompt, reply = listed.get("max_input_tokens"), listed.get("max_output_tokens")
    return Price(rates[0], rates[1], prompt or Price.longest_prompt, reply or Price.longest_reply)


__getattr__ = moved_names(__name__)
