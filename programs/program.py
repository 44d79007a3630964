"""A compiled chain bound to its model: the thing that applications load and call."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import dspy
from dspy.predict.parameter import Parameter

from demur import conflicts
from demur.errors import InputError, ModelError
from demur.files import write_text
from demur.models.embedder import EmbedderLike
from demur.models.model import NO_MODEL, Model, ModelCard
from demur.models.several import Addresses, name_of
from demur.programs.binding import Binding, ModelsLike
from demur.programs.binding import OtherModelWarning as OtherModelWarning
from demur.programs.chain import Chain
from demur.programs.decision import FIELDS, OF_EACH_FIELD, OF_MODULES, OF_STAGES, WHERE_KNOWN, Decision, Guess, flat
from demur.programs.decision_log import DecisionLog
from demur.programs.inputs import Asked, Inputs, as_text
from demur.programs.method import Awaitable
from demur.programs.record import gathered
from demur.programs.reference import Reference
from demur.programs.signals.own import CheckerFunction, own_signals
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.programs.skills.module import inputs_of, lm_of, module_of
from demur.programs.skills.recall import memory_of
from demur.programs.storage import fields_file, program_file
from demur.programs.storage.module_record import SavedModule
from demur.question import Task
from demur.reports import CompileReport
from demur.risk import Risk
from demur.stakes import AnyRisk, FieldRisk, RowRisk, functions_of, of_field, parse_risk
from demur.threads import ordered_map, stop_if_dismissed

Item = TypeVar("Item")
Arguments = tuple[Any, Any, Any]  # a question, its choices and its risk
Job = tuple[Arguments, str | None]  # with the user's id


class ReplacedSkillWarning(UserWarning):
    """A program is running with another skill than its calibrator was fitted for."""


class Program(Awaitable, Parameter):
    """To a module that holds it, a program is one parameter: saved whole, and left alone by optimizers."""

    report: CompileReport | None = None  # of the compile that made it; a saved program's is report.json
    reference: Reference | None = None  # what `demur check` compares a log with
    ancestors: tuple[str, ...] = ()  # the checksums of those that it was refitted from
    log: DecisionLog | None = None

    def __init__(
        self,
        chain: Chain,
        card: ModelCard,
        fitted_on: Iterable[str] = (),
        *,
        lm: ModelsLike = None,
        api_base: Addresses = None,
        timeout: float | None = None,
        raise_errors: bool = False,
        offered: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.raise_errors = raise_errors
        self.models = Binding(api_base, timeout)
        self._take(chain, card, fitted_on, offered)
        self.lm = lm

    @property
    def risk(self) -> Risk:
        """The payoffs for requests that bring none."""
        return Risk.parse(self.chain.risk)

    @property
    def cards(self) -> list[ModelCard]:
        """Of every model that it may call."""
        return list(self.chain.cards.values()) or [self.card]

    @property
    def calls_a_model(self) -> bool:
        return self.cards != [NO_MODEL]

    @property
    def columns(self) -> list[str]:
        """The fields that its decisions have beyond those of any decision."""
        each = [f"{name}.{column}" for name in self.chain.task.fields for column in OF_EACH_FIELD]
        is_priced = bool(functions_of(self.risk))
        return [*["to_review"] * bool(each), *each, *OF_STAGES * self.has_stages, *["risk"] * is_priced]

    @property
    def has_stages(self) -> bool:
        """Whether there is any doubt about who settles a question."""
        return bool(self.models.offered or self.chain.later or memory_of(self))

    @property
    def lm(self) -> Model:
        """Of a cascade, the first."""
        return self.models[self.cards[0].name]

    @lm.setter
    def lm(self, lm: ModelsLike) -> None:
        self.models.choose(lm)

    def set_lm(self, lm: ModelsLike) -> None:
        self.lm = lm

    def get_lm(self) -> Model:
        return self.lm

    def forward(
        self,
        question: str | Mapping[str, Any],
        choices: list[str] | None = None,
        risk: AnyRisk | None = None,
        id: object = None,
    ) -> Decision:
        """`id` is your own for this request. It comes back as `request_id`, and goes into the log."""
        text, its_choices, its_risk = self.arguments(question)
        choices, risk = its_choices if choices is None else choices, its_risk if risk is None else risk
        return self.respond(text, choices, risk, id=self.chain.task.id_in(question if id is None else {"id": id}))

    def respond(
        self,
        question: Asked,
        choices: list[str] | None,
        risk: AnyRisk | None,
        guess: Guess | None = None,
        id: str | None = None,
    ) -> Decision:
        """Every decision passes through here. `guess` is one that `read_ahead` gave."""
        # Nothing is recorded, so memory stays flat and a host's optimizer never learns from these steps.
        with self.lm.in_use():
            decision: Decision = self.chain(question=question, choices=choices, risk=risk, guess=guess)
        if not self.chain.later:
            decision.model = decision.get("model") or self.card.name
        if self.has_stages:
            decision.failures = decision.get("failures", {})
        if id:
            decision.request_id = id
        stop_if_dismissed()  # nobody would hear that a tool had run
        if decision.action == "answer":
            decision.carry_out()
        if self.log:
            self.log.add(decision, question, choices, self.chain.stakes(risk))
        if decision.error and self.raise_errors:
            raise ModelError(decision.error)
        return self._typed(decision, self.chain.task)

    def _typed(self, decision: Decision, task: Task) -> Decision:
        """Until here, every answer is text."""
        if task.fields:
            for name, its in task.fields.items():
                self._typed(decision.fields[name], its)
            return gathered(decision)
        decision.answer, decision.best_guess = task.typed(decision.answer), task.typed(decision.best_guess)
        return decision

    def check(self, question: Asked, choices: list[str] | None = None, risk: AnyRisk | None = None) -> None:
        """Raise `InputError` for a request that cannot be decided, without calling the model."""
        self.chain.checked(question, choices, risk)

    def arguments(self, request: Mapping[str, Any] | str) -> Arguments:
        """One of a batch's requests, as `respond` and `check` take it."""
        if not hasattr(request, "get"):
            return request, None, None
        given: Any = request
        return self.chain.task.question_in(given), given.get("choices"), given.get("risk")

    def stream(self, requests: Iterable[Mapping[str, Any] | str], *, threads: int = 8) -> Iterator[Decision]:
        """Decide many requests, in order and in constant memory. Each is a question, or the arguments of one call."""
        if hasattr(requests, "columns"):
            return self._respond_to_each(self._respond_to_row, self._rows(requests, None), threads)
        return self._respond_to_each(self.respond, map(self._with_id, requests), threads)

    def read_ahead(
        self, items: Iterable[Item], question_of: Callable[[Item], Any]
    ) -> Iterator[tuple[Item, Guess | None]]:
        """Each item with the first stage's guess at it, where that stage is quicker on a block of questions."""
        remaining = iter(items)
        while block := list(islice(remaining, getattr(self.chain.answer, "block", 1))):
            guesses = self.chain.read_ahead(map(question_of, block))
            yield from ((item, guesses.get(str(question_of(item)).strip())) for item in block)

    def decide(self, frame: Any, *, question_column: str | Sequence[str] | None = None, threads: int = 8) -> Any:
        """A DataFrame of questions in; the same index out, with the decisions' fields as columns."""
        if not hasattr(frame, "columns"):
            raise InputError("decide takes a DataFrame. For a list of questions, use batch.")
        decisions = self._respond_to_each(self._respond_to_row, self._rows(frame, question_column), threads)
        columns = [*FIELDS, *WHERE_KNOWN, *self.columns, *["id"] * bool(self.log)]
        return type(frame)([list(map(flat(decision).get, columns)) for decision in decisions], frame.index, columns)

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
        return fields_file.to_state(
            self.chain, self.card, self.fitted_on, self.models.offered, self.reference, self.ancestors
        )

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        records = fields_file.from_state(state, "The saved state")
        record = next(iter(records.values()))
        own = {
            skill: part
            for skill, part in program_file.own_parts(self.chain).items()
            if getattr(record, skill).kind in ("custom", "module")
        }
        chains, signals = {}, program_file.own_signals(self.chain)
        for name, its in records.items():
            chains[name] = program_file.to_chain(its, own, signals)
            function = its.by_row and getattr(of_field(self.risk, name), "function", None)
            chains[name].risk = usual_risk(its, function or None)
        before, chain = memory_of(self), fields_file.as_one(chains, records)
        if before and (memory := memory_of(chain)) and before.embedder_name == memory.embedder_name:
            memory.access = before.access
            if before.embedder:
                memory.connect(before.embedder)
        self._take(chain, fields_file.first_card(records), record.fitted_on, record.offered)
        self.reference, self.ancestors = record.reference, record.ancestors
        if self.log:
            self.log = _log_of(chain, self.log.path, state["checksum"], text=self.log.text)

    def reset(self) -> None:
        """DSPy's optimizers reset every parameter. A compiled program must keep its demonstrations and calibrator."""

    def _take(self, chain: Chain, card: ModelCard, fitted_on: Iterable[str], offered: Sequence[str]) -> None:
        self.chain, self.card, self.fitted_on = chain, card, frozenset(fitted_on)
        self.models.describe(self.cards, offered, has_caps=bool(chain.caps))
        if chain.cards:
            self.chain = chain.calling(self.models)

    def _with_id(self, request: Mapping[str, Any] | str) -> Job:
        return self.arguments(request), self.chain.task.id_in(request)

    def _rows(self, frame: Any, question_column: str | Sequence[str] | None) -> list[Job]:
        from demur.data.columns import Layout
        from demur.data.requests import read_requests

        rows = read_requests(frame, Layout(question_column), self.chain.task, self.risk)
        return [((row.question, row.choices, row.risk), row.own_id) for row in rows]

    def _respond_to_row(
        self, question: Asked, choices: list[str], risk: Risk, guess: Guess | None, id: str | None
    ) -> Decision:
        if question == "" and not self.raise_errors:
            return Decision.blank(risk)
        return self.respond(question, choices, risk, guess, id)

    def _respond_to_each(
        self, respond: Callable[..., Decision], requests: Iterable[Job], threads: int
    ) -> Iterator[Decision]:
        def decide(ready: tuple[Job, Guess | None]) -> Decision:
            (arguments, name), guess = ready
            return respond(*arguments, guess, name)

        jobs = self.read_ahead(requests, lambda job: job[0][0])
        return ordered_map(decide, jobs, threads if self.calls_a_model else 1)


