"""What a compile will use and spend, settled and said before any call."""

import hashlib
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dspy

from demur.console import say
from demur.data.columns import InformedLayout, Layout
from demur.data.dataset import Dataset, load_dataset
from demur.data.drawn import in_proportion, only_drawn, with_undrawn
from demur.data.fairness import ONLY_MISTAKES
from demur.data.payoffs import by_label
from demur.data.split import Split, split
from demur.errors import InputError, SetupError
from demur.eval.scoring.runner import Runner
from demur.eval.traces import Tracer
from demur.models import estimate
from demur.models.connect import default_threads, for_run
from demur.models.embedder import Embedder, connect_embedder
from demur.models.foreign import ForeignCalls
from demur.models.meter import Purse, Spend
from demur.models.model import NO_MODEL, Model
from demur.optimize.calibration.caps import checked_caps, fewest_answers, rows_for_refusals
from demur.optimize.cascade.costs import Costs
from demur.optimize.memory.learn import Learnt
from demur.optimize.memory.ridge import MOST_HELD_OUT
from demur.optimize.module.rows import module_data
from demur.optimize.presets import LONGEST_WITH_SIGNALS, MOST_TESTED_BY_MEMORY, Budget, preset_for
from demur.optimize.previous import AsBefore, as_before, carried_on, following, reopened, stage_for, to_refit
from demur.optimize.reach import reach_models, without_repeats
from demur.optimize.refit import unseen_by
from demur.optimize.search.candidates import sort_signals
from demur.optimize.search.demos import DEMOS
from demur.optimize.search.dspy_optimizers import OPTIMIZERS
from demur.options import DEFAULT_OPTIMIZER, CompileOptions
from demur.own_code import made
from demur.payoffs import LabelRisk
from demur.programs.cascade import Cascade
from demur.programs.chain import Chain
from demur.programs.program import Program
from demur.programs.signals.registry import specialists
from demur.programs.skills.memory import memory_of
from demur.programs.skills.module import OwnModule, module_of
from demur.programs.storage import program_file
from demur.programs.storage.module_record import describe_module
from demur.progress import Ticker
from demur.question import MAX_LABELS, Question
from demur.reports import Estimate, PlanReport, Settings, SplitSizes
from demur.risk import Risk

SEARCH_REVISION = 3  # trials of an earlier search, judged in another way, must not be joined


