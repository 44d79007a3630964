"""Count the calls that the user's own code makes to LMs of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.lm15 import Usage
from dspy.utils.callback import BaseCallback

from demur.errors import DemurError
from demur.models.meter import Meter, Spend, itemise
from demur.models.model import Model, ModelCard


class _Stop(BaseException):
    """DSPy swallows a callback's ordinary exceptions, and the user's code may too."""


class ForeignCalls(BaseCallback):
    """They count against the meter's cap on calls. Their tokens are kept apart in `paid`, having other prices."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.paid: dict[ModelCard, Spend] = {}
        self._started: dict[str, ModelCard] = {}
        self._lock = threading.Lock()

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            with dspy.context(callbacks=[*dspy.settings.callbacks, self]):
                yield
        except _Stop as stop:
            raise stop.args[0] from None

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if isinstance(instance, Model):
            return
        try:
            self.meter.admit()
        except DemurError as error:
            raise _Stop(error) from None
        is_private = bool(instance.kwargs.get("api_base")) or not isinstance(instance.engine, str)
        self._started[call_id] = ModelCard(instance.model, is_private)

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if card := self._started.pop(call_id, None):
            usage = getattr(outputs, "usage", None) or Usage()
            itemise(usage, card)
            with self._lock:
                paid = self.paid.setdefault(card, Spend())
                paid.calls += 1
                paid.add_tokens(usage)
