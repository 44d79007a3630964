"""Several outputs: a method for each field, and one decision on the record."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dspy

from demur.models.model import ModelCard
from demur.programs.chain import Models
from demur.programs.decision import Decision, Guess
from demur.programs.handover import MEMORY
from demur.programs.inputs import Asked, as_inputs, text_of
from demur.programs.method import Method
from demur.programs.once import sharing
from demur.programs.reference import Reference
from demur.programs.skills.recall import memory_of
from demur.question import Task
from demur.risk import Risk
from demur.stakes import AnyRisk, as_by_field, by_field, parse_risk

Guesses = Mapping[str, Guess]  # by field


class Record(Method):
    """It stands where a chain does. The fields' methods share their first calls, and each decides for itself."""

    handover = None

    def __init__(self, fields: Mapping[str, Any], references: Mapping[str, Reference | None] | None = None) -> None:
        tasks = {name: method.task for name, method in fields.items()}
        first = next(iter(tasks.values()))
        task = Task(first.instructions, free_text=True, question_columns=first.question_columns, fields=tasks)
        super().__init__(task, by_field({name: method.risk or Risk(1, 0) for name, method in fields.items()}))
        self.fields, self.references = dict(fields), dict(references or {})

    @property
    def answer(self) -> dspy.Module:
        """The memory, if any field begins with that; else the module."""
        methods = self.fields.values()
        answer: dspy.Module = next(filter(None, map(memory_of, methods)), next(iter(methods)).answer)
        return answer

    @property
    def stages(self) -> dict[Any, Any]:
        return {(name, at): stage for name, chain in self.fields.items() for at, stage in chain.stages.items()}

    @property
    def later(self) -> dict[str, Any]:
        return {name: stage for one in self.fields.values() for name, stage in getattr(one, "later", {}).items()}

    @property
    def cards(self) -> dict[str, ModelCard]:
        return {name: card for chain in self.fields.values() for name, card in chain.cards.items()}

    @property
    def caps(self) -> bool:
        return any(chain.caps for chain in self.fields.values())

    def calling(self, models: Models) -> "Record":
        return Record({name: chain.calling(models) for name, chain in self.fields.items()}, self.references)

    def read_ahead(self, questions: Iterable[object]) -> dict[str, Guesses]:
        texts, guesses = list(questions), dict[str, dict[str, Guess]]()
        with sharing():
            for name, chain in self.fields.items():
                for text, guess in chain.read_ahead(texts).items() if memory_of(chain) else ():
                    guesses.setdefault(text, {})[name] = guess
        return dict(guesses)

    def given(self, guesses: Mapping[str, Guesses]) -> Callable[..., Decision]:
        return lambda question, **request: self(question, **request, guess=guesses.get(text_of(question)))

    def stakes(self, risk: AnyRisk | None) -> Risk:
        return Risk.parse(self.risk) if risk is None else Risk.parse(self.risk).given(parse_risk(risk))

    def forward(
        self, question: Asked, choices: list[str] | None = None, risk: AnyRisk | None = None, guess: Any = None
    ) -> Decision:
        """`guess` holds a memory's, by field."""
        _, stakes = self.checked(question, choices, risk)
        risks, decisions = as_by_field(stakes).by_field, {}
        with sharing():
            for name, method in self.fields.items():
                decide = partial(method, guess=guess.get(name)) if guess and memory_of(method) else method
                decisions[name] = decide(as_inputs(question, name), risk=risks[name])
        decision = of_fields(decisions)
        if any("risk" in one for one in decisions.values()):
            priced = {name: one.get("risk") or risks[name] for name, one in decisions.items()}
            decision.risk = str(by_field({name: Risk.parse(its, queried=False) for name, its in priced.items()}))
        return decision


def of_fields(fields: dict[str, Decision]) -> Decision:
    """It fails only if every field does, and is as sure as the least sure of them."""
    to_review = [name for name, one in fields.items() if one.action != "answer"]
    failed = [name for name, one in fields.items() if one.error]
    reason = f"A person should review {', '.join(to_review)}." if to_review else "Every field is worth answering."
    reason += f" There was a failure in {', '.join(failed)}." * bool(failed)
    weakest = min(fields.values(), key=lambda one: (one.action == "answer", one.confidence or 0))
    decision = Decision.of(
        not to_review, reason, Risk(1, 0), error=weakest.error if len(failed) == len(fields) else None
    )
    decision.confidence, decision.threshold = weakest.confidence, weakest.threshold
    decision.fields, decision.to_review = fields, to_review
    if made := next((one for one in fields.values() if one.prediction is not None), None):
        decision.prediction, decision.calls = made.prediction, made.calls
    decision.model = min((one.model for one in fields.values() if one.model), key=MEMORY.__eq__, default=None)
    decision.failures = {stage: cause for one in fields.values() for stage, cause in one.get("failures", {}).items()}
    if not decision.failures:
        del decision["failures"]
    return gathered(decision)


def gathered(decision: Decision) -> Decision:
    """With its fields' answers and guesses, by name."""
    decision.best_guess = {name: one.best_guess for name, one in decision.fields.items()}  # type: ignore[assignment]
    decision.answer = None if decision.to_review else dict(decision.best_guess)  # type: ignore[assignment, arg-type]
    return decision
