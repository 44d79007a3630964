"""Count what is spent, and stop a run that would overspend or that is mostly failing."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from time import monotonic
from typing import NoReturn, TypeVar

from dspy.lm15 import Request, Response, Usage

from demur.console import say
from demur.errors import ModelError, OutOfCalls
from demur.models.card import ModelCard
from demur.models.failures import may_be_billed
from demur.models.prices import Price, tier_of
from demur.models.purse import Purse as Purse
from demur.models.settings import thinking_budget
from demur.threads import stop_if_dismissed

RECENT_CALLS = 100
ENOUGH_TO_JUDGE = 15
REVIEWS = (10, 100, 1000)  # the numbers of replies after which the estimate is checked
WORTH_CORRECTING = 1.5
LEAST_ROOM = 512  # tokens for a reply, however little money is left

Vectors = TypeVar("Vectors")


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


@dataclass(slots=True)
class _Bill:
    reserved: float
    usage: Usage
    cost: float | None = None


def _limited(request: Request, tokens: int) -> Request:
    return replace(request, config=replace(request.config, max_tokens=tokens))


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
        self.purse, self.price = purse or Purse(), price
        self.dollars = 0.0
        self.endures_unusable = False  # where unreadable replies are what is being measured
        self._longest = 0  # of the replies, in tokens
        self._tier: str | None = None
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

    def charged(self, request: Request, send: Callable[[Request], Response]) -> Response:
        """One call, if the caps allow it. Near the cap on cost, its reply may be only as long as is left to pay for."""
        price, sent = self.price, request
        most = least = 0.0
        if price and self.purse.max_cost is not None:
            limit = request.config.max_tokens or price.longest_reply
            room = min(max(thinking_budget(request.config.extensions or {}) + LEAST_ROOM, self._longest), limit)
            most = price.at_most(request, self._tier)
            least = min(price.at_most(_limited(request, room), self._tier), most)
        with self._paying(most, least) as bill:
            if bill.reserved < most:
                sent = _limited(request, room + int((limit - room) * (bill.reserved - least) / (most - least)))
            response = send(sent)
            bill.usage, bill.cost = response.usage, price.billed(sent, response) if price else 0.0
        self._longest = max(self._longest, response.usage.output_tokens or 0)
        self._tier = tier_of(response)
        if sent is not request and response.finish_reason == "length":
            raise self.purse.empty(f"a reply needed more than the {sent.config.max_tokens:,} tokens that were left")
        return response

    def embedded(self, most_tokens: int, send: Callable[[], tuple[Vectors, Usage]]) -> Vectors:
        most = self.price.of(most_tokens, 0) if self.price else 0.0
        with self._paying(most, most) as bill:
            vectors, bill.usage = send()
            bill.cost = self.price.of(bill.usage.input_tokens or most_tokens, 0) if self.price else 0.0
        return vectors

    @contextmanager
    def _paying(self, most: float, least: float) -> Iterator[_Bill]:
        """Where a call's cost is not reported, the cap assumes the worst."""
        bill, cost = _Bill(self.purse.reserve(most, least), Usage()), 0.0
        try:
            stop_if_dismissed()
            self.admit()
            started = monotonic()
            yield bill
            cost = bill.reserved if bill.cost is None else bill.cost
        except BaseException as error:
            cost = bill.reserved if may_be_billed(error) else 0.0
            raise
        finally:
            self.purse.settle(bill.reserved, cost)
        self.succeeded(bill.usage, monotonic() - started, bill.cost or 0.0)

    def admit(self) -> None:
        with self._lock:
            if self._fatal:  # raised again for every caller, since DSPy's optimizers swallow exceptions
                raise self._fatal
            if self.max_calls is not None and self.paid.calls >= self.max_calls:
                raise OutOfCalls(f"The cap on model calls ran out after {self.paid.calls}. Raise --max-calls.")
            self.paid.calls += 1

    def succeeded(self, usage: Usage, seconds: float, dollars: float = 0.0) -> None:
        with self._lock:
            self.dollars += dollars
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
        if not self.endures_unusable:
            self._stop_if_most(failures, calls, cause)

    def stop(self, error: ModelError) -> NoReturn:
        self._fatal = self._fatal or error
        raise self._fatal

    def _correct_estimate(self) -> None:
        if not (self.price and self.expected_cost and self.paid.input_tokens):
            return
        likely = self.dollars / self._replies * self.expected_calls
        if not 1 / WORTH_CORRECTING < likely / self.expected_cost < WORTH_CORRECTING:
            cap = " --max-cost sets a cap." * (likely > self.expected_cost and not self.purse.max_cost)
            say(
                f"Going by its first {self._replies:,} replies, this model will cost about ${likely:,.2f}, not "
                f"${self.expected_cost:,.2f}, less any calls in the cache.{cap}"
            )
            self.expected_cost = likely

    def _stop_if_most(self, failures: int, calls: int, cause: str) -> None:
        if calls >= ENOUGH_TO_JUDGE and failures > calls / 2 and not self.endures_outages:
            advice = "Finished calls are cached, so the same command resumes. For rate limits, lower --threads."
            self.stop(ModelError(f"Most calls are failing ({failures} of {calls}). The last: {cause}\n{advice}"))
