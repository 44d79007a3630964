"""What a signal states about itself, and the one place where the rest of demur finds them all."""

import pkgutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

import dspy

from demur.programs.storage.records import Record
from demur.question import Question, Task

Need = Literal[
    "token probabilities",
    "options",
    "free text",
    "several outputs",
    "no reasoning",
    "a prompt that lists the options",
    "a confidence in the answer's reply",
]


@dataclass(frozen=True)
class Setting:
    """The chain that a signal is made for."""

    task: Task
    answer: dspy.Module
    wording: int = 0
    demos: Sequence[dspy.Example] = field(default_factory=list)  # only for a signal that `takes_demos`


class Signal(dspy.Module):
    """A confidence skill: `forward(question, choices, guess)` returns a `Belief`.

    It need not be calibrated. It only has to rise with the chance that the guess is right.
    """

    name: ClassVar[str]  # for --signal, and in program.json
    calls: ClassVar[int] = 0  # to the model, in one decision
    needs: ClassVar[tuple[Need, ...]] = ()
    turn: ClassVar[int] = 100  # the search tries signals in this order
    stands_alone: ClassVar[bool] = False  # it is a probability, and so needs no combiner
    takes_demos: ClassVar[bool] = False

    class Saved(Record):
        """Its form in program.json. A signal with settings extends this, `saved` and `restored`."""

        kind: str

    @classmethod
    def made(cls, setting: Setting) -> Self:
        return cls()

    def saved(self) -> dict[str, Any]:
        return {"kind": self.name}

    @classmethod
    def restored(cls, record: Any, setting: Setting) -> Self:
        return cls.made(setting)


class Specialist(Signal):
    """A signal that checks the reasoning on one kind of problem. The search tries it on such problems, unasked."""

    problems: ClassVar[str]  # what they are, for a message
    answer_signature: ClassVar[type[dspy.Signature]]  # asks for reasoning that it can check

    @classmethod
    def suits(cls, question: str) -> bool:
        raise NotImplementedError

    @classmethod
    def worked(cls, row: Question) -> str | None:
        """Reasoning to demonstrate on this row, if it can be worked out with no call."""
        return None

    @classmethod
    def with_context(cls, context: str, question: str, columns: Collection[str]) -> str | None:
        """The whole problem, if a row's context and question make one."""
        return None


Kind = TypeVar("Kind", bound=type[Signal])
_registered: dict[str, type[Signal]] = {}


def register(signal: Kind) -> Kind:
    if _registered.setdefault(signal.name, signal) is not signal:
        raise ValueError(f"Two signals are called {signal.name}.")
    return signal


def registered() -> Mapping[str, type[Signal]]:
    """By name, in their turn."""
    _import_all()
    return dict(sorted(_registered.items(), key=lambda named: (named[1].turn, named[0])))


def specialists() -> Mapping[str, type[Specialist]]:
    return {name: signal for name, signal in registered().items() if issubclass(signal, Specialist)}


def is_built_in(module: object) -> bool:
    """By exact type: a subclass is the user's own code."""
    return type(module) in registered().values()


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
