"""Declare a setting once, as a field of an options class: it is then a function's argument and a command's flag."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Options = TypeVar("Options")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Flag:
    kind: Any  # its type on the command line
    help: str
    name: str | None  # where that is not the field's own
    limits: dict[str, float]


def flag(default: Any, kind: Any, help: str, name: str | None = None, **limits: float) -> Any:
    """A field that is also a flag. A Boolean with a `name` has no --no- form."""
    return field(default=default, metadata={"flag": Flag(kind, help, name, limits)})


def takes(
    options: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Outcome]], Callable[Arguments, Outcome]]:
    """Turn a function of one options object into a function of that object's fields."""

    def spread(function: Callable[[Options], Outcome]) -> Callable[Arguments, Outcome]:
        @wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
            return function(options(*args, **kwargs))

        returns = inspect.signature(function).return_annotation
        call.__signature__ = inspect.signature(options).replace(return_annotation=returns)  # type: ignore[attr-defined]
        return call

    return spread


def as_flags(**options: Any) -> list[str]:
    """These arguments as they are typed. A dataclass, such as a layout, gives those of its fields that are set."""
    words: list[str] = []
    for name, value in options.items():
        if is_dataclass(value):
            words += as_flags(
                **{one.name: its for one in fields(value) if (its := getattr(value, one.name)) != one.default}
            )
            continue
        option, values = f"--{name.replace('_', '-')}", value if isinstance(value, list | tuple) else [value]
        for text in (str(one) for one in values if one is not None):
            words += [f"{option}={text}"] if text.startswith("-") or name == "risk" else [option, text]
    return words
