"""What a compile will use and spend, settled and said before any call."""

import hashlib
import inspect
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from demur.console import say
from demur.data.dataset import Dataset, load_dataset
from demur.data.split import Split, split
from demur.errors import InputError
from demur.eval.scoring.runner import Runner
from demur.models import estimate
from demur.models.connect import connect, default_threads, for_run, reconnect
from demur.optimize.calibration.caps import checked_caps, fewest_answers, rows_for_refusals
from demur.optimize.presets import LONGEST_WITH_SIGNALS, Budget, preset_for
from demur.optimize.refit import unseen_by
from demur.optimize.search.candidates import sort_signals
from demur.optimize.search.demos import DEMOS
from demur.optimize.search.dspy_optimizers import OPTIMIZERS
from demur.options import DEFAULT_OPTIMIZER, CompileOptions
from demur.programs.caps import Caps
from demur.programs.chain import Chain
from demur.programs.program import Program, load
from demur.programs.signals.registry import specialists
from demur.programs.storage import program_file
from demur.progress import Ticker
from demur.question import Task
from demur.reports import PlanReport, Settings, SplitSizes
from demur.risk import Risk


@dataclass(frozen=True)
class Plan:
    options: CompileOptions  # with every default that depends on the model, the data or an earlier program filled in
    dataset: Dataset
    split: Split
    runner: Runner
    budget: Budget
    previous: Chain | None = None  # to refit, in place of a search
    fitted_before: frozenset[str] = frozenset()  # digests of the questions that `previous` was fitted on

    @property
    def risk(self) -> Risk:
        return Risk.parse(self.options.risk)

    @property
    def settings(self) -> Settings:
        options = self.options
        settings: Settings = {
            "risk": str(self.risk),
            "model": self.runner.model.card.name,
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
        return settings

    @cached_property
    def study_name(self) -> str:
        """Workers join one study exactly when they are doing the same job, wherever each keeps its files."""
        card, parts = self.runner.model.card, self.options.parts or {}
        job = {**self.settings, "data": None, "test_data": None, "model": card.weights or card.name}
        identity = (job, self.dataset.task, self.split.sizes, card.temperature, card.max_tokens, sorted(parts))
        signals = (
            getattr(signal, "function", type(signal)) for signal in sort_signals(self.options.signals)[0].values()
        )
        own_code = [_source(code) for code in (self.runner.match, *map(type, parts.values()), *signals) if code]
        # Trials that were fitted on other rows, or asked in other words, must not be joined.
        has_repeats = len(set(map(self.dataset.task.digest, self.dataset.questions))) < len(self.dataset.questions)
        revision = [2] if self.dataset.task.labels or has_repeats or card.weights else []
        return "demur-" + hashlib.sha256(ascii((identity, own_code, *revision)).encode()).hexdigest()[:12]


def make_plan(options: CompileOptions) -> Plan:
    """Check the options, read the data, reach the model, and share out the rows and the calls."""
    own, _ = sort_signals(options.signals)
    _check(options)
    previous = load(options.from_program, signals=own.values(), **options.parts or {}) if options.from_program else None
    options = _following(previous, options) if previous else replace(options, risk=Risk.parse(options.risk))
    max_error, max_refusals = checked_caps(options.max_error, options.max_refusals)
    if max_error is not None and "expected_value" in (options.parts or {}):
        raise InputError("--max-error decides by a certified threshold, so it cannot use your expected_value part.")
    dataset = load_dataset(
        options.data,
        options.test_data,
        layout=options.layout,
        labels=options.labels,
        free_text=options.free_text or bool(options.match),
        instructions=options.instructions,
        seed=options.seed,
    )
    if previous and dataset.task != previous.chain.task:
        raise InputError("--from needs data of the program's own kind: options, fixed labels or free text.")
    signals = [*options.signals, *_specialists_for(dataset, options)]

    reach = partial(reconnect, previous.card) if previous else connect
    model = reach(options.model, options.api_base, **options.generation)
    auto, reasoning = options.auto or ("light" if model.prefills else "medium"), model.reasons(options.reasoning)
    options = replace(options, signals=signals, auto=auto, reasoning=reasoning, max_refusals=max_refusals)
    rows, budget = _shared_out(dataset, options, previous, embedded=model.prefills)
    metered = for_run(model, max_calls=options.max_calls, cache=options.cache)
    runner = Runner(metered, options.threads or default_threads(model), options.match, Ticker(budget.likely()))
    plan = Plan(options, dataset, rows, runner, budget)
    return replace(plan, previous=previous.chain, fitted_before=previous.fitted_on) if previous else plan


def _check(options: CompileOptions) -> None:
    optimizer, is_default = options.optimizer, options.optimizer == DEFAULT_OPTIMIZER
    program_file.check_skills(options.parts or {})
    if not is_default and optimizer not in OPTIMIZERS:
        raise InputError(f"--optimizer is one of {', '.join((DEFAULT_OPTIMIZER, *OPTIMIZERS))}, not {optimizer!r}.")
    if not is_default and (options.parts or options.storage or options.from_program):
        raise InputError("--storage, --from and your own parts work only with the default optimizer.")
    if not is_default and not options.demos:
        raise InputError(f"--no-demos needs the default optimizer: {optimizer} may copy your text into its prompts.")
    if options.from_program and (options.instructions or options.labels or not options.demos or options.storage):
        raise InputError(
            "--from keeps the program's prompts, so it takes no --instructions, --labels, --no-demos or --storage."
        )
    if not 0 <= options.call_cost < math.inf:
        raise InputError(
            f"--call-cost is what one call costs in the units of the payoffs, from 0; got {options.call_cost:g}."
        )
    names_one = any(isinstance(signal, str) for signal in options.signals)
    if (options.signals and not is_default) or (names_one and options.from_program):
        raise InputError("--signal needs the default optimizer's search, so it does not go with --optimizer or --from.")


def _following(previous: Program, options: CompileOptions) -> CompileOptions:
    """A refit keeps the program's task, and its risk and caps unless given: it must not quietly drop a guarantee."""
    if options.data is None and previous.fitted_on.isdisjoint(map(Task().digest, load_dataset().questions)):
        raise InputError("--from needs --data, since this program was not made from the starter questions.")
    task, caps = previous.chain.task, previous.chain.caps or Caps()
    previous.chain.risk = previous.risk if options.risk is None else Risk.parse(options.risk)
    return replace(
        options,
        risk=previous.risk,
        labels=task.labels,
        free_text=task.free_text,
        instructions=task.instructions,
        max_error=caps.max_error if options.max_error is None else options.max_error,
        max_refusals=caps.max_refusals if options.max_refusals is None else options.max_refusals,
    )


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


def _shared_out(
    dataset: Dataset, options: CompileOptions, previous: Program | None, *, embedded: bool
) -> tuple[Split, Budget]:
    (own, asked_for), max_error, max_refusals = sort_signals(options.signals), options.max_error, options.max_refusals
    preset = preset_for(
        str(options.auto), embedded=embedded, validation=options.validation_rows, test=options.test_rows
    )
    preset = replace(preset, trials=1 if previous else preset.trials + len(asked_for) + len(own))
    to_certify = 0 if max_error is None else max(2 * preset.rows.validation, 4 * fewest_answers(max_error))
    if_spare = 0 if max_refusals is None else max(rows_for_refusals(max_refusals) - preset.rows.validation, 0)
    rows = split(dataset, preset.rows, options.seed, to_certify, if_spare=if_spare)
    rows = unseen_by(rows, previous) if previous else rows
    # Under a cap on calls, room for long decisions would come out of the rows.
    longest = LONGEST_WITH_SIGNALS if asked_for or (options.auto != "light" and options.max_calls is None) else 3
    frequent = 0 if max_error is None and max_refusals is None else len(rows.frequent)
    budget = Budget(preset, rows.sizes, embedded, longest, len(rows.certify) + frequent).within(options.max_calls)
    return replace(rows.cut(budget.rows), certify=rows.certify[: max(budget.certify - frequent, 0)]), budget


def announce(job: Plan, max_calls: int | None) -> PlanReport:
    """Print the plan, and return it as the first fields of the report."""
    rows, dataset = job.split, job.dataset
    total = len(dataset.questions) + len(dataset.held_out or ())
    kind = f", {len(dataset.task.labels)} labels" if dataset.task.labels else ""
    say(f"Data: {dataset.name}, {total:,} rows{kind} ({dataset.read_from}).")
    say(
        f"--auto {job.options.auto} uses {len(rows.train)} rows for demonstrations, {len(rows.validation)} for "
        f"validation and {len(rows.test)} for the test, in {job.budget.preset.trials} trials on "
        f"{job.runner.model.card.name}."
    )
    if job.budget.paired < len(rows.test):
        say(
            f"The hand-written methods take longer, so they are scored on the first {job.budget.paired} test questions."
        )
    if rows.certify and job.options.max_error is None:
        say(f"A further {len(rows.certify)} rows help to set the cap on refusals.")
    if job.options.max_error is not None:
        say(f"A further {len(rows.certify)} rows, which the search never sees, test the error cap.")
        if len(rows.certify) < (fewest := fewest_answers(job.options.max_error)):
            say(f"That cap needs at least {fewest:,} of them, so the program will refuse everything.")
    if rows.overlap:
        say(f"{rows.overlap} rows were left out, so that no test question is one that the program is fitted on.")
    most = job.budget.most if job.options.optimizer == DEFAULT_OPTIMIZER else None
    likely = job.budget.likely() * (1 if most else 2)
    most = min((limit for limit in (most, max_calls) if limit), default=None)
    planned = estimate.estimate(
        job.runner.model.card,
        min(likely, most or likely),
        rows.validation,
        dataset.task,
        demos=DEMOS / 2 if job.options.demos else 0,
        reasoned_share=0.4 if job.options.reasoning else 0,
    )
    planned["most_calls"] = most
    say(estimate.describe(planned))
    sizes: SplitSizes = {"train": len(rows.train), "validation": len(rows.validation), "test": len(rows.test)}
    if rows.certify or job.options.max_error:
        sizes["certify"] = len(rows.certify)
    frequent = len(set(map(dataset.task.digest, rows.frequent)))
    return {
        **job.settings,
        "split": sizes,
        "left_out": rows.overlap,
        "frequent": {"questions": frequent, "share": sum(rows.frequent.values())},
        "estimate": planned,
    }


def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or a callable object
        return str(getattr(code, "__qualname__", type(code).__qualname__))