class Guarded(Program):
    """A program whose answer skill is the user's own module. It is called with that module's inputs."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.chain.answer.inputs)

    @property
    def required_inputs(self) -> list[str]:
        declared = inputs_of(self.chain.answer.module)
        return [name for name in self.inputs if declared.get(name, True)]

    @property
    def risk_argument(self) -> str:
        return "demur_risk" if "risk" in self.inputs else "risk"

    def forward(self, *given: Any, **named: Any) -> Decision:
        if len(given) > len(self.inputs):
            raise InputError(f"This program takes {', '.join(self.inputs)}, and {self.risk_argument}= by name.")
        risk = named.pop(self.risk_argument, None)
        name = self.chain.task.id_in({"id": named.get("id") if "id" in self.inputs else named.pop("id", None)})
        return self.respond(self._inputs(dict(zip(self.inputs, given, strict=False)) | named), None, risk, id=name)

    @property
    def columns(self) -> list[str]:
        return [*super().columns, *OF_MODULES]

    def _typed(self, decision: Decision, task: Task) -> Decision:
        decision = super()._typed(decision, task)
        typed = decision.prediction and decision.prediction.get(task.output or self.chain.answer.output)
        for name in () if task.fields else ("answer", "best_guess"):
            if decision[name] == as_text(typed):  # a table of payoffs may have picked another label
                decision[name] = typed
        return decision

    def arguments(self, request: Mapping[str, Any] | str) -> Arguments:
        """Other fields, such as an example's labels, never reach the module."""
        given: Any = request if hasattr(request, "get") else {self.inputs[0]: request}
        return (
            self._inputs({name: given[name] for name in self.inputs if name in given}),
            None,
            given.get(self.risk_argument),
        )

    def _inputs(self, values: Mapping[str, Any]) -> Inputs:
        if missing := [name for name in self.inputs if name not in values and name in self.required_inputs]:
            raise InputError(f"The input {missing[0]!r} is missing. This program takes {', '.join(self.inputs)}.")
        return Inputs({**{name: values[name] for name in self.inputs if name in values}, **values})

    def _rows(self, frame: Any, question_column: str | Sequence[str] | None) -> list[Job]:
        return [self._with_id(row) for row in frame.astype(object).where(frame.notna(), None).to_dict("records")]


