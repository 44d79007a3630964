"""What a compile will use and spend, settled before any call."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from demur.data.dataset import Dataset
from demur.data.split import Split
from demur.eval.scoring.runner import Runner
from demur.models import estimate
from demur.models.embedder import Embedder
from demur.models.meter import Spend
from demur.models.model import NO_MODEL
from demur.optimize.calibration.chain import variant
from demur.optimize.presets import Budget
from demur.optimize.previous import AsBefore, prompts_for
from demur.optimize.search.candidates import sort_signals
from demur.optimize.search.demos import DEMOS
from demur.options import CompileOptions
from demur.payoffs import LabelRisk
from demur.programs.chain import Chain
from demur.programs.skills.module import OwnModule
from demur.programs.storage.module_record import describe_module
from demur.question import MAX_LABELS
from demur.released import moved_names
from demur.reports import Settings
from demur.risk import Risk
from demur.stakes import name_of, parse_risk

SEARCH_REVISION = 3  # trials of an earlier search, judged in another way, must not be joined


@dataclass(frozen=True)
class Plan:
    options: CompileOptions  # with every default that depends on the model, the data or an earlier program filled in
    dataset: Dataset
    split: Split
    runner: Runner
    budget: Budget
    previous: Chain | None = None  # its prompts are refitted, in place of a search
    fitted_before: frozenset[str] = frozenset()  # digests of the questions that `previous` was fitted on
    embedder: Embedder | None = None  # where a memory is to be learnt
    runners: Sequence[Runner] = ()  # one for each model, where they are to be weighed against their costs
    before: AsBefore | None = None  # the program that is being refitted, to score beside the new one
    new_labels: Sequence[str] = ()  # that it did not have
    pool: str = ""  # of the old memory
    caps_by_field: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)  # `options` has the strictest

    def on(self, runner: Runner) -> "Plan":
        """The same job for one of the models."""
        card, options = runner.model.card, self.options
        if self.runners:
            a_call = estimate.estimate(card, 1, self.split.validation, self.dataset.task, demos=DEMOS / 2)
            options = replace(options, call_cost=runner.costs.of_calls(card, Spend(1, a_call["tokens"])))
        previous = self.previous and prompts_for(self.previous, card.name)
        return replace(self, runner=runner, runners=(), options=options, previous=previous)

    def at(self, risk: Risk) -> "Plan":
        previous = self.previous and variant(self.previous, risk=risk)
        return replace(self, options=replace(self.options, risk=risk), previous=previous)

    @property
    def module(self) -> OwnModule | None:
        return answer if isinstance(answer := (self.options.parts or {}).get("answer"), OwnModule) else None

    @property
    def risk(self) -> Risk:
        return parse_risk(self.options.risk)

    @property
    def caps(self) -> tuple[float | None, float | None]:
        return self.options.max_error, self.options.max_refusals

    @property
    def has_model(self) -> bool:
        return self.runner.model.card != NO_MODEL

    @property
    def lists_labels(self) -> bool:
        """Whether a model can be shown every label, as all but a memory's adviser must be."""
        return self.has_model and all(len(part.vocabulary) <= MAX_LABELS for part in self.dataset.task.parts)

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
            "optimizer": "refit" if self.previous or options.from_program else options.optimizer,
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
        if self.risk.function:
            settings["stakes"] = f"the function {name_of(self.risk.function)}"
        elif any(row.risk for row in self.dataset.questions) and self.risk.is_by_row:
            settings["stakes"] = "the column risk"
        if isinstance(risk := self.risk, LabelRisk):
            settings["payoffs"] = hashlib.sha256(ascii(risk.table).encode()).hexdigest()[:12]
            settings["refuse_labels"] = list(risk.refuse_labels)
        cards = [runner.model.card for runner in self.runners or [self.runner]]
        if any(card.settings for card in cards):
            settings["model_settings"] = {card.name: card.settings for card in cards}
        if self.embedder:
            settings["embedder"] = self.embedder.name
        if self.runners and options.model_cost:
            settings["model_cost"] = str(self.runner.costs)
        if options.outputs:
            settings["outputs"] = list(options.outputs)
        if self.module and options.module is not None:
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
        own_code += [_source(self.risk.function)] if self.risk.function else []
        if self.module:
            rows = self.split.validation[: len(self.module.outputs) or 1]
            judges = filter(None, (getattr(row, "metric", None) for row in rows))
            own_code += [_source(type(self.module.module)), ascii(describe_module(self.module))]
            own_code += [part for judge in judges for part in (_source(judge.function), str(judge.pass_mark))]
        return "demur-" + hashlib.sha256(ascii((identity, own_code, SEARCH_REVISION)).encode()).hexdigest()[:12]


def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or a callable object
        return str(getattr(code, "__qualname__", type(code).__qualname__))


__getattr__ = moved_names(__name__)
