"""What is being watched, read from its file alone: with no model, embedder or code of the user's."""

import os
from dataclasses import dataclass, field

from demur.payoffs import LabelRisk
from demur.programs.caps import Caps
from demur.programs.policy import Policy, load_policy
from demur.programs.program import read_state
from demur.programs.reference import Promise, Reference
from demur.programs.storage import program_file
from demur.question import Task
from demur.risk import Risk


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

    @property
    def kind(self) -> str:
        return "policy" if self.policy else "program"

    @property
    def places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.task.labels)}


def open_shipped(path: str | os.PathLike[str]) -> Shipped:
    state, name = read_state(path), os.fspath(path)
    if isinstance(state, dict) and state.get("kind") == "policy":
        return of_policy(load_policy(path), name, state["checksum"])
    saved = program_file.from_state(state, name)
    risk, by_label = saved.risk, (tuple(saved.payoffs), tuple(saved.refuse_labels))
    if any(by_label):
        risk = LabelRisk(risk.correct, risk.wrong, risk.refuse, tuple(saved.task.labels), *by_label)
    reference = getattr(saved, "reference", None)
    promise = reference.promise if reference else None
    return Shipped(name, state["checksum"], risk, saved.caps or Caps(), reference, promise, saved.task)


def of_policy(policy: Policy, name: str = "policy.json", checksum: str = "") -> Shipped:
    report, promise = policy.report, None
    if "interval" in report:
        at_least = report["interval"][0] * policy.risk.unit
        promise = Promise(report["payoff"], at_least, report["coverage"], report["error_rate"])
    reference = getattr(policy, "reference", None)
    return Shipped(name, checksum, policy.risk, policy.caps or Caps(), reference, promise, policy=policy)
