"""Import paths of earlier releases keep working. The files beside this one hold what only old callers still use."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each released module under `demur`, and the modules that now hold its names.
MOVED: dict[str, tuple[str, ...]] = {
    "eval.compare": ("eval.experiments.compare",),
    "eval.compare_report": ("eval.reports.compare.report",),
    "eval.compare_tables": ("eval.reports.compare.tables",),
    "eval.compile_report": ("eval.reports.compile.report",),
    "eval.compile_tables": ("eval.reports.compile.tables",),
    "eval.estimate": ("models.estimate",),
    "eval.evr": ("eval.experiments.evr",),
    "eval.gamble": ("eval.experiments.gamble",),
    "eval.grid": ("eval.experiments.grid",),
    "eval.intervals": ("eval.scoring.intervals",),
    "eval.metric": ("eval.scoring.metric",),
    "eval.outputs": ("eval.reports.files",),
    "eval.plots": ("eval.reports.plots",),
    "eval.policy_report": ("eval.reports.policy", "eval.scoring.answering"),
    "eval.proof_analyses": ("eval.reports.proofs.analyses",),
    "eval.proof_plots": ("eval.reports.proofs.plots",),
    "eval.proof_report": ("eval.reports.proofs.report",),
    "eval.proof_run": ("eval.experiments.proofs",),
    "eval.proof_tables": ("eval.reports.proofs.tables",),
    "eval.results": ("eval.scoring.runner",),
    "eval.score": ("eval.scoring.score",),
    "eval.skills": ("eval.scoring.skills",),
    "eval.tables": ("eval.reports.tables",),
    "eval.verdict": ("eval.reports.verdict",),
    "models.prices": ("models.estimate",),
    "optimize.assess": ("optimize.search.assess",),
    "optimize.calibrate": ("optimize.policy.one_model", "optimize.policy.tables", "released.calibration"),
    "optimize.calibration": ("released.logistic", "optimize.calibration.folds", "released.calibration"),
    "optimize.candidates": ("optimize.search.candidates", "released.signals"),
    "optimize.certify": ("optimize.calibration.caps",),
    "optimize.curve": ("optimize.calibration.curve", "released.calibration"),
    "optimize.demos": ("optimize.search.demos",),
    "optimize.diagnosis": ("optimize.calibration.diagnosis",),
    "optimize.dspy_optimizers": ("optimize.search.dspy_optimizers",),
    "optimize.finish": ("optimize.refit", "optimize.search.tuned"),
    "optimize.fitting": ("optimize.calibration.chain", "released.calibration"),
    "optimize.job": ("released.job", "optimize.publish", "options"),
    "optimize.module": ("optimize.risk_optimizer", "data.module_rows"),
    "optimize.module.optimizer": ("optimize.risk_optimizer",),
    "optimize.plan": ("optimize.announce",),
    "optimize.probe": ("optimize.search.probe",),
    "optimize.search": ("optimize.search.optimizer",),
    "optimize.study": ("optimize.search.study",),
    "programs.answer": ("programs.skills.answer",),
    "programs.confidence": ("programs.signals.stated", "programs.signals.token_probability"),
    "programs.expected_value": ("programs.skills.expected_value",),
    "programs.saved": ("programs.storage.program_file",),
    "programs.signals": (
        "programs.skills.confidence",
        "programs.stage_calibrator",
        "programs.signals.own",
        "programs.signals.margin",
        "programs.signals.yes_probability",
        "programs.signals.samples",
        "programs.signals.option_order",
        "programs.signals.proof",
        "programs.signals.token_probability",
    ),
    "programs.skills.adviser": ("released.memory",),
    "programs.skills.memory": ("released.memory",),
    "programs.step": ("programs.skills.step",),
    "programs.stored": ("programs.storage.records", "programs.storage.calibration_record"),
    "risk": ("stakes",),
}


def moved_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for that module, which finds its released names and sub-modules where they now are."""
    old = module.removeprefix("demur.")

    def find(name: str) -> Any:
        if f"{old}.{name}" in MOVED:
            return import_module(f"{module}.{name}")
        homes = (import_module(f"demur.{home}") for home in MOVED.get(old, ()))
        if name == "__all__" and old in MOVED:
            return [
                found for home in (sys.modules[module], *homes) for found in vars(home) if not found.startswith("_")
            ]
        for home in () if name.startswith("_") else homes:
            if name in vars(home):
                return vars(home)[name]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.startswith("demur.") and name.removeprefix("demur.") in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        first, *others = MOVED[module.__name__.removeprefix("demur.")]
        if others:
            vars(module).update(__getattr__=moved_names(module.__name__), __path__=[])  # it may have been a package
        else:  # the very same module, so that patching one patches both
            sys.modules[module.__name__] = import_module(f"demur.{first}")


def install() -> None:
    """Last among the finders, so that a path that is now a package is imported as that."""
    sys.meta_path.append(_OldPaths())