def load(
    path: str | os.PathLike[str],
    lm: ModelsLike = None,
    *,
    api_base: Addresses = None,
    timeout: float | None = None,
    raise_errors: bool = False,
    signals: Iterable[dspy.Module | CheckerFunction] = (),
    embedder: EmbedderLike = None,
    payoffs: Any = None,
    module: dspy.Module | None = None,
    log: str | os.PathLike[str] | None = None,
    log_text: bool = True,
    risk: AnyRisk | None = None,
    threads: int = Awaitable.threads,
    **parts: dspy.Module,
) -> Program:
    """Open a program.json.

    Args:
        path: The file, or the folder that holds it.
        lm: A DSPy LM or a model's name, in place of the program's. For a cascade, a dict by the models' names.
        api_base: The address of the model's server, and of a hosted embedder's; or a dict of them by name.
        timeout: Seconds to wait for a call.
        raise_errors: Whether a failed call raises `ModelError`, where it would otherwise be a refusal.
        signals: Your own signals, if the program uses any.
        embedder: Where a memory's embedder is.
        payoffs: A table of payoffs by label, in place of the program's.
        module: The DSPy module that the program guards.
        log: A file to which every decision is appended.
        log_text: Whether that log keeps the questions.
        risk: The payoffs for requests that bring none, in place of the program's. Its risk function, if it has one.
        threads: How many awaited calls are decided at once.
        parts: Your own skills, as `answer=`, `confidence=` and `expected_value=`.

    Example:
        >>> program = demur.load("compiled/program.json", log="decisions.jsonl")
        >>> program("I was charged twice.", risk="0,-20,-3").action
        'answer'
    """
    if threads < 1:
        raise InputError("threads= is at least 1.")
    state = read_state(path)
    records = fields_file.from_state(state, os.fspath(path))
    record = next(iter(records.values()))
    if record.answer.kind != "module":
        program_file.check_parts(parts)
    if module is not None:
        parts = {_skill_for(module, record): module, **parts}
    chains, own, given = {}, own_signals(signals), None if risk is None else parse_risk(risk)
    for name, its in records.items():
        chains[name] = program_file.to_chain(its, parts, own)
        _check_replaced(its, parts)
        chains[name].risk = usual_risk(its, of_field(given, name) if name else given)
    chain = fields_file.as_one(chains, records)
    if chain.task.fields:
        chain.stakes(given)  # which checks the fields' names
    card = fields_file.first_card(records)
    if memory := memory_of(chain):
        api_base = memory.locate(embedder, api_base, timeout, has_models=bool(chain.cards) or card != NO_MODEL)
        if embedder:
            memory.connect(embedder)
    if payoffs is not None:
        from demur.data.payoffs import by_label

        if chain.task.fields:
            raise InputError(conflicts.NO_TABLE_FOR_FIELDS)
        if record.caps and record.caps.max_error is not None:
            raise InputError(conflicts.CAPS_ON_OWN_PAYOFFS)
        chain.risk, chain.expected_value = (
            by_label(Risk.parse(chain.risk), chain.task, payoffs),
            parts.get("expected_value", ExactExpectedValue()),
        )
    if (
        isinstance(record.answer, SavedModule)
        and module_of(chain)
        and lm is None
        and api_base is None
        and not record.handover
    ):
        configured = dspy.settings.lm if name_of(dspy.settings.lm) == record.model.name else None
        lm = lm_of(parts["answer"], record.answer.output) or configured
    settings: dict[str, Any] = {"api_base": api_base, "timeout": timeout, "raise_errors": raise_errors}
    program = kind_of_program(chain)(chain, card, record.fitted_on, lm=lm, offered=record.offered, **settings)
    program.reference, program.ancestors = record.reference, record.ancestors
    program.threads = threads
    if log is not None:
        program.log = _log_of(chain, log, state["checksum"], text=log_text, table=payoffs is not None)
    return program


