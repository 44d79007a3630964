"""program.json, formats 1 to 4: what it may hold, and how it becomes a chain again. Reading it runs no code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

import dspy
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from demur.errors import InputError
from demur.models.model import NO_MODEL, ModelCard
from demur.models.saved_settings import savable
from demur.payoffs import ANY, Cell, with_table
from demur.programs.caps import Caps
from demur.programs.cascade import Cascade
from demur.programs.chain import Chain
from demur.programs.handover import MEMORY
from demur.programs.reference import Reference
from demur.programs.signals.registry import Setting, is_built_in, registered
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import CombinedConfidence, Combiner, GuessConfidence
from demur.programs.skills.expected_value import ExactExpectedValue, ReasonedExpectedValue
from demur.programs.skills.fill import Fill
from demur.programs.skills.module import OwnModule
from demur.programs.skills.recall import Recall
from demur.programs.skills.shortlist import ShortlistAnswer
from demur.programs.storage import records
from demur.programs.storage.calibration_record import (
    SavedCalibrator,
    SavedHandover,
    describe_calibrator,
    describe_handover,
)
from demur.programs.storage.memory_record import SavedRecall, SavedShortlist, describe_recall, describe_shortlist
from demur.programs.storage.module_record import SavedFill, SavedModule, describe_fill, describe_module
from demur.programs.storage.records import (
    Demo,
    Probability,
    Record,
    SavedTask,
    describe_step,
    describe_task,
    restore_step,
)
from demur.question import Task
from demur.released.formats import upgraded
from demur.released.memory import Adviser, Memory, SavedAdviser, SavedMemory
from demur.risk import Risk
from demur.stakes import RowRisk, name_of

FORMAT = 4  # `upgraded` brings older files to it
SKILLS = ("answer", "confidence", "expected_value")


class _AnswerDemo(Demo):
    reasoning: str = ""
    answer: str
    confidence: Probability | None = None


class _PayoffDemo(Demo):
    payoffs: str
    guess: str
    probability: Probability
    reasoning: str = ""
    choice: bool


class _Answer(Record):
    kind: Literal["model"]
    instructions: str
    reasoning: bool
    logprobs: bool
    sheet: bool = False
    states_confidence: bool = False
    demos: list[_AnswerDemo]


class _Reasoned(Record):
    kind: Literal["model"]
    instructions: str
    reasoning: bool
    demos: list[_PayoffDemo]


class _Arithmetic(Record):
    kind: Literal["arithmetic"]


class _WithGuess(Record):
    kind: Literal["with-guess"]


class _Custom(Record):
    kind: Literal["custom"]
    name: str


def _as_signal(record: Any) -> Record:
    """Each signal's own file says what its record holds."""
    kind = record.get("kind") if isinstance(record, dict) else None
    forms: dict[str, type[Record]] = {name: signal.Saved for name, signal in registered().items()}
    if not (form := (forms | {"custom": _Custom}).get(str(kind))):
        raise ValueError(f"there is no signal called {kind!r}")
    return form.model_validate(record)


def _as_confidence(record: Any) -> Record:
    forms: dict[object, type[Record]] = {"combined": _Combined, "with-guess": _WithGuess}
    form = forms.get(str(record.get("kind"))) if isinstance(record, dict) else None
    return form.model_validate(record) if form else _as_signal(record)


class _Combined(Record):
    kind: Literal["combined"]
    signals: dict[str, Annotated[Record, BeforeValidator(_as_signal)]]
    combiner: Combiner

    @model_validator(mode="after")
    def _weighs_its_own_signals(self) -> Self:
        if set(self.combiner.weights) - set(self.signals):
            raise ValueError("a weight belongs to no signal")
        return self


_Module = SavedModule | SavedFill


class _Stage(Record):
    """One of a cascade's stages after the first."""

    model: ModelCard
    answer: Annotated[_Answer | SavedShortlist | SavedAdviser | _Module | _Custom, Field(discriminator="kind")]
    confidence: Annotated[Record, BeforeValidator(_as_confidence)]


