"""One compile, from a split and a model to held-out results."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import dspy

from demur.console import say
from demur.data.dataset import Dataset
from demur.data.split import Split
from demur.errors import ModelError, OutOfCalls
from demur.eval.results import Result, Runner
from demur.eval.tracking import Tracker
from demur.optimize.candidates import Signal, sort_signals
from demur.optimize.dspy_optimizers import tune
from demur.optimize.finish import finish_tuned, refit, widened
from demur.optimize.fitting import capped, variant
from demur.optimize.presets import Budget
from demur.optimize.probe import gives_logprobs
from demur.optimize.search import Found, RiskSearch, Trial
from demur.programs.baselines import hand_written, hand_written_chain
from demur.programs.chain import Chain
from demur.risk import Risk

DEFAULT_OPTIMIZER = "optuna"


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
    def settings(self) -> dict[str, Any]:
        extras = {
            "signals": "+".join(sort_signals(self.signals)[1]) or None,
            "call_cost": self.call_cost or None,
            "max_error": self.max_error,
            "max_refusals": self.max_refusals,
        }
        return {
            "risk": str(self.risk),
            "model": self.runner.model.card.name,
            "data": self.dataset.name,
            "test_data": self.dataset.test_name,
            "data_fingerprint": self.dataset.fingerprint,
            "seed": self.seed,
            "auto": self.auto,
            "optimizer": "refit" if self.previous else self.optimizer,
            "reasoning": self.reasoning,
            "demos": self.demos,
            **{name: value for name, value in extras.items() if value is not None},  # they enter the study's name
        }

    @cached_property
    def study_name(self) -> str:
        """Workers join one study exactly when they are doing the same job, wherever each keeps its files."""
        card = self.runner.model.card
        job = self.settings | {"data": None, "test_data": None, "model": card.weights or card.name}
        identity = (job, self.dataset.task, self.split.sizes, card.temperature, card.max_tokens, sorted(self.parts))
        signals = (getattr(signal, "function", type(signal)) for signal in sort_signals(self.signals)[0].values())
        own_code = [_source(code) for code in (self.runner.match, *map(type, self.parts.values()), *signals) if code]
        # Trials that were fitted on other rows, or asked in other words, must not be joined.
        has_repeats = len(set(map(self.dataset.task.digest, self.dataset.questions))) < len(self.dataset.questions)
        revision = [2] if self.dataset.task.labels or has_repeats or card.weights else []
        return "demur-" + hashlib.sha256(ascii((identity, own_code, *revision)).encode()).hexdigest()[:12]

    def find_program(self, tracker: Tracker) -> Found:
        """Steps 2 and 3. The test split is not touched, and its share of any cap on calls is held back."""
        meter = self.runner.model.meter
        cap = meter.max_calls
        meter.max_calls = None if cap is None else cap - self.budget.most_for_test
        try:
            found = self._find(tracker)
            if self.previous or self.budget.searched == len(self.split.validation):
                return found
            self.runner.ticker.stage("Calibrating the winner", remaining=self.budget.likely(self.budget.preset.trials))
            return widened(found, self.split.validation, self.runner)
        finally:
            meter.max_calls = cap

    def apply_caps(self, found: Found) -> tuple[Found, dict[str, Any] | None]:
        if self.max_error is None and self.max_refusals is None:
            return found, None
        self.runner.ticker.stage("Certifying the caps", remaining=self.budget.certify + self.budget.likely_for_test)
        rows, caps = (self.split.validation, self.split.certify), (self.max_error, self.max_refusals)
        winner, described = capped(found.winner, *rows, self.runner, *caps, self.split.frequent)
        return replace(found, winner=winner), described

    def score_on_test(self, found: Found) -> dict[str, list[Result]]:
        """Step 4: the winner on every test question, and the other methods beside it on the first of them."""
        uncapped = variant(found.winner, caps=None) if found.winner.caps else None
        chains = {"compiled": found.winner, "uncapped": uncapped, "calibrated": found.baseline}
        methods: dict[str, dspy.Module] = {name: chain for name, chain in chains.items() if chain}
        same_calls = [name for name in methods if name != "calibrated" or not found.chosen]
        for name in reversed(self.budget.preset.methods):
            methods[name] = hand_written(name, self.dataset.task, reasoning=self.reasoning)
        self.runner.ticker.stage("Scoring on held-out questions", remaining=self.budget.likely_for_test)
        results: dict[str, list[Result]] = {name: [] for name in methods}
        test, paired, ours = self.split.test, self.budget.paired, results["compiled"]
        try:
            for names, rows in ((list(methods), test[:paired]), (same_calls, test[paired:])):
                for row in self.runner.run_each([(methods[name], self.risk) for name in names], rows):
                    for name, result in zip(names, row, strict=True):
                        results[name].append(result)
        except OutOfCalls:  # retries used up the reserve
            if not ours:
                raise
            say(f"The cap on calls ran out after {len(ours)} of the {len(test)} test questions.")
        if len(causes := [result.error for result in ours if result.error]) > len(ours) / 2:
            raise ModelError(f"The best program failed on {len(causes)} of {len(ours)} test questions: {causes[-1]}")
        return results

    def _find(self, tracker: Tracker) -> Found:
        runner, split, preset = self.runner, self.split, self.budget.preset
        searching, searched = self.optimizer == DEFAULT_OPTIMIZER, split.validation[: self.budget.searched]

        def started(number: int) -> None:
            runner.ticker.stage(f"Trial {number + 1} of {preset.trials}", remaining=self.budget.likely(number))

        def log(trial: Trial) -> None:
            params = self.settings | trial.settings | {"study": self.study_name, "pruned": trial.pruned}
            tracker.child(f"trial {trial.number + 1}", "trial", params, {"validation": trial_fields(trial)})

        started(0)
        has_logprobs = "answer" not in self.parts and gives_logprobs(runner, self.dataset.task, split.validation)
        if self.previous:
            found = refit(self.previous, split.validation, runner, has_logprobs=has_logprobs)
            log(found.trials[0])
            return found

        student = hand_written_chain(self.dataset.task, reasoning=self.reasoning, risk=self.risk)
        for skill, part in self.parts.items():
            setattr(student, skill, part)
        found = RiskSearch(
            runner,
            trials=preset.trials if searching else 1,
            demo_sets=preset.demo_sets if self.demos else 0,
            seed=self.seed,
            has_logprobs=has_logprobs,
            reasoning=self.reasoning,
            thorough=self.auto != "light",
            storage=self.storage,
            study_name=self.study_name,
            on_start=started,
            on_finish=log,
            signals=self.signals,
            call_cost=self.call_cost,
            most_calls=self.budget.longest,
            max_error=self.max_error,
        ).search(student, split.train, searched)
        if searching:
            return found

        runner.ticker.stage(f"Running {self.optimizer}")
        tuned = tune(self.optimizer, student, split.train, searched, runner, trials=preset.trials, seed=self.seed)
        found = finish_tuned(tuned, found, searched, runner, call_cost=self.call_cost, max_error=self.max_error)
        for trial in found.trials[1:]:
            log(trial)
        return found


def _source(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):  # typed at a prompt, or a callable object
        return str(getattr(code, "__qualname__", type(code).__qualname__))


def trial_fields(trial: Trial) -> dict[str, Any]:
    assessment = trial.assessment
    kept = {name: value for name, value in asdict(assessment).items() if name in ("expected", "brier")}
    return {"score": assessment.score, "n": len(assessment.points), **kept}