def usual_risk(record: program_file.SavedProgram, given: AnyRisk | None) -> Risk:
    saved, name = record.stakes, record.by_row and record.by_row.function
    if given is None and name:
        raise InputError(
            f"This program takes its payoffs from your function {name}. Hand it over: demur.load(path, risk={name}), "
            f"or --risk package.file:{name}."
        )
    risk = saved if given is None else parse_risk(given)
    if isinstance(risk, FieldRisk) or (risk.function and saved.is_by_label):
        raise InputError(conflicts.TABLE_OR_FUNCTION if risk.function else conflicts.ONE_FIELD)
    if risk.function:
        return RowRisk(saved.correct, saved.wrong, saved.refuse, risk.function)
    return replace(saved, correct=risk.correct, wrong=risk.wrong, refuse=risk.refuse)


def kind_of_program(chain: Chain) -> type[Program]:
    return Guarded if module_of(chain) else Program


def _skill_for(module: object, record: program_file.SavedProgram) -> str:
    own = [skill for skill in program_file.SKILLS if getattr(record, skill).kind in ("module", "custom")]
    if not isinstance(module, dspy.Module):
        raise InputError(f"module= takes an instance of a dspy.Module, not {module!r}.")
    if not own:
        raise InputError("This program was not compiled for a module of your own. demur.RiskOptimizer makes one.")
    return own[0]