@dataclass(frozen=True)
class Plan:
    options: CompileOptions  # with every default that depends on the model, the data or an earlier program filled in
    dataset: Dataset
    split: Split
    runner: Runner
    budget: Budget
    previous: Chain | None = None  # to refit, in place of a search
    fitted_before: frozenset[str] = frozenset()  # digests of the questions that `previous` was fitted on
    embedder: Embedder | None = None  # where a memory is to be learnt
    learnt: Learnt | None = None  # that memory, once one of several models has been tried beside it
    runners: Sequence[Runner] = ()  # one for each model, where they are to be weighed against `costs`
    costs: Costs | None = None
    before: AsBefore | None = None  # the program that is being refitted, to score beside the new one
    new_labels: Sequence[str] = ()  # that it did not have

    def on(self, runner: Runner) -> "Plan":
        """The same job for one of the models."""
        card, costs = runner.model.card, self.costs or Costs()
        a_call = estimate.estimate(card, 1, self.split.validation, self.dataset.task, demos=DEMOS / 2)
        cost = costs.of_calls(card, Spend(1, a_call["tokens"]))
        options, previous = replace(self.options, call_cost=cost), self.previous and stage_for(self.previous, card.name)
        return replace(self, runner=runner, runners=(), options=options, previous=previous)

    @property
    def module(self) -> OwnModule | None:
        return answer if isinstance(answer := (self.options.parts or {}).get("answer"), OwnModule) else None

    @property
    def risk(self) -> Risk:
        return Risk.parse(self.options.risk)

    @property
    def has_model(self) -> bool:
        return self.runner.model.card != NO_MODEL

    @property
    def lists_labels(self) -> bool:
        """Whether a model can be shown every label, as all but a memory's adviser must be."""
        return self.has_model and len(self.dataset.task.labels) <= MAX_LABELS

    @property
    def settings(self) -> Settings:
        options = self.options
        settings: Settings = {
            "risk": str(self.risk),
            "model": ", ".join(runner.model.card.name for runner in self.runners or [self.runner]),
            "data": self.dataset.name,
            "test_data": self.dataset.test_name,
            "data_fingerprint": self.dataset.fingerprint,
            "seed": options.seed,
            "auto": str(options.auto),
            "optimizer": "refit" if self.previous else options.optimizer,
            "reasoning": bool(options.reasoning),
            "demos": options.demos,
        }
        # Left out unless given, since they enter the study's name.
        if options.signals:
            settings["signals"] = "+".join(sort_signals(options.signals)[1])
        if options.call_cost:
            settings["call_cost"] = options.call_cost
        if options.max_error is not None:
            settings["max_error"] = options.max_error
        if options.max_refusals is not None:
            settings["max_refusals"] = options.max_refusals
        if isinstance(risk := self.risk, LabelRisk):
            settings["payoffs"] = hashlib.sha256(ascii(risk.table).encode()).hexdigest()[:12]
            settings["refuse_labels"] = list(risk.refuse_labels)
        if self.embedder:
            settings["embedder"] = self.embedder.name
        if self.runners and options.model_cost:
            settings["model_cost"] = str(self.costs)
        if self.module:
            settings["module"] = type(self.module.module).__name__
        return settings

    @property
    def job_params(self) -> dict[str, object]:
        """The settings for MLflow, where `demos`, `reasoning` and `signals` are kept for what a program really has."""
        renamed = {"demos": "demos_allowed", "reasoning": "reasoning_allowed", "signals": "signals_asked_for"}
        return {renamed.get(name, name): value for name, value in self.settings.items()}

    @cached_property
    def study_name(self) -> str:
        """Workers join one study exactly when they are doing the same job, wherever each keeps its files."""
        card, parts = self.runner.model.card, self.options.parts or {}
        job = {**self.settings, "data": None, "test_data": None, "model": card.weights or card.name}
        job.pop("embedder", None)  # the study holds no memory, and a folder's path differs from worker to worker
        identity = (job, self.dataset.task, self.split.sizes, card.temperature, card.max_tokens, sorted(parts))
        signals = (
            getattr(signal, "function", type(signal)) for signal in sort_signals(self.options.signals)[0].values()
        )
        own_code = [_source(code) for code in (self.runner.match, *map(type, parts.values()), *signals) if code]
        if self.module:
            judge = getattr(self.dataset.questions[0], "metric", None)
            own_code += [_source(type(self.module.module)), ascii(describe_module(self.module))]
            own_code += [_source(judge.function), str(judge.pass_mark)] if judge else []
        return "demur-" + hashlib.sha256(ascii((identity, own_code, SEARCH_REVISION)).encode()).hexdigest()[:12]


