"""program.json, format 1: what it may hold, and how it becomes a chain again. Reading it runs no code."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

import dspy
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from demur.errors import InputError
from demur.models.model import ModelCard
from demur.programs.answer import Answer
from demur.programs.calibrator import LogisticCalibrator
from demur.programs.chain import Chain
from demur.programs.confidence import StatedConfidence, TokenProbability
from demur.programs.expected_value import ExactExpectedValue, ReasonedExpectedValue
from demur.programs.step import Step
from demur.question import Task
from demur.risk import Risk
from demur.signatures.adapter import usable_demos

FORMAT = 1
SKILLS = ("answer", "confidence", "expected_value")
Probability = Annotated[float, Field(ge=0, le=1)]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Demo(_Record):
    question: str
    choices: list[str] = []  # left out where the task has fixed labels


class _AnswerDemo(_Demo):
    reasoning: str = ""
    answer: str


class _ConfidenceDemo(_Demo):
    guess: str
    confidence: Probability


class _PayoffDemo(_Demo):
    payoffs: str
    guess: str
    probability: Probability
    reasoning: str = ""
    choice: bool


class _Answer(_Record):
    kind: Literal["model"]
    instructions: str
    reasoning: bool
    logprobs: bool
    demos: list[_AnswerDemo]


class _Stated(_Record):
    kind: Literal["stated"]
    instructions: str
    sees_reasoning: bool
    demos: list[_ConfidenceDemo]


class _Reasoned(_Record):
    kind: Literal["model"]
    instructions: str
    reasoning: bool
    demos: list[_PayoffDemo]


class _Token(_Record):
    kind: Literal["token-probability"]


class _Arithmetic(_Record):
    kind: Literal["arithmetic"]


class _Custom(_Record):
    kind: Literal["custom"]
    name: str


class _Logistic(_Record):
    kind: Literal["logistic"]
    slope: float
    intercept: float


class SavedProgram(_Record):
    format: Literal[1]
    model: ModelCard
    risk: Risk
    task: Task
    answer: Annotated[_Answer | _Custom, Field(discriminator="kind")]
    confidence: Annotated[_Stated | _Token | _Custom, Field(discriminator="kind")]
    calibrator: _Logistic | None
    expected_value: Annotated[_Reasoned | _Arithmetic | _Custom, Field(discriminator="kind")]
    takes_blind_gains: bool
    fitted_on: list[str]  # digests of the questions, never their text

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if "://" in self.model.name:
            raise ValueError("a model's name cannot be an address")
        for skill in SKILLS:
            for demo in getattr(getattr(self, skill), "demos", ()):
                options = demo.choices or list(self.task.labels)
                if options and (demo.answer if skill == "answer" else demo.guess) not in options:
                    raise ValueError(f"a demonstration of {skill} names an answer that is not among its options")
        return self


def to_state(chain: Chain, card: ModelCard, fitted_on: Iterable[str]) -> dict[str, Any]:
    state = {
        "format": FORMAT,
        "model": asdict(card),
        "risk": asdict(Risk.parse(chain.risk)),
        "task": asdict(chain.task),
        "answer": _describe(chain.answer),
        "confidence": _describe(chain.confidence),
        "calibrator": chain.calibrator and {"kind": "logistic", **asdict(chain.calibrator)},
        "expected_value": _describe(chain.expected_value),
        "takes_blind_gains": chain.takes_blind_gains,
        "fitted_on": sorted(fitted_on),
    }
    # A list, so that the order of the labels survives tools that sort an object's keys.
    state["task"]["labels"] = [list(label) for label in chain.task.labels.items()]  # type: ignore[index]
    return state | {"checksum": _checksum(state)}


def from_state(state: object, source: str) -> SavedProgram:
    """Check the whole of a saved program before any of it is used."""
    if not isinstance(state, dict) or type(state.get("format")) is not int:
        raise InputError(f"{source} is not a demur program: it has no format version.")
    if state["format"] > FORMAT:
        raise InputError(
            f"{source} has format {state['format']}, newer than this demur reads ({FORMAT}). Upgrade demur."
        )
    body = {name: value for name, value in state.items() if name != "checksum"}
    if state.get("checksum") != _checksum(body):
        raise InputError(
            f"{source} was edited after it was compiled, so it is no longer the program that was measured. "
            "Restore it or compile again. The risk and the model can be changed when you call it."
        )
    try:
        return SavedProgram.model_validate(body | {"task": {**body["task"], "labels": dict(body["task"]["labels"])}})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{source} is not a valid program: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{source} is not a valid program: its task is malformed.") from None


def to_chain(saved: SavedProgram, parts: Mapping[str, dspy.Module]) -> Chain:
    """`parts` holds the user's own modules by skill, since the file records those by name only."""
    check_skills(parts)
    calibrator = LogisticCalibrator(saved.calibrator.slope, saved.calibrator.intercept) if saved.calibrator else None
    return Chain(
        *(parts.get(skill) or _build(getattr(saved, skill), skill, saved.task) for skill in SKILLS),
        calibrator=calibrator,
        takes_blind_gains=saved.takes_blind_gains,
        task=saved.task,
        risk=saved.risk,
    )


