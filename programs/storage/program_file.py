"""program.json, formats 1 to 4: what it may hold, and how it becomes a chain again. Reading it runs no code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

import dspy
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from demur.errors import InputError
from demur.models.model import NO_MODEL, ModelCard
from demur.payoffs import ANY, Cell, LabelRisk
from demur.programs.caps import Caps
from demur.programs.cascade import Cascade
from demur.programs.chain import Chain
from demur.programs.handover import MEMORY, Handover
from demur.programs.reference import Reference
from demur.programs.runners_up import RunnersUp
from demur.programs.signals.registry import Setting, is_built_in, registered
from demur.programs.skills.adviser import Adviser
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import CombinedConfidence, Combiner
from demur.programs.skills.expected_value import ExactExpectedValue, ReasonedExpectedValue
from demur.programs.skills.memory import Memory
from demur.programs.skills.module import OwnModule
from demur.programs.storage import records
from demur.programs.storage.memory_record import SavedAdviser, SavedMemory, describe_adviser, describe_memory
from demur.programs.storage.module_record import SavedModule, describe_module
from demur.programs.storage.records import Demo, Probability, Record, describe_step, restore_step
from demur.question import Task
from demur.risk import Risk

FORMAT = 4  # each format only adds to the last, so older files read as they are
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
    bias: list[Annotated[float, Field(ge=-100, le=100)]] = Field(default_factory=list)
    demos: list[_AnswerDemo]


class _Reasoned(Record):
    kind: Literal["model"]
    instructions: str
    reasoning: bool
    demos: list[_PayoffDemo]


class _Arithmetic(Record):
    kind: Literal["arithmetic"]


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
    is_combined = isinstance(record, dict) and record.get("kind") == "combined"
    return _Combined.model_validate(record) if is_combined else _as_signal(record)


class _Combined(Record):
    kind: Literal["combined"]
    signals: dict[str, Annotated[Record, BeforeValidator(_as_signal)]]
    combiner: Combiner

    @model_validator(mode="after")
    def _weighs_its_own_signals(self) -> Self:
        if set(self.combiner.weights) - set(self.signals):
            raise ValueError("a weight belongs to no signal")
        return self


class _Stage(Record):
    """One of a cascade's stages after the first."""

    model: ModelCard
    answer: Annotated[_Answer | SavedAdviser | SavedModule | _Custom, Field(discriminator="kind")]
    confidence: Annotated[Record, BeforeValidator(_as_confidence)]
    runners_up: RunnersUp | None


class SavedProgram(Record):
    format: Literal[1, 2, 3, 4]
    model: ModelCard
    risk: Risk
    task: Task
    payoffs: list[Cell] = Field(default_factory=list)
    refuse_labels: list[str] = Field(default_factory=list)
    answer: Annotated[_Answer | SavedMemory | SavedModule | _Custom, Field(discriminator="kind")]
    confidence: Annotated[Record, BeforeValidator(_as_confidence)]
    calibrator: records.SavedCalibrator | None
    runners_up: RunnersUp | None = None
    caps: Caps | None = None
    expected_value: Annotated[_Reasoned | _Arithmetic | _Custom, Field(discriminator="kind")]
    takes_blind_gains: bool
    fitted_on: list[str]  # digests of the questions, never their text
    offered: list[str] = Field(default_factory=list)  # the models that it was chosen among, in the order given
    later: list[_Stage] = Field(default_factory=list)
    handover: Handover | None = None
    reference: Reference | None = None

    @property
    def cards(self) -> list[ModelCard]:
        return [self.model, *(stage.model for stage in self.later)]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        names = [MEMORY if card == NO_MODEL else card.name for card in self.cards]
        if any("://" in name for name in names):
            raise ValueError("a model's name cannot be an address")
        if (self.handover.names if self.handover else names[:1]) != names:
            raise ValueError("a cascade needs a chain for each of its stages")
        named = {name for cell in self.payoffs for name in cell[:2]} - {ANY, None}
        if not {*named, *self.refuse_labels} <= set(self.task.labels):
            raise ValueError("the payoffs name a label that the task does not have")
        if isinstance(self.answer, SavedMemory):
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
) -> dict[str, Any]:
    state: dict[str, Any] = {
        "format": FORMAT,
        "model": asdict(card),
        "risk": asdict(Risk.parse(chain.risk).plain),
        "payoffs": getattr(chain.risk, "table", ()),
        "refuse_labels": getattr(chain.risk, "refuse_labels", ()),
        "task": asdict(chain.task),
        **_describe_stage(chain),
        "calibrator": records.describe_calibrator(chain.calibrator),
        "caps": chain.caps and asdict(chain.caps),
        "expected_value": _describe(chain.expected_value),
        "takes_blind_gains": chain.takes_blind_gains,
        "fitted_on": sorted(fitted_on),
    }
    if offered:
        state["offered"] = offered
    if reference:
        state["reference"] = asdict(reference)
    if isinstance(chain, Cascade):
        state["later"] = [{"model": asdict(chain.cards[name]), **_describe_stage(s)} for name, s in chain.later.items()]
        state["handover"] = asdict(chain.handover)
    # A list, so that the order of the labels survives tools that sort an object's keys.
    state["task"]["labels"] = [list(label) for label in chain.task.labels.items()]
    if not chain.task.first_naming:
        del state["task"]["first_naming"]
    return records.sealed(state)


