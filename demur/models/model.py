"""The LM that demur's programs call: any DSPy LM, behind a cache, a meter and retries."""

import asyncio
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any, Self

import dspy
from dspy.clients.backend_selection import select_backend
from dspy.clients.engines.lm15_engine import AsyncLM15Engine, LM15Engine
from dspy.clients.requests import CLIENT_KEYS, build_request, generation_options
from dspy.lm15 import LM15Error, Request, Response
from dspy.utils.callback import with_callbacks
from dspy.utils.exceptions import is_retryable_lm_error

from demur.awaiting import unless_given_up
from demur.errors import ModelError, SetupError
from demur.models.cache import request_key
from demur.models.card import NO_MODEL as NO_MODEL
from demur.models.card import ModelCard as ModelCard
from demur.models.card import SharedKeys as SharedKeys
from demur.models.failures import cause_of, is_unreachable, raise_if_withheld, remedy, wait_asked_for
from demur.models.meter import Meter, itemise
from demur.models.pickling import bare_address, packed, unpacked, without_secrets
from demur.models.run import Run
from demur.models.saved_settings import ROUTE, applied, merged
from demur.models.settings import Defaults, Lessons, allowed
from demur.threads import GIVEN_UP, sleep

UNNAMED_KEY = "the provider's key"
TOP_TOKENS = 10
LONGEST_WAIT = 300
TRIES_FOR_TOKENS = 3
_SERVERS_DIALS = ("thinking", "enable_thinking", "chat_template_kwargs", "reasoning_format", "top_k", "extra_body")


def address_in_environment(name: str) -> str | None:
    """DSPy sends a provider's calls to the address in a variable such as OPENAI_BASE_URL, if one is set."""
    provider = name.partition("/")[0].upper()
    return os.environ.get(f"{provider}_API_BASE") or os.environ.get(f"{provider}_BASE_URL")


def _options(lm: dspy.BaseLM, settings: dict[str, Any]) -> dict[str, Any]:
    """With `n`, by which DSPy's adapters make several calls."""
    counts = {name: lm.kwargs[name] for name in ("n", "num_generations") if lm.kwargs.get(name)}
    return {**generation_options(lm, settings), **counts}


class _Outdated(Exception):
    """The request holds a setting that the server is now known to reject."""