def check_skills(names: Iterable[str]) -> None:
    if unknown := set(names) - set(SKILLS):
        raise InputError(f"There is no skill called {min(unknown)!r}. The skills are {', '.join(SKILLS)}.")


def own_parts(chain: Chain) -> dict[str, dspy.Module]:
    """The skills that are the user's own modules."""
    skills = {skill: getattr(chain, skill) for skill in SKILLS}
    return {skill: module for skill, module in skills.items() if _describe(module)["kind"] == "custom"}


def _describe(skill: dspy.Module) -> dict[str, Any]:
    kind = type(skill)  # exact types: a subclass is the user's own code
    if kind is Answer:
        settings = {"reasoning": skill.step.reasons, "logprobs": "logprobs" in skill.step.config}
        return _prompted("model", skill.step, _AnswerDemo, settings)
    if kind is StatedConfidence:
        return _prompted("stated", skill.step, _ConfidenceDemo, {"sees_reasoning": skill.sees_reasoning})
    if kind is ReasonedExpectedValue:
        return _prompted("model", skill.step, _PayoffDemo, {"reasoning": skill.step.reasons})
    if name := {TokenProbability: "token-probability", ExactExpectedValue: "arithmetic"}.get(kind):
        return {"kind": name}
    return {"kind": "custom", "name": kind.__qualname__}


def _prompted(kind: str, step: Step, demo_type: type[_Demo], settings: dict[str, bool]) -> dict[str, Any]:
    kept = [name for name in demo_type.model_fields if name != "choices" or not step.task.labels]
    demos = [{name: demo[name] for name in kept if name in demo} for demo in usable_demos(step.signature, step.demos)]
    return {"kind": kind, "instructions": step.signature.instructions, **settings, "demos": demos}


def _build(record: _Record, skill: str, task: Task) -> dspy.Module:
    module: dspy.Module
    match record:
        case _Answer():
            module = Answer(task, reasoning=record.reasoning, logprobs=record.logprobs)
        case _Stated():
            module = StatedConfidence(task, sees_reasoning=record.sees_reasoning)
        case _Reasoned():
            module = ReasonedExpectedValue(task, reasoning=record.reasoning)
        case _Custom():
            raise InputError(
                f"This program uses your own {record.name} as its {skill} step. "
                f"Hand it over: demur.load(path, {skill}={record.name}(...))."
            )
        case _:
            return TokenProbability() if isinstance(record, _Token) else ExactExpectedValue()
    module.step.signature = module.step.signature.with_instructions(record.instructions)
    module.step.demos = [dspy.Example(**demo.model_dump(exclude_unset=True)) for demo in record.demos]
    return module


def _checksum(state: Mapping[str, Any]) -> str:
    """Of the content alone: line endings, key order and writing 1.0 as 1 do not count as edits."""
    content = json.loads(json.dumps(state), parse_int=float)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
