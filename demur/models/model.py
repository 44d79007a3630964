"""The LM that demur's programs call: any DSPy LM, behind a cache, a meter and retries."""

import asyncio
import os
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic, sleep
from typing import Any, Literal, Self

import dspy
from dspy.clients.requests import build_request, generation_options
from dspy.lm15 import Request, Response
from dspy.utils.callback import with_callbacks
from dspy.utils.exceptions import is_retryable_lm_error

from demur.errors import ModelError, SetupError
from demur.models.cache import request_key
from demur.models.failures import cause_of, is_unreachable, remedy
from demur.models.meter import Meter, itemise
from demur.models.run import Run

TOP_TOKENS = 10
LONGEST_WAIT = 300

SharedKeys = Literal["any", "demur", "none"]


@dataclass(frozen=True)
class ModelCard:
    """What a saved program records about its model. It holds no key and no address."""

    name: str
    needs_address: bool = False  # reached through --api-base or a custom LM, so the name alone must not be called
    weights: str | None = None  # SHA-256 of a local file
    temperature: float | None = None
    max_tokens: int | None = None
    shared_keys: SharedKeys = "any"  # which its server may be sent, of those that name no model


NO_MODEL = ModelCard("no model")  # of a program that answers from its memory alone


def address_in_environment(name: str) -> str | None:
    """DSPy sends a provider's calls to the address in a variable such as OPENAI_BASE_URL, if one is set."""
    provider = name.partition("/")[0].upper()
    return os.environ.get(f"{provider}_API_BASE") or os.environ.get(f"{provider}_BASE_URL")


class Model(dspy.BaseLM):
    top_tokens: int | None = None  # if set, every call asks for token probabilities, with this many alternatives

    def __init__(
        self, lm: dspy.BaseLM, card: ModelCard, *, address: str | None = None, key_variable: str = "the provider's key"
    ) -> None:
        super().__init__(lm.model, cache=False, num_retries=lm.num_retries)
        self.kwargs = generation_options(lm, {"temperature": card.temperature, "max_tokens": card.max_tokens})
        self.card = card
        self.key_variable = key_variable
        self.run: Run | None = None  # an application has none
        self._lm = lm.copy(num_retries=0)  # retries happen here, where the meter sees them
        from_environment = address_in_environment(lm.model) if isinstance(lm.engine, str) else None
        self._address = address or lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or from_environment
        if from_environment:
            self.card = replace(card, needs_address=True)

    @property
    def prefills(self) -> bool:
        """Whether the model runs in this process, where a reply can be begun for it."""
        return self.card.weights is not None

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
        """A context in which DSPy calls this model, and records and streams nothing."""
        return dspy.context(lm=self, trace=None, disable_history=True, send_stream=None)

    def reasons(self, wanted: bool | None) -> bool:
        """Whether hand-written methods reason first: unless told, only where that does not take minutes."""
        return not self.prefills if wanted is None else wanted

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
        send = partial(self._send, request, options)
        response = self.run.reply(self._key(request, options), send) if self.run else send()
        itemise(response.usage, self.card)
        return response

    async def acall(self, prompt: Request | str, **options: Any) -> Any:
        return await asyncio.to_thread(self, prompt, **options)

    def reject(self, request: Request, cause: str) -> None:
        """Note that the reply to this request was unreadable. Local weights would only write it again, so it stays."""
        if self.run and not self.prefills:
            self.run.reject(self._key(request, {}), cause)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # copies of a program share one connection, one cache and one meter

    def _as_sent(self, request: Request) -> Request:
        # Locally they cost nothing, and asking every time lets all methods share their answers.
        top = TOP_TOKENS if self.prefills else self.top_tokens
        return request if top is None else replace(request, config=replace(request.config, logprobs=top))

    def _key(self, request: Request, options: dict[str, Any]) -> str:
        source = self.card.weights or (request.model, self._address, self._lm.model_type)
        return request_key(request, source, options.get("rollout_id", self.kwargs.get("rollout_id")))

    def _send(self, request: Request, options: dict[str, Any]) -> Response:
        meter, attempt = self.meter, 0
        while True:
            try:
                return self._send_once(request, options, meter)
            except dspy.LMError as error:
                self._explain(error)
                if not is_retryable_lm_error(error):
                    meter.unusable(error.message, was_served=False)
                    raise
                # A long batch must not wait out every retry on every row for a server that was never there.
                if attempt == self.num_retries or (self.run and not meter.has_succeeded and is_unreachable(error)):
                    meter.outage(error.message)
                    raise
                sleep(min(2**attempt if error.retry_after is None else error.retry_after, LONGEST_WAIT))
                attempt += 1

    def _send_once(self, request: Request, options: dict[str, Any], meter: Meter) -> Response:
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
        meter.succeeded(response.usage, monotonic() - started)
        return response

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
