"""Reach several models at once. A key that names no model is only sent where it can belong to just one server."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from demur.console import say
from demur.errors import InputError
from demur.models.connect import ModelLike, address_of, connect, own_variable, reconnect
from demur.models.model import Model, ModelCard, SharedKeys

Addresses = str | Sequence[str | None] | Mapping[str, str | None] | None
NO_ADDRESS = "none"


def as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def name_of(model: ModelLike) -> str:
    return str(getattr(getattr(model, "card", None), "name", None) or getattr(model, "model", None) or model)


def full_name(name: str, names: Collection[str]) -> str:
    """A name may leave out its provider, where only one model is then meant."""
    meant = [model for model in names if model.endswith(f"/{name.strip()}")]
    return meant[0] if len(meant) == 1 and name not in names else name


def named_addresses(given: Addresses) -> dict[str, str | None]:
    """From a mapping, or from flags that are all NAME=ADDRESS. Otherwise none."""
    if isinstance(given, Mapping):
        return dict(given)
    are_named = all(one and "=" in one.partition("://")[0] for one in as_list(given))
    return dict(one.split("=", 1) for one in as_list(given)) if are_named else {}


def addresses_by_name(
    given: Addresses, names: Sequence[str], used: Collection[str] | None = None
) -> dict[str, str | None]:
    """From one address for all, one for each of `names` or of those that are `used`, or NAME=ADDRESS."""
    by_name = named_addresses(given)
    listed = [] if by_name or isinstance(given, Mapping) else as_list(given)
    if len(listed) == 1:
        by_name = dict.fromkeys(names if used is None else used, listed[0])
    elif listed:
        order = names if len(listed) == len(names) else [name for name in names if name in (used or ())]
        if len(listed) != len(order):
            raise InputError(
                f"Give --api-base once for all models, once for each of {', '.join(names)} (`{NO_ADDRESS}` for a "
                "hosted or local one), or as NAME=ADDRESS."
            )
        by_name = dict(zip(order, listed, strict=True))
    by_name = {full_name(name, names): address for name, address in by_name.items()}
    if unknown := set(by_name) - set(names):
        raise InputError(f"An address was given for {min(unknown)}, and the models are {', '.join(names)}.")
    return {name: "" if address == NO_ADDRESS else address for name, address in by_name.items()}


def shared_keys(addresses: Collection[str | None], at_most: SharedKeys = "any") -> SharedKeys:
    servers = {address.rstrip("/") for address in addresses if address}
    allowed: SharedKeys = "none" if len(servers) > 1 else "any" if all(addresses) else "demur"
    return max(allowed, at_most, key=get_args(SharedKeys).index)


def connect_each(
    models: Sequence[ModelLike], api_base: Addresses, cards: Sequence[ModelCard] = (), **settings: Any
) -> list[Model]:
    """A model that one of `cards` names is reached as that saved program reaches it."""
    names = [name_of(model) for model in models]
    variables = [own_variable("DEMUR_API_KEY", name) for name in names]
    if twice := [name for name, variable in zip(names, variables, strict=True) if variables.count(variable) > 1]:
        raise InputError(f"Each --model needs a name of its own, and {twice[0]} and {twice[-1]} cannot be told apart.")
    given = addresses_by_name(api_base, names)
    addresses = [address_of(model, given.get(name)) for model, name in zip(models, names, strict=True)]
    if (shared := shared_keys(addresses)) == "none" and "DEMUR_API_KEY" in os.environ:
        own = (variable for variable, address in zip(variables, addresses, strict=True) if address)
        say(f"With several servers DEMUR_API_KEY is sent to none of them. Their keys come from {', '.join(own)}.")
    saved = {card.name: replace(card, shared_keys=shared_keys(addresses, card.shared_keys)) for card in cards}
    return [
        reconnect(saved[name], model, given.get(name), **settings)
        if name in saved
        else connect(model, given.get(name), **settings, shared_keys=shared)
        for model, name in zip(models, names, strict=True)
    ]