class _ByRow(Record):
    function: str | None  # for messages: nothing is imported by it
    is_scaled: bool


class SavedProgram(Record):
    format: Literal[1, 2, 3, 4]
    model: ModelCard
    risk: Risk
    by_row: _ByRow | None = None  # then `risk` holds the usual payoffs
    task: SavedTask
    payoffs: list[Cell] = Field(default_factory=list)
    refuse_labels: list[str] = Field(default_factory=list)
    answer: Annotated[_Answer | SavedRecall | SavedMemory | _Module | _Custom, Field(discriminator="kind")]
    confidence: Annotated[Record, BeforeValidator(_as_confidence)]
    calibrator: SavedCalibrator | None
    caps: Caps | None = None
    expected_value: Annotated[_Reasoned | _Arithmetic | _Custom, Field(discriminator="kind")]
    takes_blind_gains: bool
    fitted_on: list[str]  # digests of the questions, never their text
    offered: list[str] = Field(default_factory=list)  # the models that it was chosen among, in the order given
    later: list[_Stage] = Field(default_factory=list)
    handover: SavedHandover | None = None
    reference: Reference | None = None
    ancestors: tuple[str, ...] = ()  # the checksums of the programs that it was refitted from

    @property
    def stakes(self) -> Risk:
        if self.by_row:
            return RowRisk(**asdict(self.risk), is_scaled=self.by_row.is_scaled)
        return with_table(self.risk, list(self.task.labels), self.payoffs, self.refuse_labels)

    @property
    def cards(self) -> list[ModelCard]:
        return [self.model, *(stage.model for stage in self.later)]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        names = [MEMORY if card == NO_MODEL else card.name for card in self.cards]
        if any("://" in name for name in names):
            raise ValueError("a model's name cannot be an address")
        if any(savable(card.settings) != card.settings for card in self.cards):
            raise ValueError("a model's settings cannot hold a secret or an address")
        if (self.handover.names if self.handover else names[:1]) != names:
            raise ValueError("a cascade needs a chain for each of its stages")
        named = {name for cell in self.payoffs for name in cell[:2]} - {ANY, None}
        if not {*named, *self.refuse_labels} <= set(self.task.labels):
            raise ValueError("the payoffs name a label that the task does not have")
        if isinstance(self.answer, SavedRecall):
            self.answer.index(self.task)
        steps = [(skill, getattr(self, skill)) for skill in SKILLS]
        steps += [("confidence", signal) for signal in getattr(self.confidence, "signals", {}).values()]
        steps += [(skill, getattr(stage, skill)) for stage in self.later for skill in SKILLS[:2]]
        for skill, step in steps:
            for demo in getattr(step, "demos", ()):
                options = demo.choices or list(self.task.labels)
                if options and (demo.answer if skill == "answer" else demo.guess) not in options:
                    raise ValueError(f"a demonstration of {skill} names an answer that is not among its options")
        return self


def to_state(
    chain: Chain,
    card: ModelCard,
    fitted_on: Iterable[str],
    offered: Sequence[str] = (),
    reference: Reference | None = None,
    ancestors: Sequence[str] = (),
) -> dict[str, Any]:
    state: dict[str, Any] = {
        "format": FORMAT,
        "model": asdict(card),
        "risk": asdict(Risk.parse(chain.risk).plain),
        "payoffs": getattr(chain.risk, "table", ()),
        "refuse_labels": getattr(chain.risk, "refuse_labels", ()),
        "task": describe_task(chain.task),
        **_describe_stage(chain),
        "calibrator": describe_calibrator(chain.calibrator),
        "caps": chain.caps and asdict(chain.caps),
        "expected_value": _describe(chain.expected_value),
        "takes_blind_gains": chain.takes_blind_gains,
        "fitted_on": sorted(fitted_on),
    }
    if isinstance(risk := chain.risk, RowRisk):
        state["by_row"] = {"function": risk.function and name_of(risk.function), "is_scaled": risk.is_scaled}
    if offered:
        state["offered"] = offered
    if ancestors:
        state["ancestors"] = ancestors
    if reference:
        state["reference"] = asdict(reference)
    if chain.handover:
        state["later"] = [{"model": asdict(chain.cards[name]), **_describe_stage(s)} for name, s in chain.later.items()]
        state["handover"] = describe_handover(chain.handover)
    return records.sealed(state)


