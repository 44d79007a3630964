"""Which model a saved program really calls for each one that it names."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import dspy

from demur.errors import InputError
from demur.models.connect import ModelLike, address_of, is_named_on, reconnect, same_model
from demur.models.model import NO_MODEL, Model, ModelCard
from demur.models.pickling import bare_address
from demur.models.saved_settings import ROUTE
from demur.models.several import Addresses, addresses_by_name, as_list, name_of, shared_keys

ModelsLike: TypeAlias = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike]

_connecting = threading.Lock()


class OtherModelWarning(UserWarning):
    """A program is running on a model that it was not calibrated for."""


class Binding:
    """Models are connected on first use. `offered` names all that the program was chosen among."""

    def __init__(self, api_base: Addresses = None, timeout: float | None = None) -> None:
        self.api_base, self.timeout = api_base, timeout
        self.cards: dict[str, ModelCard] = {}
        self.offered: Sequence[str] = ()
        self._has_caps = False
        self._chosen: dict[str, Model] = {}  # by the caller, in place of the model on the card
        self._default: dict[str, Model] = {}

    def describe(self, cards: Sequence[ModelCard], offered: Sequence[str], *, has_caps: bool) -> None:
        """Take on a program. A model that the caller chose stays chosen."""
        self.cards, self.offered, self._has_caps = {card.name: card for card in cards}, offered, has_caps
        if len(cards) == len(self._chosen) == 1:
            self._chosen = dict(zip(self.cards, self._chosen.values(), strict=True))
        self._chosen, self._default = {name: lm for name, lm in self._chosen.items() if name in self.cards}, {}
        self._addresses()  # so that a wrong list is refused at once
        for name, model in self._chosen.items():
            self._warn_if_other(self.cards[name], model)

    def choose(self, lms: ModelsLike) -> None:
        listed = [] if isinstance(lms, Mapping) else as_list(lms)
        if len(listed) == len(self.cards) == 1:
            by_name = dict(zip(self.cards, listed, strict=True))
        else:
            by_name = dict(lms) if isinstance(lms, Mapping) else {name_of(lm): lm for lm in listed}
        if unknown := set(by_name) - {*self.cards, *self.offered}:
            raise InputError(
                f"This program calls {', '.join(self.cards)}, and not {min(unknown)}. To put another model in a "
                "stage's place, give lm={its name: the other model}."
            )
        wanted = {name: lm for name, lm in by_name.items() if lm and self.cards.get(name, NO_MODEL) != NO_MODEL}
        self._chosen = {name: self._connected(name, wanted) for name in wanted}

    @property
    def chosen(self) -> Mapping[str, Model]:
        return self._chosen

    def wrap(self, wrapper: Callable[[Model], Model]) -> None:
        self._chosen = {name: wrapper(self[name]) for name in self.cards}

    def __getitem__(self, name: str) -> Model:
        if model := self._chosen.get(name) or self._default.get(name):
            return model
        with _connecting:  # all at once, so that a missing address shows on the first request and not on a rare one
            for missing in self.cards.keys() - self._chosen.keys() - self._default.keys():
                self._default[missing] = self._connected(missing, self._chosen)
            return self._default[name]

    def __getstate__(self) -> dict[str, Any]:
        """An address may hold a password."""
        kept = {name: address and bare_address(address) for name, address in self._addresses().items()}
        return {**vars(self), "api_base": kept, "_default": {}}

    def __deepcopy__(self, memo: dict[int, object]) -> "Binding":
        copy = Binding()
        vars(copy).update(vars(self), _chosen=dict(self._chosen), _default=dict(self._default))
        return copy

    def _addresses(self) -> dict[str, str | None]:
        """Among several models, one address for all is for those that were compiled with one."""
        served = [name for name, card in self.cards.items() if card.needs_address or not self.offered]
        return addresses_by_name(self.api_base, self.offered or list(self.cards), served)

    def _server(self, card: ModelCard, lm: ModelLike) -> str | None:
        given = self._addresses().get(card.name)
        if not is_named_on(card, lm):
            return address_of(lm, given)
        if card.needs_address:
            return given or address_of(card.name) or os.environ.get("DEMUR_API_BASE")
        return address_of(card.name, given)

    def _connected(self, name: str, chosen: Mapping[str, ModelLike]) -> Model:
        card, lm, given = self.cards[name], chosen.get(name), self._addresses()
        servers = [self._server(its_card, chosen.get(stage)) for stage, its_card in self.cards.items()]
        reached = card if card == NO_MODEL else replace(card, shared_keys=shared_keys(servers, card.shared_keys))
        model = reconnect(reached, lm, None if isinstance(lm, dspy.BaseLM) else given.get(name), timeout=self.timeout)
        # The program's own model runs with the settings it was measured under.
        if self._warn_if_other(card, model):
            return model
        if further := model.card.settings.keys() - card.settings.keys() - ROUTE.keys():
            message = f"This program does not record {', '.join(sorted(further))}, so its confidences may be wrong."
            warnings.warn(message, OtherModelWarning, stacklevel=2)
        return model.as_recorded(card)

    def _warn_if_other(self, card: ModelCard, model: Model) -> bool:
        if other := not same_model(model.card, card):
            found = "other weights of that name" if model.card.name == card.name else model.card.name
            what = "confidences and caps" if self._has_caps else "confidences"
            warnings.warn(
                f"This program was calibrated for {card.name}, so its {what} may be wrong on {found}. "
                "Refit it with `demur compile --from program.json --model … --data …`.",
                OtherModelWarning,
                stacklevel=2,
            )
        return other
