"""From a compile's options to its plan: read the data, reach the models, and share out the rows and the calls."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import dspy

from demur import conflicts
from demur.console import say
from demur.data.columns import InformedLayout, Layout
from demur.data.dataset import Dataset, load_dataset, read_labels
from demur.data.drawn import only_drawn
from demur.data.fairness import ONLY_MISTAKES
from demur.data.labels import with_new_names
from demur.data.module_rows import module_data
from demur.data.near_copies import with_near_copies
from demur.data.payoffs import by_label
from demur.data.records import file_records, with_placed_fields
from demur.data.split import FEWEST_QUESTIONS
from demur.data.stakes import by_row, for_fields
from demur.errors import InputError, SetupError
from demur.eval.scoring.runner import Runner
from demur.eval.traces import Tracer
from demur.models.connect import default_threads, for_run
from demur.models.costs import Costs
from demur.models.embedder import NO_EMBEDDER, Embedder, connect_embedder, named
from demur.models.foreign import ForeignCalls
from demur.models.hosted_embedder import Access, share_addresses
from demur.models.meter import Purse
from demur.optimize.calibration.caps import checked_caps
from demur.optimize.plan import Plan
from demur.optimize.previous import all_renames, as_before, as_renames, carried_on, following, reopened, to_refit
from demur.optimize.reach import reach_models, without_repeats
from demur.optimize.search.candidates import sort_signals
from demur.optimize.search.dspy_optimizers import OPTIMIZERS
from demur.optimize.sharing import share_out
from demur.options import DEFAULT_OPTIMIZER, CompileOptions
from demur.own_code import made
from demur.programs.program import Program
from demur.programs.signals.registry import specialists
from demur.programs.skills.fill import Fill
from demur.programs.skills.module import module_of
from demur.programs.skills.recall import memory_of
from demur.programs.storage import program_file
from demur.progress import Ticker
from demur.question import MAX_LABELS, Question
from demur.risk import Risk
from demur.stakes import for_each, parse_risk


class TooFewLabels(InputError):
    def __init__(self, options: CompileOptions, dataset: Dataset, access: Access) -> None:
        super().__init__(f"{dataset.name} has too few labelled rows to test on.")
        self.options, self.dataset, self.access = options, dataset, access


def make_plan(options: CompileOptions) -> Plan:
    own, _ = sort_signals(options.signals)
    options = without_repeats(options)
    _check(options)
    module, previous = None if options.module is None else made("--module", options.module), None
    if options.from_program:
        previous = reopened(options, module, own.values())
    if options.risk is not None or not (previous or options.data is not None):  # else the rows may bring theirs
        options = replace(options, risk=parse_risk(options.risk))
    options = replace(options, rename=as_renames(options.rename))
    options = following(previous, options) if previous else options
    options, caps_by_field = _with_checked_caps(options)
    conflicts.check_together(options)  # with any cap that the old program brings
    options, dataset, validation = _read(options, module, previous)
    if dataset.unlabelled and not previous and len(set(only_drawn(dataset).questions)) < FEWEST_QUESTIONS:
        options, access = _with_embedders_address(options, None, Purse(options.max_cost))
        raise TooFewLabels(replace(options, risk=parse_risk(options.risk)), dataset, access)
    dataset, risk = carried_on(previous, dataset, options) if previous else (dataset, cast(Risk | None, options.risk))
    has_table = options.payoffs is not None or bool(options.refuse_labels or (risk and risk.is_by_label))
    if dataset.task.fields:
        risk = for_fields(risk, dataset, has_table=has_table)
    else:
        risk, encoding = by_row(risk, dataset, has_table=has_table), (options.layout or Layout()).encoding
        risk = by_label(risk, dataset.task, options.payoffs, options.refuse_labels, encoding)
    options = replace(options, risk=risk, signals=[*options.signals, *_specialists_for(dataset, options)])
    purse = Purse(options.max_cost)
    options, access = _with_embedders_address(options, previous, purse)
    embedder = _embedder_for(dataset, options, previous, access)
    if dataset.unfair == ONLY_MISTAKES and (options.match or options.metric):  # that went by the text alone
        dataset = replace(dataset, unfair=None)
    if dataset.unfair and not embedder:
        raise InputError(
            f"These decisions are no random sample, so they cannot fit a calibrator: {dataset.unfair}. "
            "Label a sample from `demur label`, from the top down."
        )
    dataset = replace(dataset, weights={}) if dataset.unfair else dataset

    models = reach_models(options, previous, module)
    model = max(models, key=lambda one: one.prefills)  # one split serves all, so the slowest sets its sizes
    auto, reasoning = options.auto or ("light" if model.prefills else "medium"), model.reasons(options.reasoning)
    options = replace(options, auto=auto, reasoning=reasoning)
    each = replace(options, max_calls=options.max_calls and options.max_calls // len(models))
    rows, budget = share_out(dataset, each, previous, model, len(models), validation, has_memory=bool(embedder))
    has_own_code = bool(options.parts or own)
    weighs_costs = len(models) > 1 or bool(options.model_cost)
    costs = Costs.parse(options.model_cost, [one.card.name for one in models], options.call_cost, others=has_own_code)
    ticker, tracer = Ticker(budget.likely() * len(models)), Tracer()
    runners = []
    for one in models:
        metered = for_run(one, max_calls=each.max_calls, cache=options.cache, purse=purse)
        threads = options.threads or default_threads(one)
        foreign = ForeignCalls(metered.meter) if has_own_code else None
        by_model = has_own_code or weighs_costs
        runners.append(Runner(metered, threads, options.match, ticker, by_model, foreign, tracer, costs))
    if module is None and (dataset.task.fields or dataset.task.tags) and not options.memory_only:
        options = replace(options, parts={"answer": Fill(dataset.task.parts)})
    plan = Plan(options, dataset, rows, runners[0], budget, embedder=embedder, runners=runners * weighs_costs)
    if not previous:
        return replace(plan, caps_by_field=caps_by_field)
    is_new = previous.fitted_on.isdisjoint(map(dataset.task.digest, rows.test))
    chain, before = (
        to_refit(previous, dataset.task, risk),
        as_before(previous, runners, embedder, dataset.task.renamed) if is_new else None,
    )
    known = with_new_names(previous.chain.task.labels, dataset.task.renamed)
    plan = replace(plan, previous=chain, fitted_before=previous.fitted_on, before=before)
    memory = memory_of(previous)
    pool = memory.index.mix.pool if memory and embedder and embedder.name == memory.embedder_name else ""
    return replace(plan, new_labels=list(dataset.task.labels)[len(known) :], pool=pool)


def _read(
    options: CompileOptions, module: dspy.Module | None, previous: Program | None
) -> tuple[CompileOptions, Dataset, list[Question] | None]:
    """The data, with any rows of it that are set aside for validation. A module becomes the options' answer part."""
    if module is not None:
        skill, dataset, validation = module_data(module, options, module_of(previous))
        dataset = with_placed_fields(dataset) if options.outputs else dataset
        sizes = {"validation_rows": validation, "test_rows": dataset.held_out}  # what was set aside is used whole
        given: dict[str, Any] = {name: getattr(options, name) or (rows and len(rows)) for name, rows in sizes.items()}
        return replace(options, parts={**(options.parts or {}), "answer": skill}, **given), dataset, validation
    layout = InformedLayout.for_task(options.layout, previous.chain.task if previous else None)
    renamed = all_renames(previous.chain.task if previous else None, options)
    layout = replace(layout, group_column=options.group_column, time_column=options.time_column)
    sources = [list(rows) if isinstance(rows, Iterator) else rows for rows in (options.data, options.test_data)]

    def read(output: str = "") -> Dataset:
        return load_dataset(
            *sources,
            layout=replace(layout, answer_column=output) if output else layout,
            labels=None if output else options.labels,
            free_text=options.free_text or bool(options.match),
            instructions=options.instructions,
            seed=options.seed,
            more_labels=bool(previous),
            separator=options.label_separator,
            output=output,
            labelled=options.labelled,
            renamed=renamed,
            learns_unlabelled=not previous,
        )

    if options.outputs:
        dataset = file_records(read, options.outputs, read_labels(options.labels, layout))
        return options, with_placed_fields(with_near_copies(dataset)), None
    dataset = read()
    dataset = with_near_copies(dataset) if dataset.questions else dataset
    if dataset.task.tags:  # lists need no separator, and rule out the same settings
        conflicts.check_together(replace(options, label_separator="|"))
    return options, dataset, None


