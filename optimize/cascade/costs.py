"""What calls cost, in the units of the payoffs."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from demur.errors import InputError
from demur.models.meter import Spend
from demur.models.model import ModelCard
from demur.models.prices import price_of

USD = "usd"
CostsLike = Mapping[str, float] | Sequence[str] | str | None


@dataclass(frozen=True)
class Costs:
    """A model that is not named costs its tokens if the payoffs are in dollars, and else what any call does."""

    named: Mapping[str, float] = field(default_factory=dict)
    in_dollars: bool = False
    otherwise: float = 0.0

    @classmethod
    def parse(cls, given: CostsLike, models: Collection[str], otherwise: float = 0, *, others: bool = False) -> Self:
        """With `others`, a name may also be that of a model which the user's own code calls."""
        listed = [given] if isinstance(given, str) else list(given or ())
        pairs = (
            given.items() if isinstance(given, Mapping) else [one.rpartition("=")[::2] for one in listed if one != USD]
        )
        named = {}
        for name, cost in pairs:
            try:
                number = float(cost)
            except (TypeError, ValueError):
                number = math.nan
            if not name or not 0 <= number < math.inf:
                raise InputError(f"--model-cost is NAME=COST with a cost from 0, such as small=0.01; got {cost!r}.")
            meant = [name] if name in models else [model for model in models if model.endswith(f"/{name.strip()}")]
            if len(meant) != 1 and not others:
                raise InputError(f"--model-cost names {name!r}, and the models are {', '.join(models)}.")
            named[meant[0] if len(meant) == 1 else name] = number
        return cls(named, USD in listed and not isinstance(given, Mapping), otherwise)

    def of(self, spend: Spend) -> float:
        return sum(self.of_calls(card, its) for card, its in (spend.by_model or {}).items())

    def of_calls(self, card: ModelCard, spend: Spend) -> float:
        if card.name in self.named or not self.in_dollars:
            return spend.calls * self.named.get(card.name, self.otherwise)
        if not (price := price_of(card)):
            raise InputError(f"The price of {card.name} is not known. Give it as --model-cost {card.name}=COST.")
        return price.of(spend.input_tokens, spend.output_tokens)

    def __str__(self) -> str:
        return ", ".join([*(f"{name}={cost:g}" for name, cost in self.named.items()), *[USD] * self.in_dollars])
