"""A hard cap in US dollars, which all the models of one command draw on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from demur.errors import InputError, OutOfMoney


class Purse:
    """`Purse(None)` has no cap."""

    def __init__(self, max_cost: float | None = None) -> None:
        if max_cost is not None and not max_cost >= 0:
            raise InputError("--max-cost is a number of US dollars, such as 2.50.")
        self.max_cost = max_cost
        self.spent = 0.0
        self._held_back = 0.0
        self._in_flight: list[float] = []
        self._changed = threading.Condition()

    @contextmanager
    def holding_back(self, share: float) -> Iterator[None]:
        """That share of the cap, for a compile's test."""
        self._held_back = share * (self.max_cost or 0)
        try:
            yield
        finally:
            self._held_back = 0.0

    def reserve(self, most: float, least: float) -> float:
        """Set aside the most that a call can cost. If the calls in flight may leave too little, wait and see.

        Where less is left, it gets all of that, as long as it can make do with `least`.
        """
        with self._changed:
            while most and self._in_flight and sum(self._in_flight) + most > self._left():
                self._changed.wait()
            if least and least > self._left():
                raise self.empty(f"the next call could cost ${least:,.4f}")
            self._in_flight.append(most and min(most, self._left()))
            return self._in_flight[-1]

    def settle(self, reserved: float, cost: float) -> None:
        with self._changed:
            self._in_flight.remove(reserved)
            self.spent += cost
            self._changed.notify_all()

    def empty(self, why: str) -> OutOfMoney:
        held = f", ${self._held_back:,.2f} is held back for the test" * bool(self._held_back)
        return OutOfMoney(
            f"The cap on cost ran out: of ${self.max_cost:,.2f}, ${self.spent:,.2f} is spent{held}, and {why}. "
            "Raise --max-cost. Replies in the cache are not paid for again."
        )

    def _left(self) -> float:
        return float("inf") if self.max_cost is None else self.max_cost - self._held_back - self.spent
