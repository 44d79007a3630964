"""The models that a compile calls."""

from dataclasses import replace

import dspy

from demur.console import say
from demur.models.connect import connect, no_model, reconnect
from demur.models.model import Model
from demur.models.saved_settings import check_owners
from demur.models.several import addresses_by_name, as_list, connect_each, name_of
from demur.options import CompileOptions
from demur.programs.program import Program
from demur.programs.skills.module import main_lm, module_of


def without_repeats(options: CompileOptions) -> CompileOptions:
    """One model that is named again is still one model, and as with any flag, its last address counts."""
    named, addresses = as_list(options.model), as_list(options.api_base)
    if not named or any(not isinstance(model, str) or model != named[0] for model in named):
        return options
    if len(addresses) > 1 and not options.from_program:
        say(f"Using the last --api-base for {named[0]}. To weigh two servers, give each model a name of its own.")
        options = replace(options, api_base=addresses[-1])
    return replace(options, model=named[0])


def reach_models(options: CompileOptions, previous: Program | None, module: dspy.Module | None) -> list[Model]:
    """With none named: a module's own LM, else DSPy's configured one for a module, else the embedded model."""
    if options.memory_only:
        return [no_model()]
    named = as_list(options.model)
    if previous and len(previous.cards) > 1:  # naming a model then only adds it, or says how to reach it
        own = {name_of(model) for model in named}
        named = [*named, *(card.name for card in previous.cards if card.name not in own)]
    if module is not None and not named and not options.api_base:
        skill = module_of(previous) or (options.parts or {})["answer"]
        named = as_list(main_lm(module, skill.output))
    if len(named) > 1:
        cards = previous.cards if previous else []
        models = connect_each(named, options.api_base, cards, **options.generation)
    else:
        [given] = named = named or [None]
        name = previous.card.name if previous and given is None else name_of(given)
        address = addresses_by_name(options.api_base, [name]).get(name)
        settings = options.generation
        models = [
            reconnect(previous.card, given, address, **settings) if previous else connect(given, address, **settings)
        ]
    check_owners(options.settings, [model.card.name for model in models])
    if module is None:
        return models
    return [_as_it_is(model, given, options) for model, given in zip(models, named, strict=True)]


def _as_it_is(model: Model, given: object, options: CompileOptions) -> Model:
    """A module runs as it does today, so its LM gets none of demur's own defaults."""
    if not isinstance(given, dspy.BaseLM):
        return model
    temperature = given.kwargs.get("temperature") if options.temperature is None else options.temperature
    most = options.max_tokens or given.kwargs.get("max_tokens") or given.kwargs.get("max_completion_tokens")
    return model.with_settings(temperature, most)