class Model(dspy.BaseLM):
    is_probing = False  # whether it is still to be found out if there are token probabilities
    listed_defaults: Defaults | None = None  # where DSPy's list of models changed them
    remake: Callable[[], "Model"] | None = None  # for a model that was named: holds no key, and connects again

    def __init__(
        self, lm: dspy.BaseLM, card: ModelCard, *, address: str | None = None, key_variable: str | None = UNNAMED_KEY
    ) -> None:
        super().__init__(lm.model, cache=False, num_retries=lm.num_retries)
        self.kwargs = _options(lm, {"temperature": card.temperature, "max_tokens": card.max_tokens})
        self._card, self._lessons = card, Lessons()
        self.key_variable = None if key_variable == UNNAMED_KEY else key_variable
        self.run: Run | None = None  # an application has none
        self._lm = lm.copy(num_retries=0)  # retries happen here, where the meter sees them
        from_environment = address_in_environment(lm.model) if isinstance(lm.engine, str) else None
        self._address = address or lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or from_environment
        if from_environment:
            self.card = replace(card, needs_address=True)

    @property
    def card(self) -> ModelCard:
        """With the settings that are really sent."""
        card, learnt = self._card, self._lessons
        if not learnt.rejects and learnt.most_top_tokens is None:
            return card
        dropped: dict[str, Any] = {name: None for name in ("temperature", "max_tokens") if name in learnt.rejects}
        most = card.most_top_tokens if learnt.most_top_tokens is None else learnt.most_top_tokens
        return replace(card, rejects=tuple(sorted({*card.rejects, *learnt.rejects})), most_top_tokens=most, **dropped)

    @card.setter
    def card(self, card: ModelCard) -> None:
        self._card = card

    @property
    def address(self) -> str | None:
        return self._address

    @property
    def prefills(self) -> bool:
        """Whether the model runs in this process, where a reply can be begun for it."""
        return self._card.weights is not None

    @property
    def meter(self) -> Meter:
        """Outside a run, a fresh one that is thrown away: an application keeps no count and never stops."""
        return self.run.meter if self.run else Meter()

    @property
    def is_identifiable(self) -> bool:
        return self.prefills or bool(self._address) or isinstance(self._lm.engine, str)

    # Adapters go by these, so a user's module sends what it would have sent to the LM itself.
    supports_function_calling = property(lambda self: self._lm.supports_function_calling)
    supports_reasoning = property(lambda self: self._lm.supports_reasoning)
    supports_response_schema = property(lambda self: self._lm.supports_response_schema)
    supported_params = property(lambda self: self._lm.supported_params)
    supported_tool_result_media = property(lambda self: self._lm.supported_tool_result_media)

    def in_use(self) -> Any:
        """A context for one decision, in which DSPy calls this model, and records and streams nothing."""
        # A probe calls a bare skill, and DSPy complains where it has no Prediction to note the usage on.
        quiet: dict[str, Any] = {"track_usage": False} if self.is_probing else {}
        draws = defaultdict[str, Iterator[int]](count)
        return dspy.context(lm=self, trace=None, disable_history=True, send_stream=None, demur_draws=draws, **quiet)

    def reasons(self, wanted: bool | None) -> bool:
        """Whether hand-written methods reason first: unless told, only where that does not take minutes."""
        return not self.prefills if wanted is None else wanted

    def without_run(self) -> Self:
        model: Self = self.copy()
        model.run = None
        return model

    def with_settings(self, temperature: float | None, max_tokens: int | None) -> Self:
        model: Self = self.copy()
        settings: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens}
        rejects = tuple(name for name in self._card.rejects if settings.get(name) is None)
        model.card = replace(self._card, rejects=rejects, **settings)
        model.kwargs = _options(self._lm, settings)
        return model

    def as_recorded(self, card: ModelCard) -> Self:
        """With the settings on a saved program's card, and without those that its server rejected."""
        model: Self = self.copy()
        sent = {name: value for name, value in card.settings.items() if name not in ROUTE}
        recorded: dict[str, Any] = {"rejects": card.rejects, "most_top_tokens": card.most_top_tokens}
        model.card = replace(self._card, settings=merged(self._card.settings, sent), **recorded)
        # One that the LM has already stays whole, with any secret inside it.
        changed = {name: value for name, value in sent.items() if value != self._card.settings.get(name)}
        model._lm = applied(self._lm, changed) if changed else self._lm
        return model.with_settings(card.temperature, card.max_tokens)

    def _build_adapter_request(self, prompt: Any, options: dict[str, Any] | None) -> Request:
        """DSPy's hook for an LM that stands for another. Only that one knows its provider's spelling of `thinking`."""
        unset = {name: None for name in self._lm.kwargs if name not in CLIENT_KEYS}
        options = generation_options(self, options)
        # DSPy cannot know which of these the user's own chat server reads, and would drop or refuse them.
        dials = _SERVERS_DIALS if isinstance(self._lm.engine, LM15Engine) else ()
        verbatim = {name: options.pop(name) for name in dials if name in self._card.settings and name in options}
        verbatim |= verbatim.pop("extra_body", {})
        request = build_request(self._lm, prompt, unset | options)
        if not verbatim:
            return request
        extensions = {**(request.config.extensions or {}), **verbatim}
        return replace(request, config=replace(request.config, extensions=extensions))

    @with_callbacks
    def __call__(self, prompt: Request | str, **options: Any) -> Any:
        if isinstance(prompt, str):  # as DSPy's optimizers ask for new instructions
            request, times = build_request(self, prompt, options), options.get("n") or self.kwargs.get("n") or 1
            rollout = options.get("rollout_id", self.kwargs.get("rollout_id"))
            return [self(request, rollout_id=(rollout, number) if number else rollout).text for number in range(times)]
        is_whole = partial(self._is_whole, prompt)
        while True:
            request = self._as_sent(prompt)
            send = partial(self._send, request, options)
            try:
                response = self.run.reply(self._drawn(request, options), send, is_whole) if self.run else send()
                break
            except _Outdated:
                continue
        self._lessons.accept(request.config)
        if response.logprobs:
            self._lessons.with_tokens.add(hash(str(request.system)))
        itemise(response.usage, self.card)
        return response

    async def acall(self, prompt: Request | str, **options: Any) -> Any:
        return await asyncio.to_thread(self, prompt, **options)

    def reject(self, request: Request, cause: str) -> None:
        """Note that the reply to this request was unreadable. Local weights would only write it again, so it stays."""
        if self.run and not self.prefills:
            self.run.reject(self._key(self._as_sent(request), {}), cause)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # copies of a program share one connection, one cache and one meter

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        model.__dict__.update(vars(self))
        return model

    def __getstate__(self) -> dict[str, Any]:
        """No key, header or password, no run, and no record of past calls."""
        connection = {"_lm": None if self.remake else packed(self._lm), "_address": bare_address(self._address)}
        return vars(self) | connection | {"kwargs": without_secrets(self.kwargs), "run": None, "history": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if not self.remake:
            self._lm = unpacked(state["_lm"])
            return
        fresh = self.remake()
        self._lm, self._address, self.key_variable = fresh._lm, fresh._address, fresh.key_variable
        if fresh.card.weights != self._card.weights:
            warnings.warn(f"{self._card.name} has other weights now, so confidences may be wrong.", stacklevel=2)
            self.card = replace(self._card, weights=fresh.card.weights)

    def _as_sent(self, request: Request) -> Request:
        """The same object, if nothing in it has to change."""
        # Locally they cost nothing, and asking every time lets all methods share their answers.
        top, card = TOP_TOKENS if self.prefills else None, self.card
        config = request.config if top in (None, request.config.logprobs) else replace(request.config, logprobs=top)
        config = allowed(config, card.rejects, card.most_top_tokens)
        return request if config == request.config else replace(request, config=config)

    def _key(self, request: Request, options: dict[str, Any]) -> str:
        source, config = self.card.weights or (request.model, self._address, self._lm.model_type), request.config
        if self.listed_defaults and (config.temperature, config.max_tokens) == self.listed_defaults[:2]:
            plain = Defaults()  # under which earlier versions kept this model's replies
            request = replace(request, config=replace(config, temperature=plain[0], max_tokens=plain[1]))
        return request_key(request, source, options.get("rollout_id", self.kwargs.get("rollout_id")))

    def _drawn(self, request: Request, options: dict[str, Any]) -> str:
        """The key in the cache. A decision that samples one request five times gets five replies, as it does in use."""
        key, draws = self._key(request, options), dspy.settings.get("demur_draws")
        number = next(draws[key]) if draws is not None and request.config.temperature != 0 else 0
        return f"{key} {number}" if number else key

    def _lacks_tokens(self, request: Request, response: Response) -> bool:
        is_due = request.config.logprobs is not None and response.finish_reason == "stop" and not self.prefills
        return is_due and not response.logprobs

    def _is_whole(self, asked: Request, response: Response) -> bool:
        """Routers now and then leave out token probabilities. Some models never have them, and their replies last."""
        if response.logprobs or not self._lacks_tokens(self._as_sent(asked), response):
            return True
        return not self._lessons.with_tokens and (self.is_probing or asked.config.logprobs is None)

    def _send(self, request: Request, options: dict[str, Any]) -> Response:
        for _ in range(TRIES_FOR_TOKENS):
            response = self._send_with_retries(request, options)
            # Asking again is worth paying for only under instructions that have brought them before.
            if not (self._lacks_tokens(request, response) and hash(str(request.system)) in self._lessons.with_tokens):
                break
        return response

    def _send_with_retries(self, request: Request, options: dict[str, Any]) -> Response:
        meter, attempt = self.meter, 0
        while self._as_sent(request) is request:
            was_served = False
            try:
                response = meter.charged(request, partial(self._send_once, options=options))
                was_served = True
                raise_if_withheld(response)
                return response
            except dspy.LMError as error:
                if lesson := self._lessons.learn(error, request.config):
                    warnings.warn(f"{self.card.name} {lesson}.", stacklevel=1)
                    break
                wait = wait_asked_for(error)
                self._explain(error)
                if not is_retryable_lm_error(error):
                    meter.unusable(error.message, was_served=was_served)
                    raise
                # A long batch must not wait out every retry on every row for a server that was never there.
                if attempt == self.num_retries or (self.run and not meter.has_succeeded and is_unreachable(error)):
                    meter.outage(error.message)
                    raise
                sleep(min(2**attempt if wait is None else wait, LONGEST_WAIT))
                attempt += 1
        raise _Outdated

    def _send_once(self, request: Request, options: dict[str, Any]) -> Response:
        if request.config.store is None and self._keeps_prompts:
            request = replace(request, config=replace(request.config, store=False))
        options, given_up = {**options, "cache": False}, GIVEN_UP.get()
        can_hang_up = type(self._lm) is dspy.LM and (
            isinstance(self._lm.engine, str) or isinstance(self._lm.async_engine, AsyncLM15Engine)
        )
        try:
            # Tracers see this object's calls and not the inner ones, whose errors may still quote a key.
            with dspy.context(disable_history=True, callbacks=[]):
                if given_up and can_hang_up:
                    return unless_given_up(self._lm.acall(request, **options), given_up)
                return self._lm(request, **options)
        except ImportError:
            raise SetupError(
                f"DSPy does not know the provider of {self.card.name}, or one of its settings. Check --model and "
                "--setting, add --api-base for your own server, or install dspy[litellm] for further providers."
            ) from None

    @cached_property
    def _keeps_prompts(self) -> bool:
        """OpenAI's Responses API does, for 30 days or more, unless it is told not to."""
        with suppress(LM15Error):
            return isinstance(self._lm.engine, str) and select_backend(self._lm).model_type == "responses"
        return False

    def _explain(self, error: dspy.LMError) -> None:
        """Reword the error in place. In a run, stop at one that every further call would repeat."""
        if isinstance(error.__cause__, ModelError):  # the embedded engine could not start
            raise error.__cause__
        cause = cause_of(error, self._lm.kwargs.get("api_key"))
        may_be_outage = not self.run or self.meter.has_succeeded or self.meter.endures_outages
        advice = remedy(error, self.card.name, self.key_variable, may_be_outage=may_be_outage)
        error.message = f"{advice} ({cause})" if advice else cause
        error.args, error.__cause__, error.__suppress_context__ = (error.message,), None, True
        if advice and self.run:
            self.meter.stop(SetupError(error.message))
