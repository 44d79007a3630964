"""A gated tool's calls: held while a module runs, and carried out once the decision is to answer."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from demur.models.failures import redacted
from demur.programs.inputs import as_text

HELD, STARTED, RAN, RAISED, SKIPPED = "held", "started", "ran", "raised", "skipped"
PASSED_ON = "This call is held until the request is approved, and will then run once. Do not make it again."
CALLERS_LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("callers_loop", default=None)

_claiming = threading.Lock()


class Call(dict[str, Any]):
    """It has `name`, `arguments` and `status`; and `result` if it ran, or `error` if it raised."""

    def __init__(self, name: str, arguments: Mapping[str, Any], run: Callable[[], Any]) -> None:
        super().__init__(name=name, arguments=dict(arguments), status=HELD)
        self.run = run

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "arguments", "status", "result", "error"):
            raise AttributeError(name)
        return self.get(name)

    def __deepcopy__(self, memo: dict[int, object]) -> "Call":
        return self  # a copy could run a second time

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def in_words(calls: Sequence[Call]) -> str:
    return "; ".join(f"{call.name} with {as_text(call.arguments)}" for call in calls)


def carry_out(calls: Sequence[Call]) -> str | None:
    """Run them in order, unless that was begun before. If one raises, the rest are skipped, and this says so."""
    with _claiming:
        if not calls or any(call.status != HELD for call in calls):
            return None
        calls[0]["status"] = STARTED
    for number, call in enumerate(calls):
        call["status"] = STARTED
        try:
            result = call.run()
            result = awaited(result) if inspect.iscoroutine(result) else result
        except Exception as error:  # the user's own code
            call.update(status=RAISED, error=redacted(repr(error))[:300])
            for later in calls[number + 1 :]:
                later["status"] = SKIPPED
            ran, skipped = _names(calls[:number]), _names(calls[number + 1 :])
            return f"The tool {call.name} raised {call.error}. Ran before it: {ran}. Not run: {skipped}."
        # Within another guarded module, that one's decision is still to come.
        call.update({"status": STARTED} if result is PASSED_ON else {"status": RAN, "result": result})
    return None


def awaited(coroutine: Any) -> Any:
    """On the loop of a caller that awaits, whose clients it may use; else on a loop and thread of its own."""
    if loop := CALLERS_LOOP.get():
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()


def _names(calls: Sequence[Call]) -> str:
    return ", ".join(call.name for call in calls) or "none"
