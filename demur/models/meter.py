"""Count what is spent, and stop a run that would overspend or that is mostly failing."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from dspy.lm15 import Usage

from demur.errors import ModelError, OutOfCalls

if TYPE_CHECKING:
    from demur.models.model import ModelCard

RECENT_CALLS = 100
ENOUGH_TO_JUDGE = 15


@dataclass(slots=True)
class Spend:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    by_model: "dict[ModelCard, Spend] | None" = None  # where more than one may be called

    def add_tokens(self, usage: Usage) -> None:
        self.input_tokens += usage.input_tokens or 0
        self.output_tokens += usage.output_tokens or 0


_itemised: ContextVar[Spend | None] = ContextVar("itemised", default=None)


@contextmanager
def itemised(*, by_model: bool = False) -> Iterator[Spend]:
    """What the calls inside would cost an application, whether or not the cache served them here."""
    spend = Spend(by_model={} if by_model else None)
    token = _itemised.set(spend)
    try:
        yield spend
    finally:
        _itemised.reset(token)


def itemise(usage: Usage, card: "ModelCard | None" = None) -> None:
    if (spend := _itemised.get()) is None:
        return
    for bill in (
        [spend] if card is None or spend.by_model is None else [spend, spend.by_model.setdefault(card, Spend())]
    ):
        bill.calls += 1
        bill.add_tokens(usage)


class Meter:
    """`paid` counts every request that was sent, retries included."""

    def __init__(self, max_calls: int | None = None, *, endures_outages: bool = False) -> None:
        self.max_calls = max_calls
        self.endures_outages = endures_outages
        self.paid = Spend()
        self.seconds = 0.0
        self.has_succeeded = False
        self._fatal: ModelError | None = None
        self._usable = self._unusable = 0
        self._recent: deque[bool] = deque(maxlen=RECENT_CALLS)
        self._lock = threading.Lock()

    def admit(self) -> None:
        with self._lock:
            if self._fatal:  # raised again for every caller, since DSPy's optimizers swallow exceptions
                raise self._fatal
            if self.max_calls is not None and self.paid.calls >= self.max_calls:
                raise OutOfCalls(f"The cap on model calls ran out after {self.paid.calls}. Raise --max-calls.")
            self.paid.calls += 1

    def succeeded(self, usage: Usage, seconds: float) -> None:
        with self._lock:
            self.has_succeeded = True
            self.paid.add_tokens(usage)
            self.seconds += seconds
        self.served()

    def served(self) -> None:
        """Replies from an earlier run count too: a resumed run sends only what failed, and is none the worse."""
        with self._lock:
            self._usable += 1
            self._recent.append(True)

    def outage(self, cause: str) -> None:
        """A server that goes down does so at some moment, so this is judged on the recent calls."""
        with self._lock:
            self._recent.append(False)
            failures, calls = self._recent.count(False), len(self._recent)
        self._stop_if_most(failures, calls, cause)

    def unusable(self, cause: str, *, was_served: bool) -> None:
        """A rejected request or an unreadable reply. One prompt may cause a long row of them, so all calls count."""
        with self._lock:
            self._usable -= was_served
            self._unusable += 1
            failures, calls = self._unusable, self._usable + self._unusable
        self._stop_if_most(failures, calls, cause)

    def stop(self, error: ModelError) -> NoReturn:
        self._fatal = self._fatal or error
        raise self._fatal

    def _stop_if_most(self, failures: int, calls: int, cause: str) -> None:
        if calls >= ENOUGH_TO_JUDGE and failures > calls / 2 and not self.endures_outages:
            advice = "Finished calls are cached, so the same command resumes. For rate limits, lower --threads."
            self.stop(ModelError(f"Most calls are failing ({failures} of {calls}). The last: {cause}\n{advice}"))
