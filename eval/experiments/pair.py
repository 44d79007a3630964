"""Two finished programs side by side: open each with its own code and models, and find rows that neither has seen."""

import json
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from demur.data.columns import InformedLayout
from demur.data.dataset import Dataset, load_dataset
from demur.data.module_rows import module_data
from demur.data.near_copies import with_near_copies
from demur.data.records import file_records, with_placed_fields
from demur.data.repeats import copies
from demur.data.split import in_traffic_order, shuffled_groups
from demur.errors import InputError
from demur.eval.experiments.programs import costs_of
from demur.models.card import NO_MODEL, ModelCard
from demur.models.connect import address_of, for_run, reconnect
from demur.models.costs import Costs
from demur.models.purse import Purse
from demur.models.several import NO_ADDRESS, full_name, name_of, named_addresses, shared_keys
from demur.options import CompareOptions, CompileOptions, File
from demur.own_code import made
from demur.programs.program import Program, load, read_state
from demur.programs.skills.module import module_of
from demur.programs.skills.recall import memory_of
from demur.programs.storage import fields_file
from demur.programs.storage.module_record import OtherInstructionsWarning
from demur.question import Question
from demur.stakes import AnyRisk

Pair = Mapping[str, Program]  # "new" and "old"


def open_pair(options: CompareOptions, risk: AnyRisk | None) -> Pair:
    assert options.against
    module = None if options.module is None else made("--module", options.module)
    new = _opened(options.programs[0], module, risk, options)
    with warnings.catch_warnings(action="ignore", category=OtherInstructionsWarning):  # an edit is what is being tested
        old = _opened(options.against, module, new.risk.plain, options)
    if new.chain.task.fields.keys() != old.chain.task.fields.keys():
        raise InputError("These programs give different outputs, so they cannot be scored side by side.")
    return {"new": new, "old": old}


