"""An exported program in service: it is set up from its environment, and fails as it loads if it cannot work."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dspy

from demur.errors import InputError, SetupError
from demur.models.card import NO_MODEL
from demur.models.connect import for_application
from demur.models.failures import is_blocked
from demur.models.model import Model
from demur.own_code import handed_over
from demur.programs.decision import Decision
from demur.programs.program import Program, load, read_state
from demur.programs.skills.recall import memory_of

Request = Mapping[str, Any]
Reply = dict[str, Any]

WEIGHTS = "weights of "  # and a model's name: an artifact of an export that holds them
THREADS = 8


class Service:
    def __init__(self, artifacts: Mapping[str, str], own_code: Mapping[str, Any]) -> None:
        self.quotes_rows = _is_on("DEMUR_NEAREST")
        if not (threads := os.environ.get("DEMUR_THREADS") or str(THREADS)).isdecimal() or not int(threads):
            raise InputError(f"DEMUR_THREADS is a number from 1, not {threads!r}.")
        self.threads = int(threads)
        self.program = _opened(artifacts, own_code)
        if memory := memory_of(self.program):
            with suppress(dspy.DSPyError):  # an outage, which may pass
                memory.embedder or memory.connect()
        for card in self.program.cards:
            if card != NO_MODEL:
                _try(self.program.models[card.name])

    def all_or_none(self, requests: Sequence[Request]) -> list[Reply]:
        """Raises `InputError` for a malformed request, before any is paid for."""
        for request in requests:
            self.program.check(*self.program.arguments(request))
        return list(map(self._reply, self.program.stream(requests, threads=self.threads)))

    def each(self, requests: Sequence[Request]) -> Iterator[Reply]:
        """For a table, where a malformed row is a failed row."""
        failures = list(map(self._failure, requests))
        sound = (request for request, failure in zip(requests, failures, strict=True) if failure is None)
        decisions = self.program.stream(sound, threads=self.threads)
        return (self._reply(next(decisions) if failure is None else failure) for failure in failures)

    def _failure(self, request: Request) -> Decision | None:
        try:
            self.program.check(*self.program.arguments(request))
        except InputError as error:
            failure = Decision.of(False, "Refused because the row cannot be read.", self.program.risk, error=str(error))
            failure.request_id = self.program.chain.task.id_in(request)  # type: ignore[assignment]
            return failure
        return None

    def _reply(self, decision: Decision) -> Reply:
        reply = decision.as_dict()
        for one in () if self.quotes_rows else (reply, *reply.get("fields", {}).values()):
            one.pop("nearest", None)
        return reply


def _is_on(variable: str) -> bool:
    """Each of these guards the user's text, so anything but a plain 1 turns it off."""
    return os.environ.get(variable, "1") == "1"


def _opened(artifacts: Mapping[str, str], own_code: Mapping[str, Any]) -> Program:
    path = artifacts["program"]
    weights = {name.removeprefix(WEIGHTS): place for name, place in artifacts.items() if name.startswith(WEIGHTS)}
    # Among several models, each may have an address of its own in the environment, which then comes first.
    address = None if "offered" in read_state(path) or weights else os.environ.get("DEMUR_API_BASE")
    return load(
        path,
        os.environ.get("DEMUR_MODEL") or weights or None,
        api_base=address,
        embedder=None if os.environ.get("DEMUR_EMBEDDER") else artifacts.get("embedder"),
        log=os.environ.get("DEMUR_LOG") or None,
        log_text=_is_on("DEMUR_LOG_TEXT"),
        **handed_over(own_code),
    )


def _try(model: Model) -> None:
    """One short call. It raises `SetupError` for a wrong key, name or setting, and loads a local model's weights."""
    try:
        limit = {"max_tokens": 1} if model.prefills else {}  # a server might take a short limit for a fault
        for_application(model, cache=False).copy(num_retries=0)("Reply with OK.", n=1, **limit)
    except dspy.LMError as error:
        if isinstance(error, dspy.LMInvalidRequestError) and not is_blocked(error):
            raise SetupError(f"{model.card.name} turns down the program's settings: {error.message}") from None
        warnings.warn(f"{model.card.name} gave no reply as the service started: {error.message}", stacklevel=2)