def _with_checked_caps(options: CompileOptions) -> tuple[CompileOptions, dict[str, dict[str, float | None]]]:
    """With the strictest of each, which sets the sizes of the splits; and each field's own."""
    given = {"max_error": options.max_error, "max_refusals": options.max_refusals}
    if not options.outputs and any(isinstance(cap, Mapping) for cap in given.values()):
        raise InputError(conflicts.ONE_FIELD)
    outputs = options.outputs or ("",)
    errors, refusals = (for_each("cap", cap, outputs) for cap in given.values())
    each = {name: dict(zip(given, checked_caps(errors[name], refusals[name]), strict=True)) for name in outputs}
    strictest = {cap: min((its[cap] for its in each.values() if its[cap] is not None), default=None) for cap in given}  # type: ignore[type-var]
    return replace(options, **strictest), each  # type: ignore[arg-type]


def _check(options: CompileOptions) -> None:
    program_file.check_parts(options.parts or {})
    if options.optimizer not in (known := (DEFAULT_OPTIMIZER, *OPTIMIZERS)):
        raise InputError(f"--optimizer is one of {', '.join(known)}, not {options.optimizer!r}.")
    if not 0 <= options.call_cost < math.inf:
        raise InputError(
            f"--call-cost is what one call costs in the units of the payoffs, from 0; got {options.call_cost:g}."
        )
    if options.from_program and (options.instructions or not options.demos or options.storage):
        raise InputError(conflicts.KEEPS_PROMPTS)
    conflicts.check_together(options)


