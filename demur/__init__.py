"""Compile a language model into a program that answers when that pays and refuses when it does not."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from demur import released
from demur.errors import DemurError, InputError, ModelError
from demur.question import Question, Task
from demur.risk import Risk

if TYPE_CHECKING:
    from demur.data.columns import Layout
    from demur.eval.experiments.compare import compare
    from demur.eval.experiments.gamble import gamble
    from demur.eval.experiments.proofs import run_proofs
    from demur.eval.scoring.metric import metric
    from demur.labelling.label import label
    from demur.monitoring.check import check
    from demur.optimize.calibrate import calibrate
    from demur.optimize.compile import compile
    from demur.optimize.risk_optimizer import RiskOptimizer
    from demur.programs.decision import Decision
    from demur.programs.gate import gate
    from demur.programs.policy import Policy, load_policy
    from demur.programs.program import load
    from demur.serving.export import export

__all__ = [
    "Decision",
    "DemurError",
    "InputError",
    "Layout",
    "ModelError",
    "Policy",
    "Question",
    "Risk",
    "RiskOptimizer",
    "Task",
    "calibrate",
    "check",
    "compare",
    "compile",
    "export",
    "gamble",
    "gate",
    "label",
    "load",
    "load_policy",
    "metric",
    "run_proofs",
]

# Imported on first use, so that an application never pays for MLflow, Optuna or pandas.
_HOMES = {
    "Decision": "programs.decision",
    "Layout": "data.columns",
    "Policy": "programs.policy",
    "RiskOptimizer": "optimize.risk_optimizer",
    "calibrate": "optimize.calibrate",
    "check": "monitoring.check",
    "compare": "eval.experiments.compare",
    "compile": "optimize.compile",
    "export": "serving.export",
    "gamble": "eval.experiments.gamble",
    "gate": "programs.gate",
    "label": "labelling.label",
    "load": "programs.program",
    "load_policy": "programs.policy",
    "metric": "eval.scoring.metric",
    "run_proofs": "eval.experiments.proofs",
}

released.install()

# These libraries would otherwise report usage or fetch price lists. They read the switches as they are imported.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}.items():
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> object:
    if name == "proofs":
        return import_module("demur.proofs")
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(import_module(f"demur.{_HOMES[name]}"), name)
