"""The fields of one record share their work: a module runs once for them all, and a text is embedded once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import dspy

Made = TypeVar("Made")

_done = ContextVar[dict[Hashable, Any] | None]("done", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    token = _done.set({})
    try:
        yield
    finally:
        _done.reset(token)


def once(key: Hashable, work: Callable[[], Made]) -> Made:
    """Within `sharing`, the first result for this key, or the first failure. With no key, nothing is shared."""
    if not key or (done := _done.get()) is None:
        return work()
    if key not in done:
        try:
            done[key] = work()
        except dspy.DSPyError as error:
            done[key] = error
    if isinstance(done[key], dspy.DSPyError):
        raise done[key]
    made: Made = done[key]
    return made