def _specialists_for(dataset: Dataset, options: CompileOptions) -> list[str]:
    """The signals that were not asked for, but are made for these very problems."""
    searches = options.optimizer == DEFAULT_OPTIMIZER and not options.from_program and not options.parts
    suited = [
        name for name, signal in specialists().items() if all(signal.suits(q.question) for q in dataset.questions[:20])
    ]
    for name, signal in specialists().items():
        if name in options.signals and name not in suited:
            raise InputError(f"--signal {name} needs {signal.problems}.")
    return [name for name in suited if searches and name not in options.signals]


def _with_embedders_address(
    options: CompileOptions, previous: Program | None, purse: Purse
) -> tuple[CompileOptions, Access]:
    """The options keep only the models' addresses."""
    has_models = bool(options.model or options.module is not None or (previous and previous.calls_a_model))
    if (memory := memory_of(previous)) and not options.embedder:
        rest, access = memory.locate(None, options.api_base, None, has_models=has_models), memory.access
    else:
        access, rest = share_addresses(named(options.embedder), options.api_base, has_models=has_models)
    return replace(options, api_base=rest), replace(access, timeout=options.timeout, purse=purse, cache=options.cache)


def _embedder_for(
    dataset: Dataset, options: CompileOptions, previous: Program | None, access: Access
) -> Embedder | None:
    """None unless a memory is to be learnt."""
    if previous and (memory := memory_of(previous)):
        if not options.memory:
            raise InputError(conflicts.KEEPS_MEMORY)
        if options.embedder and options.embedder != memory.embedder_name:
            return connect_embedder(options.embedder, access=access)
        memory.access = access
        own = memory.connect(options.embedder)  # which asks for a private server's address
        return connect_embedder(own.name, access=replace(access, address=own.hosted.given if own.hosted else None))
    is_needed = options.memory_only or any(len(part.vocabulary) > MAX_LABELS for part in dataset.task.parts)
    is_plain = options.optimizer == DEFAULT_OPTIMIZER and not options.parts and not previous
    is_reasoned = any(name in options.signals for name in specialists())
    if not (dataset.task.has_vocabulary and options.memory and options.demos and is_plain and not is_reasoned):
        if options.embedder and not is_needed:
            say("Warning: --embedder is not used, since this compile learns no memory.")
        if is_needed:
            why = "--memory-only" if options.memory_only else f"Data with over {MAX_LABELS} labels"
            raise InputError(
                f"{why} needs a memory. That takes fixed labels, and does not go with --no-memory, --no-demos, "
                "--optimizer, --module, parts, or --from a program that has none."
            )
        return None
    try:
        return connect_embedder(options.embedder, access=access)
    except SetupError as error:
        if options.embedder:
            raise
        say(f"Warning: {error} The memory will read words alone.")
        return connect_embedder(NO_EMBEDDER)
