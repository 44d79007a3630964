"""What calls cost, in the units of the payoffs."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from demur.console import say
from demur.errors import InputError
from demur.models.meter import Spend
from demur.models.model import ModelCard
from demur.models.prices import price_of
from demur.models.several import full_name

USD = "usd"
CostsLike = Mapping[str, float] | Sequence[str] | str | None


@dataclass(frozen=True)
class Costs:
    """A model that is not named costs its tokens if the payoffs are in dollars, and else what any call does."""

    named: Mapping[str, float] = field(default_factory=dict)
    in_dollars: bool = False
    otherwise: float = 0.0
    _others: Collection[str] = ()  # the names that are none of the compile's models
    _said_free: set[str] = field(default_factory=set, compare=False, repr=False)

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
            if (meant := full_name(name, models)) not in models:
                unknown = f"--model-cost names {name!r}, and the models are {', '.join(models)}."
                if not others:
                    raise InputError(unknown)
                say(f"Warning: {unknown} That cost counts only if your own code calls a model of that name.")
            named[meant] = number
        return cls(named, USD in listed and not isinstance(given, Mapping), otherwise, named.keys() - models)

    def of(self, spend: Spend) -> float:
        if spend.by_model is None:
            return spend.calls * self.otherwise
        return sum(self.of_calls(card, its) for card, its in spend.by_model.items())

    def of_calls(self, card: ModelCard, spend: Spend) -> float:
        if not self.in_dollars or self._given(card.name) is not None:
            return spend.calls * self.of_a_call(card.name)
        if not (price := price_of(card)):
            raise InputError(f"The price of {card.name} is not known. Give it as --model-cost {card.name}=COST.")
        return price.of(spend.input_tokens, spend.output_tokens)

    def of_a_call(self, model: str) -> float:
        if (cost := self._given(model)) is not None:
            return cost
        if self.named and not self.otherwise and model not in self._said_free:
            self._said_free.add(model)
            say(f"Warning: {model} has no cost, so its calls count as free. Give it as --model-cost {model}=COST.")
        return self.otherwise

    def _given(self, model: str) -> float | None:
        """The models that the user's own code calls were not known when their names were read."""
        short = (
            cost for name, cost in self.named.items() if name in self._others and full_name(name, [model]) == model
        )
        return self.named.get(model, next(short, None))

    def __str__(self) -> str:
        return ", ".join([*(f"{name}={cost:g}" for name, cost in self.named.items()), *[USD] * self.in_dollars])
