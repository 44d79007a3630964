"""What a model's tokens cost, from the price list that ships with DSPy."""

from dataclasses import dataclass
from functools import lru_cache

from dspy.clients.model_metadata import model_info

from demur.models.model import NO_MODEL, Model, ModelCard
from demur.reports import Usage


@dataclass(frozen=True)
class Price:
    """US dollars for one token."""

    input: float
    output: float

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return input_tokens * self.input + output_tokens * self.output


@lru_cache(maxsize=64)
def price_of(card: ModelCard) -> Price | None:
    """None where the price is unknown, as it is for the user's own server."""
    if card.weights or card == NO_MODEL:
        return Price(0.0, 0.0)
    provider, _, name = card.name.partition("/")
    listed = {} if card.needs_address else model_info(provider, name)
    rates = (listed.get("input_cost_per_token"), listed.get("output_cost_per_token"))
    return None if rates[0] is None or rates[1] is None else Price(rates[0], rates[1])


def spending(model: Model) -> Usage:
    """What a run really sent. `model_seconds` is summed over threads."""
    meter, paid, price = model.meter, model.meter.paid, price_of(model.card)
    cost = price.of(paid.input_tokens, paid.output_tokens) if price else None
    return {
        "calls": paid.calls,
        "input_tokens": paid.input_tokens,
        "output_tokens": paid.output_tokens,
        "cost": cost,
        "model_seconds": round(meter.seconds, 1),
    }
