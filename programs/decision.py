"""What passes between the skills, and what comes out at the end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import dspy
from pydantic_core import to_jsonable_python

from demur.programs.calls import Call, carry_out, in_words
from demur.programs.inputs import Inputs
from demur.risk import Risk

RUNNERS_UP = 3
QUOTED = 300  # characters
FIELDS = ("action", "answer", "best_guess", "confidence", "threshold", "reason", "error", "runners_up")
WHERE_KNOWN = ("probabilities", "nearest")
OF_EACH_FIELD = ("action", "answer", "best_guess", "confidence", "error")  # in a table
OF_MODULES = ("prediction", "calls")
OF_STAGES = ("model", "failures")  # shown for a program that has a memory, or was chosen among models


@dataclass(frozen=True)
class Guess:
    """The answer skill's result. `token_probabilities` is by option, and empty where the model gives none."""

    answer: str
    reasoning: str = ""
    token_probabilities: Mapping[str, float] = field(default_factory=dict)
    nearest: Sequence[Mapping[str, Any]] = ()  # labelled rows, where a memory made the guess
    source: str | None = None  # who made it, where that is not the program's one model
    prediction: dspy.Prediction | None = None  # all that the user's own module gave
    inputs: Inputs | None = None  # and what it was given
    stated_confidence: float | None = None  # where the same reply gave one
    signals: Mapping[str, float] = field(default_factory=dict)  # that came with it, as a memory's do
    calls: Sequence[Call] = ()  # of gated tools, which answering would carry out

    def in_context(self, question: str) -> str:
        """The question, with whatever else a signal must know to judge this guess."""
        parts = [question]
        if self.inputs and self.inputs.output:
            parts.append(f"Give only the {self.inputs.output}.")
        if self.calls:
            parts.append(f"With the answer go these actions: {in_words(self.calls)}")
        return "\n\n".join(parts)

    def as_reply(self) -> str:
        """For a signal that reads text: the reasoning, if any, and then the answer."""
        return f"{self.reasoning}\nANSWER: {self.answer}".lstrip()


@dataclass(frozen=True)
class Belief:
    """The confidence skill's result: how probable the guess is, and its rivals where the signal tells."""

    probability: float
    rivals: Mapping[str, float] = field(default_factory=dict)
    signals: Mapping[str, float] = field(default_factory=dict)  # each one's reading, where several were combined
    score: float | None = None  # a signal's own number, where that is on no scale from 0 to 1

    def of_each(self, guess: Guess, choices: Sequence[str]) -> dict[str, float]:
        """The options that are neither the guess nor its rivals share what is left."""
        named = {**self.rivals, guess.answer: self.probability}
        total = sum(named.values())
        rest, scale = max(1 - total, 0) / max(len(choices) - len(named), 1), (1 - 1e-12) / max(total, 1)
        return {choice: scale * named.get(choice, rest) for choice in choices}


def quoted(guess: Guess | None) -> list[dict[str, Any]]:
    """Its nearest rows, each with only the start of a long text."""
    rows = getattr(guess, "nearest", ())
    return [{**row, "text": row["text"][:QUOTED] + "…" * (len(row["text"]) > QUOTED)} for row in rows]