def _check_replaced(record: program_file.SavedProgram, parts: Mapping[str, dspy.Module]) -> None:
    for skill, part in parts.items():
        saved, name = getattr(record, skill), type(part).__qualname__
        if record.caps and saved.kind not in ("custom", "module"):
            raise InputError(conflicts.CAPS_ON_OWN_SKILLS)
        is_fitted = skill != "expected_value" and (record.calibrator or record.handover)
        if is_fitted and saved.kind != "module" and getattr(saved, "name", None) != name:
            warnings.warn(
                f"This program's calibrator was fitted for another {skill} skill, so its confidences may be wrong with "
                f"{name}. Refit it: demur.compile(data, from_program=path, parts={{{skill!r}: …}}).",
                ReplacedSkillWarning,
                stacklevel=3,
            )


def is_by_row(path: str | os.PathLike[str]) -> bool:
    """Whether a saved program has payoffs by row or by field, and so may need a function."""
    state = read_state(path)
    return isinstance(state, dict) and bool(state.get("by_row") or state.get("fields"))


def read_state(path: str | os.PathLike[str]) -> Any:
    file = Path(path) / "program.json" if Path(path).is_dir() else Path(path)
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the program {file}: {error.strerror}. `demur compile` writes one.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a whole demur program; it may be truncated ({error}).") from None


def _log_of(chain: Any, path: str | os.PathLike[str], checksum: str, *, text: bool, table: bool = False) -> DecisionLog:
    return DecisionLog(path, checksum, labels=bool(chain.task.labels), text=text, table=table, task=chain.task)