def make_plan(options: CompileOptions) -> Plan:
    """Check the options, read the data, reach the model, and share out the rows and the calls."""
    own, _ = sort_signals(options.signals)
    _check(options := without_repeats(options))
    module, previous = None if options.module is None else made("--module", options.module), None
    if options.from_program:
        previous = reopened(options, module, own.values())
    options = following(previous, options) if previous else replace(options, risk=Risk.parse(options.risk))
    max_error, max_refusals = checked_caps(options.max_error, options.max_refusals)
    if max_error is not None and "expected_value" in (options.parts or {}):
        raise InputError("--max-error decides by a certified threshold, so it cannot use your expected_value part.")
    options, dataset, validation = _read(options, module, previous)
    dataset, risk = carried_on(previous, dataset, options) if previous else (dataset, Risk.parse(options.risk))
    risk = by_label(risk, dataset.task, options.payoffs, options.refuse_labels, (options.layout or Layout()).encoding)
    options = replace(options, risk=risk, signals=[*options.signals, *_specialists_for(dataset, options)])
    embedder = _embedder_for(dataset, options, previous)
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
    options = replace(options, auto=auto, reasoning=reasoning, max_refusals=max_refusals)
    each = replace(options, max_calls=options.max_calls and options.max_calls // len(models))
    rows, budget = _shared_out(dataset, each, previous, model, len(models), validation, has_memory=bool(embedder))
    has_own_code, weighs_costs = bool(options.parts or own), len(models) > 1 or bool(options.model_cost)
    weighs_costs |= bool(previous and isinstance(previous.chain, Cascade))
    ticker, purse, runners = Ticker(budget.likely() * len(models)), Purse(options.max_cost), []
    tracer = Tracer()
    for one in models:
        metered = for_run(one, max_calls=each.max_calls, cache=options.cache, purse=purse)
        threads, foreign = (
            options.threads or default_threads(one),
            ForeignCalls(metered.meter) if has_own_code else None,
        )
        runners.append(Runner(metered, threads, options.match, ticker, has_own_code or weighs_costs, foreign, tracer))
    plan = Plan(options, dataset, rows, runners[0], budget, embedder=embedder)
    if weighs_costs:
        names = [one.card.name for one in models]
        costs = Costs.parse(options.model_cost, names, options.call_cost, others=has_own_code)
        plan = replace(plan, runners=runners, costs=costs)
    if not previous:
        return plan
    chain, before = to_refit(previous, dataset.task, risk), as_before(previous, runners, embedder)
    new_labels = list(dataset.task.labels)[len(previous.chain.task.labels) :]
    return replace(plan, previous=chain, fitted_before=previous.fitted_on, before=before, new_labels=new_labels)


def _read(
    options: CompileOptions, module: dspy.Module | None, previous: Program | None
) -> tuple[CompileOptions, Dataset, list[Question] | None]:
    """The data, with any rows of it that are set aside for validation. A module becomes the options' answer part."""
    if module is not None:
        skill, dataset, validation = module_data(module, options, module_of(previous))
        sizes = {"validation_rows": validation, "test_rows": dataset.held_out}  # what was set aside is used whole
        given: dict[str, Any] = {name: getattr(options, name) or (rows and len(rows)) for name, rows in sizes.items()}
        return replace(options, parts={**(options.parts or {}), "answer": skill}, **given), dataset, validation
    remembered = previous.chain.task.question_columns if previous else ()
    dataset = load_dataset(
        options.data,
        options.test_data,
        layout=InformedLayout.of(options.layout or Layout(), remembered=remembered),
        labels=options.labels,
        free_text=options.free_text or bool(options.match),
        instructions=options.instructions,
        seed=options.seed,
        more_labels=bool(previous),
    )
    return options, dataset, None


def _check(options: CompileOptions) -> None:
    optimizer, is_default = options.optimizer, options.optimizer == DEFAULT_OPTIMIZER
    program_file.check_parts(options.parts or {})
    has_own_skills = options.parts or options.module is not None
    if options.module is None and (options.metric or options.output or options.pass_mark or options.validation_data):
        raise InputError("--metric, --output and --pass-mark are for a module of your own. Give --module too.")
    if options.module is not None and "answer" in (options.parts or {}):
        raise InputError("--module is the answer skill, so it does not go with an answer part.")
    if not is_default and optimizer not in OPTIMIZERS:
        raise InputError(f"--optimizer is one of {', '.join((DEFAULT_OPTIMIZER, *OPTIMIZERS))}, not {optimizer!r}.")
    if not is_default and (has_own_skills or options.storage or options.from_program):
        raise InputError("--storage, --from and your own parts work only with the default optimizer.")
    if not is_default and not options.demos:
        raise InputError(f"--no-demos needs the default optimizer: {optimizer} may copy your text into its prompts.")
    if options.from_program and (options.instructions or not options.demos or options.storage):
        raise InputError("--from keeps the program's prompts, so it takes no --instructions, --no-demos or --storage.")
    if not 0 <= options.call_cost < math.inf:
        raise InputError(
            f"--call-cost is what one call costs in the units of the payoffs, from 0; got {options.call_cost:g}."
        )
    wants_a_model = (
        options.model or options.model_cost or options.signals or has_own_skills or options.storage or not is_default
    )
    if options.memory_only and (wants_a_model or not options.memory):
        raise InputError("--memory-only takes no --model, --signal, --optimizer, --storage, --no-memory or parts.")
    if options.memory_only and not options.demos:
        raise InputError("A memory holds your rows, so --memory-only does not go with --no-demos.")
    names_one = any(isinstance(signal, str) for signal in options.signals)
    if (options.signals and not is_default) or (names_one and options.from_program):
        raise InputError("--signal needs the default optimizer's search, so it does not go with --optimizer or --from.")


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


def _embedder_for(dataset: Dataset, options: CompileOptions, previous: Program | None) -> Embedder | None:
    """None unless a memory is to be learnt."""
    if previous and (memory := memory_of(previous)):
        if not options.memory:
            raise InputError("--from keeps this program's memory. To do without one, compile again without --from.")
        return connect_embedder(options.embedder) if options.embedder else memory.connect()
    is_needed = options.memory_only or len(dataset.task.labels) > MAX_LABELS
    is_plain = options.optimizer == DEFAULT_OPTIMIZER and not options.parts and not previous
    is_reasoned = any(name in options.signals for name in specialists())
    if not (dataset.task.labels and options.memory and options.demos and is_plain and not is_reasoned):
        if is_needed:
            why = "--memory-only" if options.memory_only else f"Data with over {MAX_LABELS} labels"
            raise InputError(
                f"{why} needs a memory. That takes fixed labels, and does not go with --no-memory, --no-demos, "
                "--optimizer, parts, or --from a program that has none."
            )
        return None
    try:
        return connect_embedder(options.embedder)
    except SetupError as error:
        if is_needed or options.embedder:
            raise
        say(f"Warning: {error} Compiling without a memory.")
        return None


def _shared_out(
    dataset: Dataset,
    options: CompileOptions,
    previous: Program | None,
    model: Model,
    models: int,
    validation: Sequence[Question] | None,
    *,
    has_memory: bool,
) -> tuple[Split, Budget]:
    """A memory that answers alone gets every test row and the whole fourth split, whatever the budget."""
    (own, asked_for), max_error, max_refusals = sort_signals(options.signals), options.max_error, options.max_refusals
    preset = preset_for(
        str(options.auto), embedded=model.prefills, validation=options.validation_rows, test=options.test_rows
    )
    if not options.demos:  # two more wordings take the place of the race
        preset = replace(preset, trials=preset.trials - preset.demo_sets - 2 * preset.later_sets + 4, demo_sets=0)
    preset = replace(preset, trials=1 if previous else preset.trials + len(asked_for) + len(own))
    to_certify = 0 if max_error is None else max(2 * preset.rows.validation, 4 * fewest_answers(max_error))
    if_spare = (
        0 if max_refusals is None or has_memory else max(rows_for_refusals(max_refusals) - preset.rows.validation, 0)
    )
    most = preset.rows
    if has_memory:  # no more rows than it can meet as if for the first time
        most = replace(most, validation=min(most.validation, MOST_HELD_OUT))
    if has_memory and not options.test_rows:
        most = replace(most, test=len(dataset.held_out or ()) or max(most.test, MOST_TESTED_BY_MEMORY))
    if previous and dataset.weights:  # its prompts stay, and these labels were dear
        most = replace(most, train=0)
    rows = split(
        only_drawn(dataset),
        most,
        options.seed,
        to_certify,
        if_spare=if_spare,
        for_memory=has_memory,
        validation_rows=validation,
    )
    rows = with_undrawn(rows, dataset)
    rows = in_proportion(unseen_by(rows, previous) if previous else rows, dataset.weights)
    # Under a cap on calls, room for long decisions would come out of the rows.
    longest = LONGEST_WITH_SIGNALS if asked_for or (options.auto != "light" and options.max_calls is None) else 3
    frequent = 0 if max_error is None and max_refusals is None else len(rows.frequent)
    sizes = replace(rows.sizes, test=min(len(rows.test), preset.rows.test))
    budget = Budget(preset, sizes, model.prefills, longest, len(rows.certify) + frequent, models=models)
    if model.card == NO_MODEL:
        return rows, budget
    budget = budget.within(options.max_calls)
    if has_memory:
        spare = math.inf if options.max_calls is None else (options.max_calls - budget.most_for_test) // 4
        budget = replace(budget, advice=int(min(budget.rows.validation, spare)))
        return rows.cut(replace(budget.rows, test=len(rows.test))), budget
    return replace(rows.cut(budget.rows), certify=rows.certify[: max(budget.certify - frequent, 0)]), budget


def announce(job: Plan, max_calls: int | None) -> PlanReport:
    """Print the plan, and return it as the first fields of the report."""
    rows, dataset, options = job.split, job.dataset, job.options
    total = len(dataset.questions) + len(dataset.held_out or ())
    kind = f", {len(dataset.task.labels)} labels" if dataset.task.labels else ""
    say(f"Data: {dataset.name}, {total:,} rows{kind} ({dataset.read_from}).")
    if job.new_labels:
        say(f"New labels: {', '.join(job.new_labels)}.")
    if rows.known:
        say(f"A memory learns from {len(rows.known):,} rows, and is tested on {len(set(rows.test)):,} others.")
    if rows.disputed:
        say(f"It does not learn {len(rows.disputed):,} questions whose copies have different labels.")
    if rows.certify and options.max_error is None:
        say(f"A further {len(rows.certify)} rows help to set the cap on refusals.")
    if options.max_error is not None:
        say(f"A further {len(rows.certify)} rows, which the search never sees, test the error cap.")
        if len(rows.certify) < (fewest := fewest_answers(options.max_error)):
            say(f"That cap needs at least {fewest:,} of them, so the program will refuse everything.")
    if rows.overlap:
        say(f"{rows.overlap} rows were left out, so that no test question is one that the program is fitted on.")
    planned = (
        _announce_calls(job, max_calls)
        if job.runner.model.card != NO_MODEL
        else Estimate(calls=0, tokens=0, cost=0.0, most_calls=0)
    )
    sizes: SplitSizes = {"train": len(rows.train), "validation": len(rows.validation), "test": len(rows.test)}
    if rows.certify or options.max_error:
        sizes["certify"] = len(rows.certify)
    if rows.known:
        sizes["memory"] = len(rows.known)
    frequent = len(set(map(dataset.task.digest, rows.frequent)))
    report: PlanReport = {
        **job.settings,  # type: ignore[typeddict-item]  # the keys that it may have are set below
        "split": sizes,
        "left_out": rows.overlap,
        "frequent": {"questions": frequent, "share": sum(rows.frequent.values())},
        "estimate": planned,
    }
    if dataset.weights:
        report["weighted"] = True
    if dataset.unfair:
        report["unfair"] = dataset.unfair
    if options.match or options.metric:
        report["own_judge"] = True
    if job.new_labels:
        report["new_labels"] = list(job.new_labels)
    return report


def _announce_calls(job: Plan, max_calls: int | None) -> Estimate:
    rows, dataset, budget = job.split, job.dataset, job.budget
    say(
        f"--auto {job.options.auto} uses {len(rows.train)} rows for demonstrations, {len(rows.validation)} for "
        f"validation and {budget.rows.test} for the test, in {budget.preset.trials} trials on "
        f"{'each of ' * (budget.models > 1)}{job.settings['model']}."
    )
    most = budget.most if job.options.optimizer == DEFAULT_OPTIMIZER else None
    likely = budget.advice + budget.likely() * (1 if most else 2)
    if job.module:  # its loops and tools are its own, so only --max-calls bounds it
        likely, most = likely * max(len(job.module.predictors()), 1), None
    most = min((limit for limit in (most, max_calls and max_calls // budget.models) if limit), default=None)
    runners = job.runners or [job.runner]
    each = [
        estimate.estimate(
            runner.model.card,
            min(likely, most or likely),
            rows.validation,
            dataset.task,
            demos=DEMOS / 2 if job.options.demos else 0,
            reasoned_share=0.4 if job.options.reasoning else 0,
        )
        for runner in runners
    ]
    for runner, its in zip(runners, each, strict=True):
        estimate.watch(runner.model, its)
    for runner in job.runners:  # a price that is not known should stop a dry run too
        job.on(runner)
    costs = [one["cost"] for one in each if one["cost"] is not None]
    planned = Estimate(
        calls=sum(one["calls"] for one in each),
        tokens=sum(one["tokens"] for one in each),
        cost=sum(costs) if len(costs) == len(each) else None,
        most_calls=most and most * len(each),
    )
    say(estimate.describe(planned))
    return planned


def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or a callable object
        return str(getattr(code, "__qualname__", type(code).__qualname__))
