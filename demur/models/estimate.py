"""What a run will cost, said before anything is spent; and what it did cost."""

from collections.abc import Sequence
from statistics import fmean

from demur.models.meter import Meter
from demur.models.model import Model, ModelCard
from demur.models.prices import price_of
from demur.models.settings import defaults_for
from demur.question import Question, Task
from demur.reports import Estimate, Usage

CHARACTERS_PER_TOKEN = 4
INSTRUCTION_TOKENS = 80
DIRECT_REPLY_TOKENS = 8
REASONED_REPLY_TOKENS = 300
THINKING_TOKENS = 2000


def estimate(
    card: ModelCard,
    calls: int,
    questions: Sequence[Question],
    task: Task,
    *,
    demos: float = 0,
    reasoned_share: float = 0,
) -> Estimate:
    """`demos` is the mean number of demonstrations in a prompt."""
    asked = fmean(len(q.question) + (0 if task.labels else sum(len(c) + 4 for c in q.choices)) for q in questions)
    shared = len(task.instructions) + sum(len(name) + len(meaning) + 6 for name, meaning in task.labels.items())
    read = INSTRUCTION_TOKENS + (shared + asked * (1 + demos)) / CHARACTERS_PER_TOKEN
    thinks = defaults_for(card.name, hosted=card.is_hosted, settings=card.settings).thinks
    thinks |= (card.max_tokens or 0) > 16_000
    written = THINKING_TOKENS if thinks else DIRECT_REPLY_TOKENS + reasoned_share * REASONED_REPLY_TOKENS
    written = min(written, card.max_tokens or written)
    price = price_of(card)
    return {
        "calls": calls,
        "tokens": round(calls * (read + written)),
        "cost": calls * price.of(read, written) if price else None,
    }


def watch(model: Model, estimated: Estimate) -> Estimate:
    """Have the estimate corrected aloud, if the model's first replies show that it is far out."""
    model.meter.expected_calls += estimated["calls"]
    model.meter.expected_cost += estimated["cost"] or 0.0
    return estimated


def in_dollars(cost: float | None) -> str:
    return "the price is unknown" if cost is None else f"estimated cost ${cost:,.2f}" if cost else "no cost"


def describe(estimated: Estimate) -> str:
    price = in_dollars(estimated["cost"])
    most = f" (at most {estimated['most_calls']:,})" if estimated.get("most_calls") else ""
    calls, tokens = estimated["calls"], estimated["tokens"]
    return f"About {calls:,} model calls{most} and {tokens:,} tokens, less any in the cache; {price}."


def spending(model: Model) -> Usage:
    """What a run really sent. `model_seconds` is summed over threads."""
    return spending_of(model.meter)


def spending_of(meter: Meter) -> Usage:
    paid, cost = meter.paid, meter.dollars if meter.price else None
    return {
        "calls": paid.calls,
        "input_tokens": paid.input_tokens,
        "output_tokens": paid.output_tokens,
        "cost": cost,
        "model_seconds": round(meter.seconds, 1),
    }
