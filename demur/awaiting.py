"""Await a decision that is made in a thread. Cancelling the wait hangs up on the model, and ends the thread."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from functools import cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from demur.threads import GIVEN_UP, Dismissed

Result = TypeVar("Result")

# A semaphore serves one loop, and lasts only while a call holds it or waits for it.
_turns = WeakValueDictionary[tuple[int, ...], asyncio.Semaphore]()


async def in_a_thread(work: Callable[[], Result], owner: object, at_once: int) -> Result:
    """A cancelled call gives up its turn at once, even where its thread cannot be interrupted."""
    turns = _turns.setdefault((id(asyncio.get_running_loop()), id(owner), at_once), asyncio.Semaphore(at_once))
    outcome, given_up = Future[Result](), Future[None]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        GIVEN_UP.set(given_up)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    async with turns:
        threading.Thread(target=contextvars.copy_context().run, args=(run,), name="demur", daemon=True).start()
        try:
            return await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            given_up.set_result(None)
            raise


def unless_given_up(call: Coroutine[Any, Any, Result], given_up: Future[None]) -> Result:
    """Run an asynchronous call from a thread. Unlike a blocking one, it can be cut off."""
    reply = asyncio.run_coroutine_threadsafe(call, _loop(os.getpid()))
    given_up.add_done_callback(lambda _: reply.cancel())
    try:
        return reply.result()
    except CancelledError:
        raise Dismissed from None


_starting = threading.Lock()


def _loop(process: int) -> asyncio.AbstractEventLoop:
    with _starting:
        return _running_loop(process)


@cache
def _running_loop(process: int) -> asyncio.AbstractEventLoop:
    """Connections belong to a loop, and callers' loops come and go."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="demur-calls", daemon=True).start()
    return loop
