"""A compiled chain bound to its model: the thing that applications load and call."""

import json
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import dspy
from dspy.predict.parameter import Parameter

from demur.errors import InputError, ModelError
from demur.files import write_text
from demur.models.connect import ModelLike, reconnect, same_model
from demur.models.embedder import EmbedderLike
from demur.models.model import NO_MODEL, Model, ModelCard
from demur.programs.chain import Chain
from demur.programs.decision import FIELDS, WHERE_KNOWN, Decision
from demur.programs.method import Awaitable
from demur.programs.signals.own import CheckerFunction, own_signals
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.memory import calls_a_model, each_ready, memory_of
from demur.programs.storage import program_file
from demur.risk import Risk, RiskLike
from demur.threads import ordered_map

_connecting = threading.Lock()


class OtherModelWarning(UserWarning):
    """A program is running on a model that it was not calibrated for."""


class Program(Awaitable, Parameter):
    """To a module that holds it, a program is one parameter: saved whole, and left alone by optimizers."""

    def __init__(
        self,
        chain: Chain,
        card: ModelCard,
        fitted_on: Iterable[str] = (),
        *,
        lm: ModelLike = None,
        api_base: str | None = None,
        timeout: float | None = None,
        raise_errors: bool = False,
    ) -> None:
        super().__init__()
        self.chain = chain
        self.card = card
        self.fitted_on = frozenset(fitted_on)
        self.raise_errors = raise_errors
        self._api_base, self._timeout = api_base, timeout
        self._chosen: Model | None = None  # by the caller, in place of the model on the card
        self._default: Model | None = None
        self.lm = lm

    @property
    def risk(self) -> Risk:
        """The payoffs for requests that bring none."""
        return Risk.parse(self.chain.risk)

    @property
    def lm(self) -> Model:
        if self._chosen:
            return self._chosen
        with _connecting:
            self._default = self._default or self._fitted(
                reconnect(self.card, None, self._api_base, timeout=self._timeout)
            )
            return self._default

    @lm.setter
    def lm(self, lm: ModelLike) -> None:
        address = None if isinstance(lm, dspy.BaseLM) else self._api_base
        is_unused = lm is None or self.card == NO_MODEL
        self._chosen = None if is_unused else self._fitted(reconnect(self.card, lm, address, timeout=self._timeout))

    def set_lm(self, lm: ModelLike) -> None:
        self.lm = lm

    def get_lm(self) -> Model:
        return self.lm

    def forward(self, question: str, choices: list[str] | None = None, risk: RiskLike | None = None) -> Decision:
        # Nothing is recorded, so memory stays flat and a host's optimizer never learns from these steps.
        with self.lm.in_use():
            decision: Decision = self.chain(question=question, choices=choices, risk=risk)
        if decision.error and self.raise_errors:
            raise ModelError(decision.error)
        return decision

    def check(self, question: str, choices: list[str] | None = None, risk: RiskLike | None = None) -> None:
        """Raise `InputError` for a request that cannot be decided, without calling the model."""
        self.chain.checked(question, choices, risk)

    def stream(self, requests: Iterable[Mapping[str, Any] | str], *, threads: int = 8) -> Iterator[Decision]:
        """Decide many requests, in order and in constant memory. Each is a question, or the arguments of one call."""

        def decide(job: tuple[Program, Mapping[str, Any]]) -> Decision:
            program, given = job
            decision: Decision = program(given.get("question"), given.get("choices"), given.get("risk"))
            return decision

        named = ({"question": request} if isinstance(request, str) else request for request in requests)
        jobs = each_ready(self, named, lambda given: given.get("question"))
        return ordered_map(decide, jobs, threads if calls_a_model(self) else 1)

    def decide(self, frame: Any, *, question_column: str | None = None, threads: int = 8) -> Any:
        """A DataFrame of questions in; the same index out, with the decisions' fields as columns."""
        from demur.data.columns import Layout
        from demur.data.requests import read_requests

        if not hasattr(frame, "columns"):
            raise InputError("decide takes a DataFrame. For a list of questions, use batch.")
        requests = list(read_requests(frame, Layout(question_column), self.chain.task, self.risk))
        decisions = self.stream(map(vars, requests), threads=threads)
        columns = [*FIELDS, *WHERE_KNOWN]
        return type(frame)([[decision.get(name) for name in columns] for decision in decisions], frame.index, columns)

    def batch(self, examples: Iterable[Mapping[str, Any] | str], num_threads: int | None = None, **options: Any) -> Any:
        """`stream`, as a list. With any of DSPy's further options, DSPy's own `batch`."""
        if options:
            return super().batch(examples, num_threads, **options)
        return list(self.stream(examples, threads=num_threads or 8))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(Path(path), json.dumps(self.dump_state(), indent=2, ensure_ascii=False) + "\n")

    def load(self, path: str | os.PathLike[str]) -> None:
        self.load_state(read_state(path))

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return program_file.to_state(self.chain, self.card, self.fitted_on)

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        record = program_file.from_state(state, "The saved state")
        own = {
            skill: part
            for skill, part in program_file.own_parts(self.chain).items()
            if getattr(record, skill).kind == "custom"
        }
        before, self.chain = memory_of(self), program_file.to_chain(record, own, program_file.own_signals(self.chain))
        if before and (memory := memory_of(self)) and before.embedder and before.embedder_name == memory.embedder_name:
            memory.connect(before.embedder)
        self.card, self.fitted_on, self._default = record.model, frozenset(record.fitted_on), None
        if self._chosen:
            self._warn_if_other(self._chosen)

    def reset(self) -> None:
        """DSPy's optimizers reset every parameter. A compiled program must keep its demonstrations and calibrator."""

    def _fitted(self, model: Model) -> Model:
        """The program's own model runs with the settings it was measured under."""
        if self._warn_if_other(model):
            return model
        return model.with_settings(self.card.temperature, self.card.max_tokens)

    def _warn_if_other(self, model: Model) -> bool:
        if other := not same_model(model.card, self.card):
            found = "other weights of that name" if model.card.name == self.card.name else model.card.name
            what = "confidences and caps" if self.chain.caps else "confidences"
            warnings.warn(
                f"This program was calibrated for {self.card.name}, so its {what} may be wrong on {found}. "
                "Refit it with `demur compile --from program.json --model … --data …`.",
                OtherModelWarning,
                stacklevel=2,
            )
        return other


