"""Finished programs as rows of a comparison: open them, reach their models, and find rows that they have not seen."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

from demur import conflicts
from demur.data.dataset import Dataset
from demur.data.split import in_traffic_order, shuffled_groups
from demur.errors import InputError
from demur.models.connect import ModelLike, connect, reconnect, same_model
from demur.models.costs import Costs
from demur.models.model import Model
from demur.models.saved_settings import check_owners
from demur.models.several import named_addresses
from demur.options import CompareOptions
from demur.own_code import made
from demur.programs.program import Program, is_by_row, load, read_state
from demur.programs.skills.recall import memory_of
from demur.question import Question

Programs = Mapping[str, Program]

ONE_EACH = "Give --api-base once for all models, or once for each (`none` for a hosted one)."


def load_programs(options: CompareOptions) -> tuple[dict[str, Program], list[str]]:
    """Also the models' addresses, which are all but a hosted embedder's NAME=ADDRESS."""
    paths = options.programs
    if not paths and (options.module or options.parts or options.metric or options.embedder):
        raise InputError("--module, --part, --metric and --embedder go with a --program that was compiled with them.")
    names = ["compiled"] if len(paths) == 1 else [f"compiled:{os.fspath(path)}" for path in paths]
    module = None if options.module is None else made("--module", options.module)
    own: dict[str, Any] = {"signals": options.signals, **(options.parts or {})}
    # A program's own risk function is not needed, since each cell of the grid gives its payoffs.
    usual = [read_state(path).get("risk", "1,0") if is_by_row(path) else None for path in paths]
    programs = [load(path, module=module, risk=risk, **own) for path, risk in zip(paths, usual, strict=True)]
    if any(program.chain.task.fields or program.chain.task.tags for program in programs):
        raise InputError(conflicts.NO_REFIT)
    named = [one for one in options.api_bases if named_addresses(one)]
    addresses = [one for one in options.api_bases if one not in named]
    for memory in filter(None, map(memory_of, programs)):
        memory.locate(options.embedder, named or addresses, options.timeout, has_models=True)
        memory.embedder = memory.connect(options.embedder) if options.embedder else None
    if named and not any(map(memory_of, programs)):
        raise InputError(ONE_EACH)
    return dict(zip(names, programs, strict=True)), addresses


def connect_all(
    models: Sequence[ModelLike], api_bases: Sequence[str], programs: Programs, settings: dict[str, Any]
) -> list[Model]:
    """With no model named, the programs' own models; with no programs either, the embedded one."""
    cards = {card.name: card for program in programs.values() for card in program.cards}
    wanted = list(models or cards or [None])
    if len(api_bases) not in (0, 1, len(wanted)):
        raise InputError(ONE_EACH)
    lms = []
    for model, address in zip(wanted, cycle(api_bases or ["none"])):
        reach = partial(reconnect, cards[model]) if isinstance(model, str) and model in cards else connect
        lms.append(reach(model, None if address == "none" else address, **settings))
    check_owners(settings.get("settings"), [lm.card.name for lm in lms])
    return lms


def programs_for(lm: Model, lms: Sequence[Model], programs: Programs) -> dict[str, Program]:
    """A program stands beside each of its own models. If the grid has none, it runs on all of them, with a warning."""
    bound = {}
    for name, program in programs.items():
        own = {card.name: one for card in program.cards for one in lms if same_model(one.card, card)}
        if len(program.cards) > max(len(own), 1):
            wanted = " and ".join(card.name for card in program.cards)
            raise InputError(f"The program {name!r} calls {wanted}. Give --model for each of them, or for none.")
        if lm in own.values() or not own:
            bound[name] = Program(program.chain, program.card, lm=own or lm)
    return bound


def costs_of(programs: Programs) -> Costs:
    """A cascade records what its calls cost, and every method that calls those models pays the same."""
    handovers = (program.chain.handover for program in programs.values())
    return Costs({stage.name: stage.cost for one in handovers if one for stage in one.stages if stage.cost})


def unfitted(dataset: Dataset, programs: Programs, seed: int) -> tuple[list[Question], int]:
    """The evaluation questions, shuffled, without any that a program was fitted on; and how many those were."""
    questions = in_traffic_order(shuffled_groups(dataset.held_out or dataset.questions, dataset.task, seed))
    fitted = frozenset().union(*(program.fitted_on for program in programs.values()))
    unseen = [question for question in questions if dataset.task.digest(question) not in fitted]
    if not unseen:
        raise InputError(
            f"A --program was fitted on every question of {dataset.name}. Compare on other data, "
            "such as rows that you give `compile` as --test-data."
        )
    for name, program in programs.items():
        try:
            program.check(unseen[0].asked, list(unseen[0].choices))
        except InputError as error:
            raise InputError(f"{dataset.name} is not the kind of task that {name!r} was made for. {error}") from None
    return unseen, len(questions) - len(unseen)
