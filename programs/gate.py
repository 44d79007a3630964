"""`demur.gate`: a tool that does not run until the decision is made."""

import contextvars
import copy
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import dspy
from pydantic import BaseModel

from demur.errors import InputError
from demur.programs.calls import PASSED_ON, Call

Tool = TypeVar("Tool", bound=Callable[..., Any])
_PROVIDED = ("submit", "finish")  # by DSPy's agents, to end their loop


@dataclass
class _Holder:
    calls: list[Call] = field(default_factory=list)
    is_open: bool = True


_holder = contextvars.ContextVar[_Holder | None]("holder")


def gate(tool: Tool) -> Tool:
    """The same tool, whose calls are held inside a guarded module and run only if the decision is to answer.

    Args:
        tool: A function, plain or async, or a `dspy.Tool`. Outside a guarded module it runs as it always did.

    Example:
        >>> agent = dspy.ReAct("ticket -> reply", tools=[look_up, demur.gate(refund)])
        >>> guarded = demur.RiskOptimizer("0,-50,-6", metric=is_right).compile(agent, trainset=examples)
        >>> guarded(ticket="I was charged twice.").calls
        [{'name': 'refund', 'arguments': {'order': 'A17'}, 'status': 'ran', 'result': 'Refunded.'}]
    """
    if isinstance(tool, dspy.Tool):
        return cast(Tool, tool.model_copy(update={"func": _gated(tool.func, tool.name)}))
    if not callable(tool) or isinstance(tool, type):
        raise InputError(f"demur.gate takes a function or a dspy.Tool, not {tool!r}.")
    return cast(Tool, _gated(tool, getattr(tool, "__name__", type(tool).__name__)))


@contextmanager
def holding() -> Iterator[list[Call]]:
    """No gated tool runs in here. This gives the calls that were made."""
    holder = _Holder()
    token = _holder.set(holder)
    try:
        yield holder.calls
    finally:
        holder.is_open = False
        _holder.reset(token)


def tools_of(module: dspy.Module) -> dict[str, bool]:
    """Each `dspy.Tool` that it or its parts hold, and whether that is gated."""
    held = (value for _, part in module.named_sub_modules() for value in vars(part).values())
    listed = (
        one.values() if isinstance(one, dict) else one if isinstance(one, list | tuple) else [one] for one in held
    )
    tools = (tool for values in listed for tool in values if isinstance(tool, dspy.Tool))
    return {tool.name: hasattr(tool.func, "is_gated") for tool in tools if tool.name not in _PROVIDED}


def _gated(tool: Callable[..., Any], name: str) -> Callable[..., Any]:
    if hasattr(tool, "is_gated"):
        return tool
    _follow_into_threads()
    declared = tool if inspect.isroutine(tool) else tool.__call__  # type: ignore[operator]  # as dspy.Tool reads it
    signature = inspect.signature(tool)

    def hold(holder: _Holder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if not holder.is_open:
            raise InputError(f"{name} was called after its module had returned, so no decision covers it.")
        bound = signature.bind(*map(_as_it_is_now, args), **{key: _as_it_is_now(one) for key, one in kwargs.items()})
        shown: dict[str, Any] = {}
        for key, value in bound.arguments.items():
            shown |= value if signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD else {key: value}
        shown.pop("self", None)
        holder.calls.append(Call(name, shown, partial(gated, *bound.args, **bound.kwargs)))
        return PASSED_ON

    def plain(*args: Any, **kwargs: Any) -> Any:
        holder = _current()
        return hold(holder, args, kwargs) if holder else tool(*args, **kwargs)

    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        holder = _current()
        return hold(holder, args, kwargs) if holder else await tool(*args, **kwargs)

    gated: Any = wraps(declared)(awaitable if inspect.iscoroutinefunction(declared) else plain)
    gated.__name__, gated.__doc__, gated.is_gated = name, tool.__doc__ or declared.__doc__, True
    return cast(Callable[..., Any], gated)


def _as_it_is_now(value: Any) -> Any:
    """What runs must be what was judged, even if the module goes on to change its own copy."""
    return copy.deepcopy(value) if isinstance(value, list | dict | set | BaseModel) else value


def _current() -> _Holder | None:
    return _holder.get(getattr(threading.current_thread(), "demur_holder", None))


@cache
def _follow_into_threads() -> None:
    """Python hands no context to a new thread or a pool's job, and there a gate would take itself to be outside."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_within(thread: Any) -> None:
        thread.demur_holder = _current()
        start(thread)

    @wraps(submit)  # type: ignore[arg-type]
    def submit_within(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return submit(pool, _within, _current(), partial(job, *args, **kwargs))

    threading.Thread.start = start_within  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_within  # type: ignore[method-assign, assignment]


def _within(holder: _Holder | None, job: Callable[[], Any]) -> Any:
    """A pool's thread may have been started for another request."""
    thread: Any = threading.current_thread()
    thread.demur_holder = holder
    try:
        return job()
    finally:
        thread.demur_holder = None
