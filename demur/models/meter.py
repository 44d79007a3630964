"""Count what is spent, and stop a run that would overspend or that is mostly failing."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import NoReturn

from dspy.lm15 import Request, Response, Usage

from demur.console import say
from demur.errors import InputError, ModelError, OutOfCalls, OutOfMoney
from demur.models.card import ModelCard
from demur.models.failures import may_be_billed
from demur.models.prices import Price
from demur.threads import stop_if_dismissed

RECENT_CALLS = 100
ENOUGH_TO_JUDGE = 15
REVIEWS = (10, 100, 1000)  # the numbers of replies after which the estimate is checked
WORTH_CORRECTING = 1.5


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


def itemise(usage: Usage, card: ModelCard | None = None) -> None:
    if (spend := _itemised.get()) is None:
        return
    for bill in (
        [spend] if card is None or spend.by_model is None else [spend, spend.by_model.setdefault(card, Spend())]
    ):
        bill.calls += 1
        bill.add_tokens(usage)


class Purse:
    """A hard cap in US dollars, which all the models of one command draw on. `Purse(None)` has no cap."""

    def __init__(self, max_cost: float | None = None) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise InputError("--max-cost is a number of US dollars, such as 2.50.")
        self.max_cost = max_cost
        self.spent = 0.0
        self._in_flight: list[float] = []
        self._changed = threading.Condition()

    def reserve(self, most: float) -> None:
        """Set aside the most that a call can cost. If the calls in flight may leave too little, wait and see."""
        with self._changed:
            while self.max_cost is not None and most and self.spent + sum(self._in_flight) + most > self.max_cost:
                if self.spent + most > self.max_cost:
                    raise OutOfMoney(
                        f"The cap on cost ran out: ${self.spent:,.2f} is spent, and the next call could cost up to "
                        f"${most:,.4f}. Raise --max-cost, or lower --max-tokens."
                    )
                self._changed.wait()
            self._in_flight.append(most)

    def settle(self, most: float, cost: float) -> None:
        with self._changed:
            self._in_flight.remove(most)
            self.spent += cost
            self._changed.notify_all()


class Meter:
    """`paid` counts every request that was sent, retries included."""

    def __init__(
        self,
        max_calls: int | None = None,
        *,
        endures_outages: bool = False,
        purse: Purse | None = None,
        price: Price | None = None,
    ) -> None:
        self.max_calls = max_calls
        self.purse, self.price = purse, price
        self.expected_calls, self.expected_cost = 0, 0.0
        self._replies = 0
        self.endures_outages = endures_outages
        self.paid = Spend()
        self.seconds = 0.0
        self.has_succeeded = False
        self._fatal: ModelError | None = None
        self._usable = self._unusable = 0
        self._recent: deque[bool] = deque(maxlen=RECENT_CALLS)
        self._lock = threading.Lock()

    @property
    def has_served(self) -> bool:
        """Whether its model has given a usable reply, from the cache or not."""
        return self._usable > 0

    def charged(self, request: Request, send: Callable[[], Response]) -> Response:
        """One call, if the caps allow it. Where its cost is not reported, the cap assumes the worst."""
        purse = self.purse if self.purse and self.purse.max_cost is not None else None
        most, cost = self.price.at_most(request) if purse and self.price else 0.0, 0.0
        if purse:
            purse.reserve(most)
        try:
            stop_if_dismissed()
            self.admit()
            started = monotonic()
            response = send()
            read, written = response.usage.input_tokens, response.usage.output_tokens
            cost = self.price.of(read, written) if self.price and read and written is not None else most
        except BaseException as error:
            cost = most if may_be_billed(error) else 0.0
            raise
        finally:
            if purse:
                purse.settle(most, cost)
        self.succeeded(response.usage, monotonic() - started)
        return response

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
            self._replies += 1
            if self._replies in REVIEWS:
                self._correct_estimate()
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

    def _correct_estimate(self) -> None:
        if not (self.price and self.expected_cost and self.paid.input_tokens):
            return
        likely = self.price.of(self.paid.input_tokens, self.paid.output_tokens) / self._replies * self.expected_calls
        if not 1 / WORTH_CORRECTING < likely / self.expected_cost < WORTH_CORRECTING:
            cap = " --max-cost sets a cap." * (likely > self.expected_cost and not (self.purse and self.purse.max_cost))
            say(
                f"Going by its first {self._replies:,} replies, this model will cost about ${likely:,.2f}, not "
                f"${self.expected_cost:,.2f}, less any calls in the cache.{cap}"
            )
            self.expected_cost = likely

    def _stop_if_most(self, failures: int, calls: int, cause: str) -> None:
        if calls >= ENOUGH_TO_JUDGE and failures > calls / 2 and not self.endures_outages:
            advice = "Finished calls are cached, so the same command resumes. For rate limits, lower --threads."
            self.stop(ModelError(f"Most calls are failing ({failures} of {calls}). The last: {cause}\n{advice}"))
