"""A module's inputs and output, as the chain's text. Each still holds what it was made from."""

import hashlib
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any, Self

import dspy
from pydantic_core import to_jsonable_python


class Inputs(str):
    """What signals that ask a model are shown, and what tells one row from another."""

    values: dict[str, Any]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        shown = {name: as_text(value) for name, value in values.items()}
        lines = shown.values() if len(shown) == 1 else (f"{name}: {text}" for name, text in shown.items())
        inputs = cls("\n".join(lines).strip())
        inputs.values = dict(values)
        return inputs

    def strip(self, chars: str | None = None) -> Self:
        return self


class Output(str):
    prediction: dspy.Prediction

    @classmethod
    def of(cls, prediction: dspy.Prediction, field: str) -> Self:
        output = cls(as_text(prediction[field]))
        output.prediction = prediction
        return output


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
