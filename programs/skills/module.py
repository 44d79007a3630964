"""The first skill done another way: the user's own DSPy module answers, with its own prompts."""

import inspect
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dspy

from demur.errors import DemurError, InputError
from demur.models.failures import redacted
from demur.models.model import TOP_TOKENS
from demur.programs.calls import Call, awaited
from demur.programs.decision import Guess
from demur.programs.gate import holding
from demur.programs.inputs import Asked, Inputs, as_plain, as_text
from demur.programs.once import once
from demur.question import NOT_PRESENT, is_absent
from demur.signatures.adapter import UnreadableReply
from demur.signatures.fields import field_probabilities
from demur.signatures.lenient import lenient

Trace = list[tuple[dspy.Predict, dict[str, Any], dspy.Prediction]]


class Run(NamedTuple):
    prediction: dspy.Prediction
    trace: Trace
    calls: list[Call]
    unread: set[str]  # those of several outputs that could not be parsed


class ModuleFailure(dspy.DSPyError):
    reason = "Refused because the module raised an exception."


class OtherAdapterWarning(UserWarning):
    """A module is being prompted in another format than it was calibrated in."""


class _ProgramsModel(dspy.BaseLM):
    """Stands where a module held its main LM. During a call, it is the model that the program is using."""

    def __getattribute__(self, name: str) -> Any:
        model = None if name.startswith("__") else dspy.settings.get("demur_model")
        return getattr(model, name) if model else super().__getattribute__(name)

    def __call__(self, *request: Any, **options: Any) -> Any:
        return dspy.settings.demur_model(*request, **options)

    def __deepcopy__(self, memo: dict[int, object]) -> "_ProgramsModel":
        return self


class OwnModule(dspy.Module):
    """It holds a copy of the module, which calls the program's model wherever it held its main LM.

    With several `outputs`, of which `output` is the first, each question says which it asks for.

    `lm_places` names those places, as a saved program recalls them. Any that `lm_of` finds need no naming.
    """

    takes_inputs = True
    outputs: tuple[str, ...] = ()

    def __init__(
        self, module: dspy.Module, inputs: Sequence[str], output: str, lm_places: Collection[str] | None = None
    ) -> None:
        super().__init__()
        self.module = module.deepcopy()
        for _, part in self.module.named_sub_modules():
            part._compiled = False  # a tuned module's predictors are otherwise hidden from the chain
        self.inputs, self.output = tuple(inputs), output
        self.logprobs = False
        self.adapter = adapter_in_use()
        own = lm_of(module, output)
        main = main_lm(module, output) if lm_places is None else own
        places = {place for place, part, name in _held_lms(module) if vars(part)[name] is main} | {*(lm_places or ())}
        self.lm_places = [] if own else sorted(places)
        # The module's other steps may rely on the configured LM, which the program's would hide.
        self.other_lm = dspy.settings.lm if own and own is not dspy.settings.lm else None
        stand_in = _ProgramsModel("demur/program")
        for place, part, name in list(_held_lms(self.module)):
            if place in places:
                setattr(part, name, stand_in)

    def asking_for_logprobs(self, labels: object) -> "OwnModule":
        skill: OwnModule = self.deepcopy()
        skill.logprobs = True
        for predictor in (one for output in self.outputs or [self.output] for one in writers_of(skill.module, output)):
            predictor.config = {
                **predictor.config,
                "logprobs": True,
                **({"top_logprobs": TOP_TOKENS} if labels or self.outputs else {}),
            }
        return skill

    def without_logprobs(self) -> "OwnModule":
        skill: OwnModule = self.deepcopy()
        skill.logprobs = False
        for predictor in every_predictor(skill.module):
            predictor.config = {name: value for name, value in predictor.config.items() if "logprobs" not in name}
        return skill

    def forward(self, question: Asked, choices: list[str]) -> Guess:
        if not isinstance(question, Inputs):
            raise InputError(f"This program takes its module's inputs: {', '.join(self.inputs)}.")
        output, key = question.output or self.output, (question.text, dspy.settings.lm.kwargs.get("rollout_id"))
        prediction, trace, calls, unread = once(question.output and key, lambda: self.run(question))
        if output in unread:
            raise UnreadableReply(f"The reply's {output} is missing, or is not of its type.")
        answer = self.answer_in(prediction, output, choices)
        if choices and answer not in choices:
            raise UnreadableReply(f"The module's {output} is {answer[:80]!r}, which is not one of the labels.")
        probabilities = _probabilities(trace, output, answer, choices) if self.logprobs else {}
        if self.logprobs and answer == NOT_PRESENT:  # a field that the reply leaves out has no tokens
            probabilities.setdefault(answer, 0.5)
        if calls and probabilities:  # another label would have come with other calls, so it is no rival
            probabilities = {answer: probabilities[answer] * _probability_of_calls(trace, calls, answer)}
        reasoning = str(prediction.get("reasoning") or "")
        return Guess(answer, reasoning, probabilities, prediction=prediction, inputs=question, calls=calls)

    def answer_in(self, prediction: dspy.Prediction, output: str, choices: Sequence[str] = ()) -> str:
        if output not in prediction:
            raise ModuleFailure(f"The module gave no {output!r}: it returned only {', '.join(prediction.keys())}.")
        answer = as_text(prediction[output])
        return NOT_PRESENT if self.outputs and answer not in choices and is_absent(answer) else answer

    def run(self, question: Inputs) -> Run:
        if (adapter := adapter_in_use()) != self.adapter:
            message = f"This program was calibrated under DSPy's {self.adapter}, and is running under {adapter}."
            warnings.warn(message, OtherAdapterWarning, stacklevel=1)
        trace: Trace = []
        model, unread = dspy.settings.lm, set[str]()
        settings = {"trace": trace, "demur_model": model, "lm": self.other_lm or model}
        if self.outputs:
            settings["adapter"] = lenient(dspy.settings.adapter or dspy.XMLAdapter(), self.outputs, unread)
        try:
            with dspy.context(**settings), holding() as calls:
                is_async = not hasattr(type(self.module), "forward")
                prediction = (
                    awaited(self.module.acall(**question.values)) if is_async else self.module(**question.values)
                )
        except (DemurError, dspy.LMError):
            raise
        except Exception as error:  # the user's own code: one odd row must not stop a run or an application
            raise ModuleFailure(_described(error)) from error
        if not isinstance(prediction, dspy.Example) or not any(
            name in prediction for name in (self.output, *self.outputs)
        ):
            gave = f"only {', '.join(prediction.keys())}" if isinstance(prediction, dspy.Example) else "no Prediction"
            raise ModuleFailure(f"The module gave no {self.output!r}: it returned {gave}. Name its output field.")
        if not self.outputs and prediction[self.output] is None:
            raise ModuleFailure(f"The module's {self.output!r} is None, so there is no answer to weigh.")
        if "calls" not in prediction:  # no output, so that it is never taken for one
            vars(prediction)["calls"] = calls
        return Run(prediction, trace, calls, unread)


