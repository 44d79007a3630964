"""What the calls of one command share, so that none is made twice."""

import threading
from collections.abc import Callable

import dspy
from dspy.lm15 import Response

from demur.models.cache import ReplyCache
from demur.models.failures import is_blocked
from demur.models.meter import Meter


class Run:
    def __init__(self, meter: Meter, cache: ReplyCache | None) -> None:
        self.meter = meter
        self._cache = cache
        self._unreadable = ReplyCache()
        self._turned_down: dict[str, dspy.LMError] = {}
        self._seen: set[str] = set()
        self._in_flight: dict[str, threading.Event] = {}
        self._first_call = threading.Lock()
        self._has_tried = False

    def reply(
        self, key: str, send: Callable[[], Response], is_whole: Callable[[Response], bool] = lambda _: True
    ) -> Response:
        """The reply to the request with this key, sent only if nobody has it or is waiting for it.

        One that is not whole serves this run only.
        """
        if self._cache is None:
            return self._first_alone(send)
        mine = threading.Event()
        while (other := self._in_flight.setdefault(key, mine)) is not mine:
            other.wait()
        try:
            return self._remembered(key, send, is_whole, self._cache)
        finally:
            del self._in_flight[key]
            mine.set()

    def reject(self, key: str, cause: str) -> None:
        """Keep an unreadable reply for this run only: the server may do better next time."""
        if self._cache and (response := self._cache.get(key)):
            self._unreadable.put(key, response)
            self._cache.remove(key)
            self.meter.unusable(cause, was_served=True)

    def _remembered(
        self, key: str, send: Callable[[], Response], is_whole: Callable[[Response], bool], cache: ReplyCache
    ) -> Response:
        if key in self._turned_down:
            raise self._turned_down[key].with_traceback(None)
        kept = cache.get(key)
        if response := kept if kept and is_whole(kept) else self._unreadable.get(key):
            if key not in self._seen:
                self.meter.served()
        else:
            try:
                response = self._first_alone(send)
            except dspy.LMError as error:
                if isinstance(error, dspy.LMInvalidRequestError) or is_blocked(error):
                    self._turned_down[key] = error
                raise
            (cache if is_whole(response) else self._unreadable).put(key, response)
        self._seen.add(key)
        return response

    def _first_alone(self, send: Callable[[], Response]) -> Response:
        """So that a wrong key or address costs one call, and not one for each thread."""
        with self._first_call:
            if not self._has_tried:
                self._has_tried = True
                return send()
        return send()
