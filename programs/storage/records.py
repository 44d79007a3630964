"""What saved programs and saved policies share: a version, a checksum, and the records of their parts."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import dspy
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from demur.errors import InputError
from demur.programs.skills.step import Step
from demur.question import Task
from demur.signatures.adapter import usable_demos

Probability = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Demo(Record):
    question: str
    choices: list[str] = Field(default_factory=list)  # left out where the task has fixed labels


def describe_task(task: Task) -> dict[str, Any]:
    """Labels are listed, so that their order survives tools that sort an object's keys."""
    parts = asdict(task) | {name: list(map(list, getattr(task, name).items())) for name in ("labels", "tags")}
    always = ("instructions", "labels", "free_text", "question_columns")
    return {name: part for name, part in parts.items() if name in always or (part and name != "fields")}


def _as_task(saved: Any) -> Any:
    try:
        return {**saved, "labels": dict(saved["labels"]), "tags": dict(saved.get("tags", ()))}
    except (KeyError, TypeError, ValueError):
        raise ValueError("the task is malformed") from None


SavedTask = Annotated[Task, BeforeValidator(_as_task)]


def describe_step(step: Step, demo_type: type[Demo]) -> dict[str, Any]:
    kept = [name for name in demo_type.model_fields if name != "choices" or not step.task.labels]
    demos = [{name: demo[name] for name in kept if name in demo} for demo in usable_demos(step.signature, step.demos)]
    return {"instructions": step.signature.instructions, "demos": demos}


def restore_step(step: Step, instructions: str, demos: Sequence[Demo] = ()) -> None:
    step.signature = step.signature.with_instructions(instructions)
    step.demos = [dspy.Example(**demo.model_dump(exclude_unset=True)) for demo in demos]


def sealed(state: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(state))
    return plain | {"checksum": checksum(plain)}


def unsealed(state: object, source: str, what: str, newest: int, if_edited: str) -> dict[str, Any]:
    """The content, once its version and checksum are known to be good. `what` is "program" or "policy"."""
    if not isinstance(state, dict) or type(state.get("format")) is not int:
        raise InputError(f"{source} is not a demur {what}: it has no format version.")
    if (state.get("kind") == "policy") != (what == "policy"):
        raise InputError(
            f"{source} is not a demur {what}. Open what `demur compile` wrote with demur.load, and what "
            "`demur calibrate` wrote with demur.load_policy."
        )
    if state["format"] > newest:
        raise InputError(
            f"{source} has format {state['format']}, newer than this demur reads ({newest}). Upgrade demur."
        )
    body = {name: value for name, value in state.items() if name != "checksum"}
    if state.get("checksum") != checksum(body):
        raise InputError(f"{source} {if_edited}")
    return body


def invalid(source: str, what: str, error: ValidationError) -> InputError:
    first = error.errors()[0]
    return InputError(f"{source} is not a valid {what}: {'.'.join(map(str, first['loc']))}: {first['msg']}")


def checksum(state: Mapping[str, Any]) -> str:
    """Of the content alone: line endings, key order and writing 1.0 as 1 do not count as edits."""
    content = json.loads(json.dumps(state), parse_int=float)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