def from_state(state: object, source: str) -> SavedProgram:
    """Check the whole of a saved program before any of it is used."""
    return checked(unsealed(state, source), source)


def unsealed(state: object, source: str) -> dict[str, Any]:
    if_edited = (
        "was edited after it was compiled, so it is no longer the program that was measured. "
        "Restore it or compile again. The risk and the model can be changed when you call it."
    )
    return records.unsealed(state, source, "program", FORMAT, if_edited)


def checked(body: dict[str, Any], source: str) -> SavedProgram:
    try:
        task = {"first_naming": body["format"] < 3, **body["task"]}
        return SavedProgram.model_validate((body if body["format"] == FORMAT else upgraded(body)) | {"task": task})
    except ValidationError as error:
        raise records.invalid(source, "program", error) from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{source} is not a valid program: its task or its stages are malformed.") from None


def to_chain(
    saved: SavedProgram, parts: Mapping[str, dspy.Module], own: Mapping[str, dspy.Module] | None = None
) -> Chain:
    """The file records the user's own code by name only: `parts` holds their skills, and `own` their signals."""
    check_skills(parts)
    task, risk = saved.task, saved.stakes
    last_step = parts.get("expected_value") or _build(saved.expected_value, "expected_value", task)

    def built(stage: SavedProgram | _Stage) -> Chain:
        if isinstance(stage.answer, SavedModule):
            answer: dspy.Module = stage.answer.build(task, parts.get("answer"))
        else:
            answer = parts.get("answer") or _build(stage.answer, "answer", task)
        setting = Setting(task.for_signals, answer)
        confidence = parts.get("confidence") or _build_confidence(stage.confidence, setting, own or {})
        return Chain(answer, confidence, last_step, takes_blind_gains=saved.takes_blind_gains, task=task, risk=risk)

    chain = built(saved)
    chain.calibrator, chain.caps = saved.calibrator.build() if saved.calibrator else None, saved.caps
    if not saved.handover:
        return chain
    cards = {card.name: card for card in saved.cards if card != NO_MODEL}
    return Cascade(chain, {stage.model.name: built(stage) for stage in saved.later}, saved.handover.build(), cards)


def check_skills(names: Iterable[str]) -> None:
    if unknown := set(names) - set(SKILLS):
        raise InputError(f"There is no skill called {min(unknown)!r}. The skills are {', '.join(SKILLS)}.")


def check_parts(parts: Mapping[str, dspy.Module]) -> None:
    """An ordinary DSPy module takes and returns other things than a skill does."""
    check_skills(parts)
    for skill, part in parts.items():
        if isinstance(part, dspy.Predict | dspy.ChainOfThought | dspy.ReAct) and type(part).__module__.startswith(
            "dspy"
        ):
            raise InputError(
                f"A {skill} part is a skill, and a plain {type(part).__name__} is not one. To answer with any DSPy "
                "module, use demur.RiskOptimizer, or --module."
            )


def own_parts(chain: Chain) -> dict[str, dspy.Module]:
    """The skills that are the user's own modules."""
    first = next(iter(chain.stages.values()))
    skills = {skill: getattr(first, skill) for skill in SKILLS}
    return {skill: module for skill, module in skills.items() if type(module) is OwnModule or not _is_built_in(module)}


def own_signals(chain: Chain) -> dict[str, dspy.Module]:
    """The signals that are the user's own code."""
    skills = [stage.confidence for stage in chain.stages.values()]
    combined = [named for skill in skills if type(skill) is CombinedConfidence for named in skill.signals.items()]
    return {name: signal for name, signal in combined if not _is_built_in(signal)}