def from_state(state: object, source: str) -> SavedProgram:
    """Check the whole of a saved program before any of it is used."""
    if_edited = (
        "was edited after it was compiled, so it is no longer the program that was measured. "
        "Restore it or compile again. The risk and the model can be changed when you call it."
    )
    body = records.unsealed(state, source, "program", FORMAT, if_edited)
    try:
        task = {"first_naming": body["format"] < 3, **body["task"], "labels": dict(body["task"]["labels"])}
        return SavedProgram.model_validate(body | {"task": task})
    except ValidationError as error:
        raise records.invalid(source, "program", error) from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{source} is not a valid program: its task is malformed.") from None


def to_chain(
    saved: SavedProgram, parts: Mapping[str, dspy.Module], own: Mapping[str, dspy.Module] | None = None
) -> Chain:
    """The file records the user's own code by name only: `parts` holds their skills, and `own` their signals."""
    check_skills(parts)
    risk, by_label = saved.risk, (tuple(saved.payoffs), tuple(saved.refuse_labels))
    if any(by_label):
        risk = LabelRisk(risk.correct, risk.wrong, risk.refuse, tuple(saved.task.labels), *by_label)
    task, last_step = (
        saved.task,
        parts.get("expected_value") or _build(saved.expected_value, "expected_value", saved.task),
    )

    def built(stage: SavedProgram | _Stage) -> Chain:
        if isinstance(stage.answer, SavedModule):
            answer: dspy.Module = stage.answer.build(task, parts.get("answer"))
        else:
            answer = parts.get("answer") or _build(stage.answer, "answer", task)
        confidence = parts.get("confidence") or _build_confidence(stage.confidence, Setting(task, answer), own or {})
        chain = Chain(answer, confidence, last_step, takes_blind_gains=saved.takes_blind_gains, task=task, risk=risk)
        chain.runners_up = stage.runners_up
        return chain

    chain = built(saved)
    chain.calibrator, chain.caps = saved.calibrator.build() if saved.calibrator else None, saved.caps
    if not saved.handover:
        return chain
    cards = {card.name: card for card in saved.cards if card != NO_MODEL}
    return Cascade(chain, {stage.model.name: built(stage) for stage in saved.later}, saved.handover, cards)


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
    skills = {skill: getattr(chain, skill) for skill in SKILLS}
    return {
        skill: module
        for skill, module in skills.items()
        if type(module) is OwnModule or (type(module) is not Memory and _describe(module)["kind"] == "custom")
    }


def own_signals(chain: Chain) -> dict[str, dspy.Module]:
    """The signals that are the user's own code."""
    skills = [stage.confidence for stage in (chain, *getattr(chain, "later", {}).values())]
    combined = [named for skill in skills if type(skill) is CombinedConfidence for named in skill.signals.items()]
    return {name: signal for name, signal in combined if _describe(signal)["kind"] == "custom"}


def _describe_stage(chain: Chain) -> dict[str, Any]:
    runners_up = chain.runners_up and asdict(chain.runners_up)
    return {"answer": _describe(chain.answer), "confidence": _describe(chain.confidence), "runners_up": runners_up}


def _describe(skill: dspy.Module) -> dict[str, Any]:
    kind = type(skill)  # exact types: a subclass is the user's own code
    if kind is Answer:
        settings = {"logprobs": "logprobs" in skill.step.config, "sheet": skill.sheet, "bias": skill.bias}
        settings["states_confidence"] = skill.states_confidence
        return {"kind": "model", "reasoning": skill.step.reasons, **settings, **describe_step(skill.step, _AnswerDemo)}
    if kind is Memory:
        return describe_memory(skill)
    if kind is Adviser:
        return {"kind": "adviser", **describe_adviser(skill)}
    if kind is OwnModule:
        return describe_module(skill)
    if kind is ReasonedExpectedValue:
        return {"kind": "model", "reasoning": skill.step.reasons, **describe_step(skill.step, _PayoffDemo)}
    if kind is ExactExpectedValue:
        return {"kind": "arithmetic"}
    if kind is CombinedConfidence:
        described = {name: _describe(signal) for name, signal in skill.signals.items()}
        return {"kind": "combined", "signals": described, "combiner": asdict(skill.combiner)}
    return dict(skill.saved()) if is_built_in(skill) else {"kind": "custom", "name": kind.__qualname__}


def _build_confidence(record: Any, setting: Setting, own: Mapping[str, dspy.Module]) -> dspy.Module:
    if isinstance(record, _Custom):
        raise _not_handed_over(record, "confidence")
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
    record: _Answer | SavedMemory | SavedAdviser | _Reasoned | _Arithmetic | _Custom, skill: str, task: Task
) -> dspy.Module:
    module: dspy.Module
    match record:
        case _Answer():
            module = Answer(task, **record.model_dump(include={"reasoning", "logprobs", "sheet", "states_confidence"}))
            module.bias = tuple(record.bias)
        case _Reasoned():
            module = ReasonedExpectedValue(task, reasoning=record.reasoning)
        case SavedMemory() | SavedAdviser():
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
