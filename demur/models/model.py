"""The LM that demur's programs call: any DSPy LM, behind a cache, a meter and retries."""

import hashlib
import os
import threading
from dataclasses import asdict, dataclass, field, replace
from time import monotonic, sleep
from typing import Any, Self

import dspy
from dspy.clients.requests import build_request, generation_options
from dspy.lm15 import Request, Response
from dspy.utils.callback import with_callbacks
from dspy.utils.exceptions import is_retryable_lm_error

from demur.errors import ModelError, SetupError
from demur.models.cache import ReplyCache
from demur.models.failures import cause_of, is_unreachable, remedy
from demur.models.meter import Meter, itemise

TOP_TOKENS = 10
LONGEST_WAIT = 300


@dataclass(frozen=True)
class ModelCard:
    """What a saved program records about its model. It holds no key and no address."""

    name: str
    needs_address: bool = False  # reached through --api-base or a custom LM, so the name alone must not be called
    weights: str | None = None  # SHA-256 of a local file
    temperature: float | None = None
    max_tokens: int | None = None


@dataclass
class Run:
    """What a compile or an experiment shares among its calls. An application has none of it."""

    meter: Meter
    cache: ReplyCache | None
    rejected: ReplyCache = field(default_factory=ReplyCache)  # unreadable replies, kept for this run only
    turned_down: dict[str, dspy.LMError] = field(default_factory=dict)  # requests that the server will not take
    seen: set[str] = field(default_factory=set)
    in_flight: dict[str, threading.Event] = field(default_factory=dict)
    first_call: threading.Lock = field(default_factory=threading.Lock)
    has_tried: bool = False


def address_in_environment(name: str) -> str | None:
    """DSPy sends a provider's calls to the address in a variable such as OPENAI_BASE_URL, if one is set."""
    provider = name.partition("/")[0].upper()
    return os.environ.get(f"{provider}_API_BASE") or os.environ.get(f"{provider}_BASE_URL")