def _describe_stage(chain: Chain) -> dict[str, Any]:
    return {"answer": _describe(chain.answer), "confidence": _describe(chain.confidence)}


def _describe(skill: dspy.Module) -> dict[str, Any]:
    if not _is_built_in(skill):
        return {"kind": "custom", "name": type(skill).__qualname__}
    describe = _DESCRIBERS.get(type(skill))
    return describe(skill) if describe else dict(skill.saved())


def _is_built_in(skill: dspy.Module) -> bool:
    """By exact type: a subclass is the user's own code."""
    return type(skill) in _DESCRIBERS or is_built_in(skill)


def _describe_answer(skill: Answer) -> dict[str, Any]:
    asking = {"reasoning": skill.step.reasons, "logprobs": "logprobs" in skill.step.config, "sheet": skill.sheet}
    step = describe_step(skill.step, _AnswerDemo)
    return {"kind": "model", **asking, "states_confidence": skill.states_confidence, **step}


def _describe_reasoned(skill: ReasonedExpectedValue) -> dict[str, Any]:
    return {"kind": "model", "reasoning": skill.step.reasons, **describe_step(skill.step, _PayoffDemo)}


def _describe_combined(skill: CombinedConfidence) -> dict[str, Any]:
    signals = {name: _describe(signal) for name, signal in skill.signals.items()}
    return {"kind": "combined", "signals": signals, "combiner": asdict(skill.combiner)}


_DESCRIBERS: dict[type, Callable[[Any], dict[str, Any]]] = {
    Answer: _describe_answer,
    Recall: describe_recall,
    ShortlistAnswer: describe_shortlist,
    OwnModule: describe_module,
    Fill: describe_fill,
    CombinedConfidence: _describe_combined,
    GuessConfidence: lambda _: {"kind": "with-guess"},
    ReasonedExpectedValue: _describe_reasoned,
    ExactExpectedValue: lambda _: {"kind": "arithmetic"},
    Memory: Memory.saved,
    Adviser: Adviser.saved,
}


def _build_confidence(record: Any, setting: Setting, own: Mapping[str, dspy.Module]) -> dspy.Module:
    if isinstance(record, _Custom):
        raise _not_handed_over(record, "confidence")
    if isinstance(record, _WithGuess):
        return GuessConfidence()
    if not isinstance(record, _Combined):
        return registered()[record.kind].restored(record, setting)
    built = {}
    for name, signal in record.signals.items():
        if isinstance(signal, _Custom) and name not in own:
            raise InputError(
                f"This program uses your own signal {name}. Hand it over: demur.load(path, signals=[{name}]), "
                f"or --signal module:{name} for ask, compare, export and compile --from."
            )
        built[name] = own[name] if isinstance(signal, _Custom) else _build_confidence(signal, setting, own)
    return CombinedConfidence(built, record.combiner)


def _build(
    record: _Answer | SavedRecall | SavedShortlist | _Reasoned | _Arithmetic | _Custom, skill: str, task: Task
) -> dspy.Module:
    module: dspy.Module
    match record:
        case _Answer():
            module = Answer(task, **record.model_dump(include={"reasoning", "logprobs", "sheet", "states_confidence"}))
        case _Reasoned():
            module = ReasonedExpectedValue(task, reasoning=record.reasoning)
        case SavedRecall() | SavedShortlist():
            return record.build(task)
        case _Arithmetic():
            return ExactExpectedValue()
        case _Custom():
            raise _not_handed_over(record, skill)
    restore_step(module.step, record.instructions, record.demos)
    return module


def _not_handed_over(record: _Custom, skill: str) -> InputError:
    return InputError(
        f"This program uses your own {record.name} as its {skill} step. "
        f"Hand it over: demur.load(path, {skill}={record.name}(...)), or --part {skill}=package.file:{record.name}."
    )
