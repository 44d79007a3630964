"""What is being watched, read from its files alone: with no model, embedder or code of the user's."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from demur.programs.caps import Caps
from demur.programs.policy import Policy, load_policy
from demur.programs.program import read_state
from demur.programs.reference import Reference
from demur.programs.storage import fields_file
from demur.question import Task
from demur.risk import Risk


@dataclass(frozen=True)
class Promise:
    """What the report said to expect, in the units of the payoffs. `at_least` is the low end of its interval."""

    payoff: float
    at_least: float
    coverage: float
    error_rate: float | None
    at_most: float = math.inf


@dataclass(frozen=True)
class Shipped:
    name: str
    checksum: str
    risk: Risk
    caps: Caps
    reference: Reference | None  # None for a file from before demur kept one
    promise: Promise | None
    task: Task = field(default_factory=Task)
    policy: Policy | None = None
    has_own_judge: bool = False  # so an answer that differs from the truth may still be right
    share: float = 1.0  # of the chance of a false alarm, which a program's outputs divide among them
    ancestors: tuple[str, ...] = ()  # the checksums of the programs that it was refitted from

    @property
    def kind(self) -> str:
        return "policy" if self.policy else "program"

    @property
    def places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.task.labels)}


def open_shipped(path: str | os.PathLike[str]) -> list[Shipped]:
    """Each of its outputs is watched by itself."""
    state, name = read_state(path), os.fspath(path)
    if isinstance(state, dict) and state.get("kind") == "policy":
        return [_of_policy(load_policy(path), name, state["checksum"])]
    programs, outputs = fields_file.from_state(state, name), []
    report = _report_of(Path(path) if Path(path).is_dir() else Path(path).parent, state["checksum"])
    for output, saved in programs.items():
        promise = promise_in(report.get("fields", {}).get(output, {}) if output else report, saved.stakes)
        kept = saved.stakes, saved.caps or Caps(), saved.reference, promise, saved.task
        more = bool(report.get("own_judge")), 1 / len(programs), saved.ancestors
        outputs.append(Shipped(name, state["checksum"], *kept, None, *more))
    return outputs


def _report_of(folder: Path, checksum: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        report: dict[str, Any] = json.loads((folder / "report.json").read_bytes())
        if report["program_checksum"] == checksum:
            return report
    return {}


def promise_in(report: dict[str, Any], risk: Risk) -> Promise | None:
    """A program holds nothing of its test split, so its promise is in the report that was written with it."""
    if "promise" in report:
        return Promise(**report["promise"])
    if "methods" not in report or "unfair" in report:
        return None
    score = report.get("all_test_rows") or report["methods"]["compiled"]
    answered = score["correct"] + score["wrong"]
    errors = score["wrong"] / answered if answered else None
    at_least, at_most = (end * risk.unit for end in score["interval"])
    return Promise(score["payoff"], at_least, answered / score["n"], errors, at_most)


def _of_policy(policy: Policy, name: str, checksum: str) -> Shipped:
    report, promise = policy.report, None
    if "interval" in report:
        at_least = report["interval"][0] * policy.risk.unit
        promise = Promise(report["payoff"], at_least, report["coverage"], report["error_rate"])
    task = Task(labels=dict.fromkeys(policy.labels if policy.risk.is_by_label else (), ""))
    return Shipped(name, checksum, policy.risk, policy.caps or Caps(), policy.reference, promise, task, policy)
