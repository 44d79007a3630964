"""The part of program.json for a user's own module: what was tuned in it, and never its code or its LM."""

import json
import warnings
from typing import Any, Literal

import dspy
from pydantic import Field
from pydantic_core import to_jsonable_python

from demur.errors import InputError
from demur.programs.skills.fill import Fill
from demur.programs.skills.module import OwnModule
from demur.programs.storage.records import Record, SavedTask, describe_task
from demur.question import Task


class OtherInstructionsWarning(UserWarning):
    """A module was handed over with other instructions than its program was measured with."""


class _Predictor(Record):
    shape: str  # its fields, as in "context, question -> answer"
    signature: dict[str, Any]
    demos: list[dict[str, Any]]
    fields: dict[str, Any] = Field(default_factory=dict)


class SavedModule(Record):
    kind: Literal["module"]
    name: str  # for messages: nothing is imported by it
    inputs: list[str]
    output: str
    logprobs: bool
    adapter: str
    predictors: dict[str, _Predictor]
    lm_places: list[str] = Field(default_factory=list)  # further attributes that held its main LM
    outputs: list[str] = Field(default_factory=list)  # where there are several

    def build(self, task: Task, module: dspy.Module | None) -> OwnModule:
        if module is None:
            raise InputError(
                f"This program guards your own module {self.name}. Hand it over: demur.load(path, module=…), or "
                "--module package.file:factory."
            )
        is_skill = isinstance(module, OwnModule)
        skill = module.deepcopy() if is_skill else OwnModule(module, self.inputs, self.output, self.lm_places)
        skill.outputs = tuple(self.outputs)
        if edited := [name for name, one in skill.module.named_predictors() if self._differs(name, one)]:
            # An edit cannot be told from a module that was tuned before its compile, and is now made afresh.
            warnings.warn(
                f"The instructions of {', '.join(edited)} in this {self.name} are not those that the program was "
                "measured with, and the program keeps its own. To use an edit, compile again without --from.",
                OtherInstructionsWarning,
                stacklevel=2,
            )
        return self.restored(skill, task)

    def _differs(self, name: str, predictor: dspy.Predict) -> bool:
        """In its instructions or its fields' descriptions. One with other fields is refused, and needs no warning."""
        saved = self.predictors.get(name)
        is_same_shape = saved and saved.shape == predictor.signature.signature
        return bool(saved and is_same_shape and saved.signature != predictor.signature.dump_state())

    def restored(self, skill: OwnModule, task: Task) -> OwnModule:
        predictors = dict(skill.module.named_predictors())
        saved, given = ({name: one.shape for name, one in self.predictors.items()}, _shapes(skill.module))
        if saved != given:
            raise InputError(
                f"This program was compiled for a {self.name} with {_listed(saved)}, and this module has "
                f"{_listed(given)}. Hand over the module that it was compiled for, or compile this one."
            )
        for name, record in self.predictors.items():
            lm = predictors[name].lm
            predictors[name].load_state({**record.model_dump(exclude={"shape"}), "lm": None}).lm = lm
        skill.adapter = self.adapter
        return skill.asking_for_logprobs(task.labels) if self.logprobs else skill


class SavedFill(SavedModule):
    kind: Literal["fill"]  # type: ignore[assignment]
    tasks: list[SavedTask]

    def build(self, task: Task, module: dspy.Module | None) -> OwnModule:
        return self.restored(Fill(self.tasks), task)


def describe_fill(skill: Fill) -> dict[str, Any]:
    return describe_module(skill) | {"kind": "fill", "tasks": list(map(describe_task, skill.tasks.values()))}


def describe_module(skill: OwnModule) -> dict[str, Any]:
    shapes = _shapes(skill.module)
    predictors = {
        name: {
            "shape": shapes[name],
            "signature": predictor.signature.dump_state(),
            "demos": [as_demo(demo) for demo in predictor.demos],
            "fields": predictor.fields,
        }
        for name, predictor in skill.module.named_predictors()
    }
    settings = {name: getattr(skill, name) for name in ("inputs", "output", "logprobs", "adapter")}
    settings |= {name: value for name in ("lm_places", "outputs") if (value := getattr(skill, name))}
    return {"kind": "module", "name": type(skill.module).__name__, **settings, "predictors": predictors}


def as_demo(fields: Any) -> dict[str, Any]:
    """As plain JSON, so that a demonstration is measured just as it will be stored."""
    kept = {name: value for name, value in fields.items() if name != "logprobs"}
    demo: dict[str, Any] = json.loads(json.dumps(to_jsonable_python(kept, fallback=str)))
    return demo


def _shapes(module: dspy.Module) -> dict[str, str]:
    return {name: predictor.signature.signature for name, predictor in module.named_predictors()}


def _listed(shapes: dict[str, str]) -> str:
    return "; ".join(f"{name} ({shape})" for name, shape in shapes.items()) or "no predictors"