def _opened(path: File, module: Any, risk: AnyRisk | None, options: CompareOptions) -> Program:
    """Each takes only the code that it was compiled with."""
    record, *_ = fields_file.from_state(read_state(path), os.fspath(path)).values()
    own: dict[str, Any] = {"module": module} if record.answer.kind in ("module", "custom") else {}
    own |= {skill: part for skill, part in (options.parts or {}).items() if getattr(record, skill).kind == "custom"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This program (was calibrated for|does not record)")  # `reach` chooses them
        return load(path, signals=options.signals, risk=risk, **own)


def reach(pair: Pair, options: CompareOptions, purse: Purse) -> None:
    """Give each program its own models, counted and cached. A key that names no model goes to one server at most."""
    cards = [(name, card) for name, program in pair.items() for card in program.cards if card != NO_MODEL]
    names = {card.name for _, card in cards}
    given = {full_name(name_of(model), names): model for model in options.models}
    if unknown := given.keys() - names:
        raise InputError(
            f"Each program runs on its own model, and neither calls {min(unknown)}. Refit one with --from."
        )
    addresses = _addresses(pair, options, names)
    # An address that names no model is for those that were compiled with one, if any of its programs' were.
    private = {addresses[name] for name, card in cards if card.needs_address and isinstance(addresses[name], str)}
    servers = [_server(card, addresses[name], private) for name, card in cards]
    models: dict[str, dict[str, Any]] = {name: {} for name in pair}
    for (name, card), address in zip(cards, servers, strict=True):
        lm = given.get(card.name) or _modules_lm(pair[name], card, address)
        lm, address = (None, address) if isinstance(lm, str | None) else (lm, None)
        card = replace(card, shared_keys=shared_keys(servers, card.shared_keys))
        model = reconnect(card, lm, address, timeout=options.timeout)
        # The user's LM has today's settings, and a new one may be the very change that is being tested.
        models[name][card.name] = model.as_recorded(
            replace(card, settings=dict.fromkeys(model.card.settings) | card.settings)
        )
    most = options.max_calls and options.max_calls // max(len(cards), 1)
    for name, program in pair.items():
        program.lm = models[name]
        program.models.wrap(lambda model: for_run(model, max_calls=most, cache=options.cache, purse=purse))
        if memory := memory_of(program):
            memory.locate(options.embedder, addresses[name], options.timeout, has_models=program.calls_a_model)
            memory.embedder = memory.connect(options.embedder) if options.embedder else None
            memory.join_run(purse, cache=options.cache)


def _addresses(pair: Pair, options: CompareOptions, models: set[str]) -> dict[str, Any]:
    """For each program: one address, or a mapping by the names of models."""
    given, named = list(options.api_bases), [name_of(model) for model in options.models]
    by_name = named_addresses(given) or (dict(zip(named, given, strict=True)) if len(set(named)) == len(given) else {})
    if by_name:
        return {one: {full_name(name, models): address for name, address in by_name.items()} for one in pair}
    if len(given) > len(pair):
        raise InputError("Give --api-base once, or for the new program and then the old, or as NAME=ADDRESS.")
    return dict(zip(pair, cycle(given), strict=False)) or dict.fromkeys(pair)


def _server(card: ModelCard, addresses: Any, private: Collection[str]) -> str | None:
    given = addresses
    if isinstance(addresses, Mapping):
        given = addresses.get(card.name)
    elif card.weights or (addresses in private and not card.needs_address):
        given = None
    if given == NO_ADDRESS:
        return None
    shared = os.environ.get("DEMUR_API_BASE") if card.needs_address and card.shared_keys != "none" else None
    return given or address_of(card.name) or shared


def _modules_lm(program: Program, card: ModelCard, address: str | None) -> Any:
    """The LM that the user's code holds or has configured, if that is the program's model."""
    lm = program.models.chosen.get(card.name)
    return lm if lm and lm.card.name == card.name and not address else None


def costs_for(pair: Pair, options: CompareOptions) -> Costs:
    """As given, and else as at their compiles, where the new program's count first."""
    assert options.against
    reports = [_report_beside(path) for path in (options.against, options.programs[0])]
    recorded = [one for report in reports for one in report.get("model_cost", "").split(", ") if one]
    models = {card.name for program in pair.values() for card in program.cards}
    known = [one for one in recorded if "=" not in one or one.rpartition("=")[0] in models]
    call_cost = options.call_cost or reports[1].get("call_cost") or reports[0].get("call_cost", 0)
    costs = Costs.parse(options.model_cost or known, models, call_cost, others=bool(options.module or options.parts))
    return costs if costs.in_dollars else replace(costs, named={**costs_of(pair).named, **costs.named})


def _report_beside(program: File) -> dict[str, Any]:
    path = Path(program)
    with suppress(OSError, ValueError, AttributeError):
        report: dict[str, Any] = json.loads(((path if path.is_dir() else path.parent) / "report.json").read_bytes())
        return report if report.get("program_checksum") == read_state(path)["checksum"] else {}
    return {}


def read_rows(source: Any, pair: Pair, options: CompareOptions) -> Dataset:
    """As the new program's compile read them; or the old one's, if only that takes a module's inputs."""
    new = pair["new"]
    task = new.chain.task
    if skill := module_of(new) or module_of(pair["old"]):
        judging: dict[str, Any] = {name: getattr(options, name) for name in ("layout", "metric", "pass_mark")}
        labels = task.labels if new.risk.is_by_label else None
        reading = CompileOptions(source, module=skill.module, output=list(skill.outputs), labels=labels, **judging)
        dataset = module_data(skill.module, reading, skill)[1]
        return with_placed_fields(dataset) if task.fields else dataset
    layout = InformedLayout.for_task(options.layout, task)

    def read(output: str = "") -> Dataset:
        its = task.fields.get(output, task)
        return load_dataset(
            source,
            layout=replace(layout, answer_column=output) if output else layout,
            labels=its.vocabulary,
            free_text=its.free_text and not its.tags,
            seed=options.seed,
            more_labels=True,
            separator=its.separator,
            output=output,
            renamed=task.renamed,
        )

    return with_placed_fields(file_records(read, list(task.fields), {})) if task.fields else read()


def unseen_rows(dataset: Dataset, pair: Pair, seed: int) -> tuple[list[Question], list[str]]:
    """In a fair order, with notes on those that were left out."""
    rows = dataset.held_out or dataset.questions

    def is_fitted(row: Question) -> bool:
        return any(program.chain.task.digest(row) in program.fitted_on for program in pair.values())

    if not (fresh := [row for row in rows if not is_fitted(row)]):
        raise InputError(
            f"One of the programs was fitted on every row of {dataset.name}. Compare on other data, such as rows that "
            "you give `compile` as --test-data."
        )
    learnt = [Question(text) for memory in map(memory_of, pair.values()) if memory for text in memory.index.texts]
    seen = [*filter(is_fitted, (*dataset.questions, *(dataset.held_out or ()))), *learnt]
    apart = _without_near_copies(replace(dataset, questions=fresh, held_out=None), seen)
    notes = [f"{len(rows) - len(fresh):,} rows are left out: a program was fitted on them."] * (len(fresh) < len(rows))
    if not apart:
        notes.append("Every row is a near copy of one that was learnt. The figures hold only if new rows are, too.")
    elif len(apart) < len(fresh):
        notes.append(f"{len(fresh) - len(apart):,} rows are left out as near copies of rows that were learnt.")
    if dataset.unfair:
        notes.append(f"These rows are no random sample, so the figures need not hold in use: {dataset.unfair}.")
    rows = apart or fresh
    if any(weights := [dataset.weights.get(row, 0) for row in rows]):  # `demur label` drew them with unequal chances
        rows = [row for row, count in zip(rows, copies(weights).tolist(), strict=True) for _ in range(count)]
    return in_traffic_order(shuffled_groups(rows, dataset.task, seed, dataset.weights)), notes


def _without_near_copies(dataset: Dataset, seen: Sequence[Question]) -> list[Question]:
    task, count = dataset.task, len(dataset.questions)
    grouped = with_near_copies(replace(dataset, questions=[*dataset.questions, *seen])).questions
    taken = set(map(task.group_of, grouped[count:]))
    rows = [row for row in grouped[:count] if task.group_of(row) not in taken]
    return with_placed_fields(replace(dataset, questions=rows)).questions if task.fields else rows
