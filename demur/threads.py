"""Concurrent calls whose results keep their order, and which stop soon after Ctrl-C."""

import contextvars
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

Item = TypeVar("Item")
Result = TypeVar("Result")
_Jobs: TypeAlias = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]

LOOKAHEAD = 16  # items per thread: enough that one slow call does not leave the other threads idle
GRACE_SECONDS = 1.0  # after Ctrl-C, for the calls in flight to reach the cache
_GLANCE_SECONDS = 0.05

GIVEN_UP = contextvars.ContextVar[Future[None] | None]("given_up", default=None)  # done once an `acall` is cancelled
_dismissed: WeakSet[threading.Thread] = WeakSet()


class Dismissed(BaseException):
    """Nobody waits for this thread's result any more. Like Ctrl-C itself, it is no failure of a question."""


def dismiss(workers: Iterable[threading.Thread]) -> None:
    """These threads begin no further call and wait for no retry."""
    _dismissed.update(worker for worker in workers if worker is not threading.current_thread())


def stop_if_dismissed() -> None:
    given_up = GIVEN_UP.get()
    if threading.current_thread() in _dismissed or (given_up and given_up.done()):
        raise Dismissed


def sleep(seconds: float) -> None:
    """Ctrl-C reaches only the main thread, so the others look up now and then."""
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        stop_if_dismissed()
        time.sleep(min(left, _GLANCE_SECONDS))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Like `map`, holding only a bounded number of items at a time. Workers see the caller's DSPy settings."""
    if threads <= 1:
        yield from map(function, items)
        return
    jobs: _Jobs = SimpleQueue()
    workers: list[threading.Thread] = []
    pending: deque[Future[Result]] = deque()
    interrupted = False
    try:
        for item in items:
            if len(workers) < threads:  # daemons, since Python would wait at exit for a ThreadPoolExecutor's
                workers.append(threading.Thread(target=_work, args=(jobs,), daemon=True))
                workers[-1].start()
            pending.append(Future())
            jobs.put((pending[-1], partial(contextvars.copy_context().run, function, item)))
            while pending and (pending[0].done() or len(pending) >= threads * LOOKAHEAD):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt) or isinstance(error.__context__, KeyboardInterrupt)
        raise
    finally:
        dismiss(workers)
        for _ in workers:
            jobs.put(None)
        until = time.monotonic() + GRACE_SECONDS
        for worker in workers:  # calls in flight finish, and so reach the cache
            if worker.is_alive() and not sys.is_finalizing():
                worker.join(max(until - time.monotonic(), 0) if interrupted else None)


def _work(jobs: _Jobs) -> None:
    for future, job in iter(jobs.get, None):
        try:
            stop_if_dismissed()
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