class Model(dspy.BaseLM):
    def __init__(self, lm: dspy.BaseLM, card: ModelCard, *, key_variable: str = "the provider's key") -> None:
        super().__init__(lm.model, cache=False, num_retries=lm.num_retries)
        self.kwargs = generation_options(lm, {"temperature": card.temperature, "max_tokens": card.max_tokens})
        self.card = card
        self.key_variable = key_variable
        self.run: Run | None = None
        self._lm = lm.copy(num_retries=0)  # retries happen here, where the meter sees them
        from_environment = address_in_environment(lm.model)
        self._address = lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or from_environment
        if from_environment:
            self.card = replace(card, needs_address=True)

    @property
    def prefills(self) -> bool:
        """Whether the model runs in this process, where a reply can be begun for it."""
        return self.card.weights is not None

    @property
    def meter(self) -> Meter:
        return self.run.meter if self.run else Meter()

    @property
    def is_identifiable(self) -> bool:
        return self.prefills or isinstance(self._lm.engine, str)

    def without_run(self) -> Self:
        model: Self = self.copy()
        model.run = None
        return model

    def with_settings(self, temperature: float | None, max_tokens: int | None) -> Self:
        model: Self = self.copy()
        model.card = replace(self.card, temperature=temperature, max_tokens=max_tokens)
        model.kwargs = generation_options(self._lm, {"temperature": temperature, "max_tokens": max_tokens})
        return model

    @with_callbacks
    def __call__(self, prompt: Request | str, **options: Any) -> Any:
        if isinstance(prompt, str):  # as DSPy's optimizers ask for new instructions
            return [self(build_request(self, prompt, options)).text]
        request = self._as_sent(prompt)
        if self.run and self.run.cache:
            response = self._cached(request, self.run, self.run.cache, options)
        else:
            response = self._send(request, options)
        itemise(response.usage)
        return response

    def reject(self, request: Request, cause: str) -> None:
        """Keep an unreadable reply for this run only: a server may do better next time. Local weights will not."""
        if self.run and self.run.cache and not self.prefills:
            key = self._key(self._as_sent(request), {})
            if response := self.run.cache.get(key):
                self.run.rejected.put(key, response)
                self.run.cache.remove(key)
                self.run.meter.unusable(cause, was_served=True)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # copies of a program share one connection, one cache and one meter

    def _as_sent(self, request: Request) -> Request:
        # Locally they cost nothing, and asking every time lets all methods share their answers.
        return replace(request, config=replace(request.config, logprobs=TOP_TOKENS)) if self.prefills else request

    def _key(self, request: Request, options: dict[str, Any]) -> str:
        source = self.card.weights or (request.model, self._address, self._lm.model_type)
        sample = options.get("rollout_id", self.kwargs.get("rollout_id"))
        settings = sorted((name, value) for name, value in asdict(request.config).items() if value not in (None, ()))
        turns = [(message.role, message.text) for message in request.messages]
        return hashlib.sha256(ascii((source, sample, settings, request.system, turns)).encode()).hexdigest()

    def _cached(self, request: Request, run: Run, cache: ReplyCache, options: dict[str, Any]) -> Response:
        key, mine = self._key(request, options), threading.Event()
        while (other := run.in_flight.setdefault(key, mine)) is not mine:  # a duplicate waits for the first
            other.wait()
        try:
            if key in run.turned_down:
                raise run.turned_down[key].with_traceback(None)
            if response := cache.get(key) or run.rejected.get(key):
                if key not in run.seen:
                    run.meter.served()
            else:
                response = self._send(request, options)
                cache.put(key, response)
            run.seen.add(key)
            return response
        except dspy.LMInvalidRequestError as error:
            run.turned_down[key] = error
            raise
        finally:
            del run.in_flight[key]
            mine.set()

    def _send(self, request: Request, options: dict[str, Any]) -> Response:
        if self.run and not self.run.has_tried:
            with self.run.first_call:  # made alone, so that a wrong key or address costs one call and not one a thread
                if not self.run.has_tried:
                    try:
                        return self._retrying(request, options)
                    finally:
                        self.run.has_tried = True
        return self._retrying(request, options)

    def _retrying(self, request: Request, options: dict[str, Any]) -> Response:
        meter = self.run.meter if self.run else None
        attempt = 0
        while True:
            if meter:
                meter.admit()
            started = monotonic()
            try:
                # Tracers see this object's calls and not the inner ones, whose errors may still quote a key.
                with dspy.context(disable_history=True, callbacks=[]):
                    response = self._lm(request, **{**options, "cache": False})
            except ImportError:
                raise SetupError(
                    f"DSPy does not know the provider of {self.card.name}. Check --model, add --api-base for your own "
                    "server, or install dspy[litellm] for further providers."
                ) from None
            except dspy.LMError as error:
                self._explain(error, meter)
                if not is_retryable_lm_error(error):
                    if meter:
                        meter.unusable(error.message, was_served=False)
                    raise
                # A long batch must not wait out every retry on every row for a server that was never there.
                never_reached = meter and not meter.has_succeeded and is_unreachable(error)
                if attempt == self.num_retries or never_reached:
                    if meter:
                        meter.outage(error.message)
                    raise
                sleep(min(2**attempt if error.retry_after is None else error.retry_after, LONGEST_WAIT))
                attempt += 1
            else:
                if meter:
                    meter.succeeded(response.usage, monotonic() - started)
                return response

    def _explain(self, error: dspy.LMError, meter: Meter | None) -> None:
        """Reword the error in place. In a run, stop at one that every further call would repeat."""
        if isinstance(error.__cause__, ModelError):  # the embedded engine could not start
            raise error.__cause__
        cause = cause_of(error, self._lm.kwargs.get("api_key"))
        may_be_outage = not meter or meter.has_succeeded or meter.endures_outages
        advice = remedy(error, self.card.name, self.key_variable, may_be_outage=may_be_outage)
        error.message = f"{advice} ({cause})" if advice else cause
        error.args, error.__cause__, error.__suppress_context__ = (error.message,), None, True
        if advice and meter:
            meter.stop(SetupError(error.message))
