"""What the signals share that put the question to the answer skill again."""

from typing import Annotated, Any, Self

import dspy
from pydantic import Field

from demur.programs.signals.registry import Setting, Signal


class Agreement(Signal):
    class Saved(Signal.Saved):
        count: Annotated[int, Field(ge=1, le=100)]

    def __init__(self, answer: dspy.Module, count: int) -> None:
        super().__init__()
        self.answer, self.count = answer, count

    @classmethod
    def made(cls, setting: Setting) -> Self:
        return cls(setting.answer, cls.calls)

    def saved(self) -> dict[str, Any]:
        return super().saved() | {"count": self.count}

    @classmethod
    def restored(cls, record: Saved, setting: Setting) -> Self:
        return cls(setting.answer, record.count)