def _probabilities(trace: Trace, output: str, answer: str, labels: Sequence[str] = ()) -> dict[str, float]:
    """From the last call that wrote this value: in a field of that name or another, or in a tool call."""
    writings = [(step, name) for *_, step in reversed(trace) for name in step if name != "logprobs"]
    named = [(step, name) for step, name in writings if name == output]
    same = (writing for writing in (*named, *writings) if as_text(writing[0][writing[1]]) == answer)
    step, name = next(same, named[0] if named else (trace and trace[-1][2], output))
    return field_probabilities(step.get("logprobs") or (), name, answer, labels) if step else {}


def _probability_of_calls(trace: Trace, calls: Sequence[Call], answer: str) -> float:
    """Of each argument that the model wrote, in the last step that did. What the module's own code made is certain."""
    probability = 1.0
    for name, value in ((name, as_text(value)) for call in calls for name, value in call.arguments.items()):
        wrote = (step for step in reversed(trace) if _holds(as_plain({**step[2], "logprobs": None}), value))
        if value != answer and (step := next(wrote, None)):
            probability *= _probabilities([step], name, value).get(value, 1.0)
    return probability


def _holds(outputs: Any, value: str) -> bool:
    parts = outputs.values() if isinstance(outputs, dict) else outputs if isinstance(outputs, list) else ()
    return as_text(outputs).removesuffix(".0") == value.removesuffix(".0") or any(_holds(one, value) for one in parts)


def module_of(method: Any) -> OwnModule | None:
    """The user's own, of a chain or of a program."""
    answer = getattr(getattr(method, "chain", method), "answer", None)
    return answer if type(answer) is OwnModule else None


def every_predictor(module: dspy.Module) -> list[dspy.Predict]:
    """With those of parts that were compiled before, which DSPy's own list leaves out."""
    return [predictor for _, predictor in module.named_sub_modules(dspy.Predict)]


def writers_of(module: dspy.Module, output: str) -> list[dspy.Predict]:
    predictors = every_predictor(module)
    return [predictor for predictor in predictors if output in predictor.signature.output_fields] or predictors


def lm_of(module: dspy.Module, output: str) -> dspy.BaseLM | None:
    """The LM that is bound to the predictor which writes the output, or else the module's own `lm`."""
    held = (part for _, part, name in _held_lms(module) if name == "lm" and not isinstance(part, dspy.Predict))
    return next((part.lm for part in (*reversed(writers_of(module, output)), *held) if part.lm), None)


def main_lm(module: dspy.Module, output: str) -> dspy.BaseLM | None:
    held = (vars(part)[name] for _, part, name in _held_lms(module) if not isinstance(part, dspy.Predict))
    return lm_of(module, output) or dspy.settings.lm or next(held, None)


def held_lms(module: dspy.Module) -> list[dspy.BaseLM]:
    return [vars(part)[name] for _, part, name in _held_lms(module)]


def _held_lms(module: dspy.Module) -> Iterator[tuple[str, dspy.Module, str]]:
    """Each attribute that is an LM: its place, its owner and its name."""
    for path, part in module.named_sub_modules():
        yield from ((f"{path}.{name}", part, name) for name, one in vars(part).items() if isinstance(one, dspy.BaseLM))


def inputs_of(module: dspy.Module) -> dict[str, bool]:
    """Each input's name, and whether it must be given: by `forward`, or by the signature that it passes them to."""
    kind = type(module)
    _, *parameters = inspect.signature(getattr(kind, "forward", None) or kind.aforward).parameters.values()
    named = {one.name: one.default is one.empty for one in parameters if not one.kind.name.startswith("VAR")}
    if len(named) == len(parameters):
        return named
    signature = getattr(module, "signature", None) or next((one.signature for one in every_predictor(module)), None)
    return {name: field.is_required() for name, field in signature.input_fields.items()} if signature else named


def adapter_in_use() -> str:
    return type(dspy.settings.adapter).__name__ if dspy.settings.adapter else dspy.XMLAdapter.__name__


def _described(error: Exception) -> str:
    libraries = (str(Path(dspy.__file__).parent), __file__)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return f"The module raised {type(error).__name__}{place}: {redacted(' '.join(str(error).split()))[:300]}"