def load(
    path: str | os.PathLike[str],
    lm: ModelLike = None,
    *,
    api_base: str | None = None,
    timeout: float | None = None,
    raise_errors: bool = False,
    signals: Iterable[dspy.Module | CheckerFunction] = (),
    embedder: EmbedderLike = None,
    payoffs: Any = None,
    **parts: dspy.Module,
) -> Program:
    """Open a program.json.

    `lm` (a DSPy LM or a model's name) overrides the model, and `api_base` gives its server's address. With
    `raise_errors`, a failed call raises `ModelError` instead of refusing. `answer=`, `confidence=` and
    `expected_value=` hand over the user's own modules, and `signals` their own signals. `embedder` says
    where a memory's embedder is, and `payoffs` replaces the table of payoffs by label.
    """
    record = program_file.from_state(read_state(path), os.fspath(path))
    chain = program_file.to_chain(record, parts, own_signals(signals))
    if record.caps and any(getattr(record, skill).kind != "custom" for skill in parts):
        raise InputError("This program's caps were certified for its own skills. Compile again with your parts.")
    if embedder and (memory := memory_of(chain)):
        memory.connect(embedder)
    if payoffs is not None:
        from demur.data.payoffs import by_label

        if record.caps and record.caps.max_error is not None:
            raise InputError(
                "This program's error cap was certified for its own payoffs. Compile again with --payoffs."
            )
        chain.risk, chain.expected_value = (
            by_label(Risk.parse(chain.risk), chain.task, payoffs),
            parts.get("expected_value", ExactExpectedValue()),
        )
    return Program(
        chain, record.model, record.fitted_on, lm=lm, api_base=api_base, timeout=timeout, raise_errors=raise_errors
    )


def read_state(path: str | os.PathLike[str]) -> Any:
    file = Path(path) / "program.json" if Path(path).is_dir() else Path(path)
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the program {file}: {error.strerror}. `demur compile` writes one.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a whole demur program; it may be truncated ({error}).") from None
