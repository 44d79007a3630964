"""`Job`, which took a compile's settings one by one. `optimize.plan.Plan` now takes them as options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import dspy

from demur.data.dataset import Dataset
from demur.data.split import Split
from demur.eval.scoring.runner import Result, Runner
from demur.eval.tracking import Tracker
from demur.optimize import steps
from demur.optimize.plan import Plan
from demur.optimize.presets import Budget
from demur.optimize.publish import log_trial
from demur.optimize.search.candidates import Signal
from demur.optimize.search.optimizer import Found
from demur.optimize.selection import Selection, find_program
from demur.options import DEFAULT_OPTIMIZER, CompileOptions
from demur.programs.chain import Chain
from demur.reports import (
    CapsReport,
    Settings,
)
from demur.risk import Risk


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    split: Split
    risk: Risk
    runner: Runner
    budget: Budget
    auto: str
    seed: int
    reasoning: bool
    optimizer: str = DEFAULT_OPTIMIZER
    demos: bool = True
    storage: str | None = None
    previous: Chain | None = None  # to refit, in place of a search
    parts: Mapping[str, dspy.Module] = field(default_factory=dict)
    signals: Sequence[Signal] = ()
    call_cost: float = 0
    max_error: float | None = None
    max_refusals: float | None = None

    @property
    def options(self) -> CompileOptions:
        shared = {field.name for field in fields(CompileOptions)}
        return CompileOptions(**{name: value for name, value in vars(self).items() if name in shared})

    @property
    def _plan(self) -> Plan:
        budget = replace(self.budget, certify=len(self.split.certify) + len(self.split.frequent))
        return Plan(self.options, self.dataset, self.split, self.runner, budget, self.previous)

    @property
    def settings(self) -> Settings:
        return self._plan.settings

    @property
    def study_name(self) -> str:
        return self._plan.study_name

    def __getattr__(self, name: str) -> Any:
        """Functions that took a job now take a plan."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._plan, name)

    def find_program(self, tracker: Tracker) -> Found:
        return find_program(self._plan, partial(log_trial, tracker))

    def apply_caps(self, found: Found) -> tuple[Found, CapsReport | None]:
        return steps.apply_caps(self._plan, self._selection(found))

    def score_on_test(self, found: Found) -> dict[str, list[Result]]:
        plan, selection = self._plan, self._selection(found)
        return steps.score_on_test(plan, selection, steps.methods_to_test(plan, selection))[0]

    def _selection(self, found: Found) -> Selection:
        return Selection(**{"runner": self.runner, "traffic": self.split.validation, **vars(found)})
