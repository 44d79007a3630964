"""A module's named inputs, and any value as text."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import dspy
from pydantic_core import to_jsonable_python


@dataclass(frozen=True)
class Inputs:
    """Stands where a question does. Its text is what other skills are shown, and what tells one row from another."""

    values: Mapping[str, Any]
    output: str = ""  # the field that is asked for, where the module gives several

    @cached_property
    def text(self) -> str:
        shown = {name: as_text(value) for name, value in self.values.items()}
        lines = shown.values() if len(shown) == 1 else (f"{name}: {text}" for name, text in shown.items())
        return "\n".join(lines).strip()


Asked = str | Inputs


def text_of(question: Any) -> Any:
    """Anything that is no question is left for the checks to refuse."""
    if isinstance(question, Inputs):
        return question.text
    return question.strip() if isinstance(question, str) else question


def as_inputs(question: Asked, output: str = "") -> Inputs:
    return Inputs(question.values if isinstance(question, Inputs) else {"question": question}, output)


def as_taken_by(skill: object, question: Asked) -> Asked:
    return question if getattr(skill, "takes_inputs", False) else text_of(question)


def as_text(value: object) -> str:
    plain = as_plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def as_plain(value: object) -> Any:
    if isinstance(value, str) and not isinstance(value, Enum):
        return value
    if isinstance(value, dspy.Image | dspy.Audio | dspy.File):
        return f"<{type(value).__name__} {hashlib.sha256(value.model_dump_json().encode()).hexdigest()[:16]}>"
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): as_plain(item) for key, item in value.items()}
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