class Decision(dspy.Prediction):
    """An answer or a refusal, with what whoever takes over needs to know."""

    action: Literal["answer", "refuse", "ask"]  # only a policy's `step` says "ask"
    answer: str | None
    best_guess: str | None
    confidence: float | None
    threshold: float
    reason: str
    error: str | None
    runners_up: list[dict[str, Any]]  # each has `answer` and `probability`
    reasoning: str | None  # what the model wrote at the step that saw the payoffs, if it was asked to reason
    signals: dict[str, float]
    token_probabilities: Mapping[str, float]  # by option, and not calibrated
    probabilities: dict[str, float]  # calibrated, for every option; empty where the signals cannot tell
    nearest: list[dict[str, Any]]  # a memory's rows, each with `id`, `text`, `label` and `similarity`
    raw_confidence: float | None  # before the calibrator
    model: str | None  # the stage that settled it: a model's name, or "memory"
    failures: dict[str, str]  # in a cascade: each stage that failed, with the cause
    prediction: dspy.Prediction | None  # of the user's own module
    risk: str  # where a function gave the payoffs
    calls: list[Call]  # of its gated tools
    id: str | None  # its row in a log
    request_id: str  # the user's own id, where the request had one
    fields: dict[str, "Decision"]  # where there are several outputs: each one's own decision
    to_review: list[str]  # and those of them that were refused

    @classmethod
    def of(
        cls,
        answering: bool,
        reason: str,
        risk: Risk,
        guess: Guess | None = None,
        belief: Belief | None = None,
        *,
        reasoning: str | None = None,
        error: str | None = None,
    ) -> Self:
        rivals = sorted(belief.rivals.items(), key=lambda rival: -rival[1])[:RUNNERS_UP] if belief else []
        return cls(
            action="answer" if answering else "refuse",
            answer=guess.answer if guess and answering else None,
            best_guess=guess.answer if guess else None,
            confidence=belief.probability if belief else None,
            threshold=risk.threshold,
            reason=reason,
            error=error,
            runners_up=[{"answer": answer, "probability": probability} for answer, probability in rivals],
            reasoning=reasoning,
            signals=dict(belief.signals) if belief else {},
            token_probabilities=guess.token_probabilities if guess else {},
            probabilities={},
            nearest=quoted(guess),
            raw_confidence=None,
            model=getattr(guess, "source", None),
            prediction=getattr(guess, "prediction", None),
            calls=list(getattr(guess, "calls", ())),
            id=None,
        )

    @classmethod
    def failure(
        cls, error: dspy.DSPyError, risk: Risk, guess: Guess | None = None, belief: Belief | None = None
    ) -> Self:
        reason = getattr(error, "reason", "Refused because the model call failed or its reply could not be read.")
        return cls.of(False, reason, risk, guess, belief, error=error.message or type(error).__name__)

    @classmethod
    def blank(cls, risk: Risk) -> Self:
        """For a row of a table. One empty cell must neither stop the others nor lose its row."""
        return cls.of(False, "Refused because there is nothing to read.", risk, error="The row has no text.")

    def carry_out(self) -> list[Call]:
        """Run the held calls, in order, as a person may after a refusal. None ever runs twice.

        If one raises, the later ones are skipped, and `error` says which ran.
        """
        calls: list[Call] = self.get("calls") or []
        self.error = carry_out(calls) or self.error
        return calls

    def as_dict(self) -> dict[str, Any]:
        known = [*FIELDS, *filter(self.get, [*WHERE_KNOWN, "risk"]), *OF_STAGES * ("failures" in self)]
        if self.get("model") and self.best_guess is None and (self.action == "ask" or self.confidence is not None):
            known.append("model")  # a policy has no guess, and says whom to ask or whose answer to give
        fields = {name: self[name] for name in (*filter(self.get, ["id", "request_id"]), *known)}
        if self.get("prediction") is not None:  # the module's own types, as plain JSON
            outputs = {name: value for name, value in self["prediction"].items() if name != "logprobs"}
            calls = {"calls": list(map(dict, self.calls))} if self.get("calls") else {}
            fields = to_jsonable_python(fields | {"prediction": outputs} | calls, fallback=str)
        if "fields" in self:
            each = {name: one.copy(prediction=None).as_dict() for name, one in self.fields.items()}
            fields |= {"to_review": self.to_review, "fields": to_jsonable_python(each, fallback=str)}
        return fields

    def __repr__(self) -> str:
        guess = "" if self.best_guess is None else f", best guess {self.best_guess!r}"
        did = f"answer {self.answer!r}" if self.action == "answer" else f"refuse{guess}"
        return f"Decision({f'ask {self.model}' if self.action == 'ask' else did}: {self.error or self.reason})"


def flat(row: Any) -> dict[str, Any]:
    """For a table: a decision or a log's row, with each field's cells under names such as `total.answer`."""
    each = row["fields"] if isinstance(row.get("fields"), dict) else {}
    inner = {
        f"{name}.{key}": cell for name, its in each.items() if isinstance(its, Mapping) for key, cell in its.items()
    }
    return {key: cell for key, cell in row.items() if not (key == "fields" and inner)} | inner


Mapping.register(Decision)  # so that pandas makes a list of decisions into rows
