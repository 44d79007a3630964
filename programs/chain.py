"""question ─▶ Answer ─▶ Confidence ─▶ Expected value ─▶ an answer, the next stage, or a person"""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import Any, Protocol

import dspy

from demur.errors import InputError
from demur.models.model import Model, ModelCard
from demur.programs.calibrator import Calibrator
from demur.programs.caps import Caps
from demur.programs.decider import NOT_WORTH_A_CALL, Decider
from demur.programs.decision import Belief, Decision, Guess, quoted
from demur.programs.handover import Handover
from demur.programs.inputs import Asked, as_taken_by, text_of
from demur.programs.method import Method
from demur.programs.scores import NONE, Beliefs, Candidates, Reading, Scores
from demur.question import Task
from demur.risk import Risk
from demur.stakes import AnyRisk


class Models(Protocol):
    def __getitem__(self, name: str, /) -> Model: ...


class Chain(Method):
    """The three skills in a row. Any of them can be the user's own module. Caps overrule the last.

    The first two make a stage, which gives raw scores. A `Cascade` is a chain with further stages.

    Args:
        answer: From `question` and `choices` to a `Guess`.
        confidence: From those and the `guess` to a `Belief`.
        expected_value: From those, the calibrated `belief` and the `risk` to a `Decision`.
        calibrator: Without one, the confidence is taken at its word.
        takes_blind_gains: Whether to answer, with no third step, where even a blind guess beats refusing.

    Example:
        >>> chain = Chain(Answer(logprobs=True), TokenProbability(), ExactExpectedValue(), risk="1,-8")
        >>> chain("Which planet is largest?", ["Mars", "Jupiter"]).action
        'answer'
    """

    caps: Caps | None = None
    handover: Handover | None = None
    later: Mapping[str, "Chain"] = {}  # the further stages, by name
    cards: Mapping[str, ModelCard] = {}  # of the stages that do not call the model in use
    models: Models = MappingProxyType({})

    def __init__(
        self,
        answer: dspy.Module,
        confidence: dspy.Module,
        expected_value: dspy.Module,
        *,
        calibrator: Calibrator | None = None,
        caps: Caps | None = None,
        takes_blind_gains: bool = False,
        task: Task | None = None,
        risk: AnyRisk | None = None,
    ) -> None:
        super().__init__(task, risk)
        self.answer = answer
        self.confidence = confidence
        self.expected_value = expected_value
        self.calibrator = calibrator
        self.caps = caps
        self.takes_blind_gains = takes_blind_gains

    @property
    def stages(self) -> dict[str | None, "Chain"]:
        """By name. The only stage has none."""
        return dict(zip(self.handover.names if self.handover else [None], (self, *self.later.values()), strict=True))

    @property
    def decider(self) -> Decider:
        return Decider(self.calibrator, self.handover, self.caps)

    def calling(self, models: Models) -> "Chain":
        chain = copy.copy(self)
        chain.models = models
        return chain

    def read_ahead(self, questions: Iterable[object]) -> dict[str, Guess]:
        """The first stage's guesses by their text, if it is quicker on many questions at once. Else nothing."""
        texts = dict.fromkeys(text.strip() for text in questions if isinstance(text, str))
        guesses: dict[str, Guess] = getattr(self.answer, "guess_each", lambda _: {})(list(texts))
        return guesses

    def given(self, guesses: Mapping[str, Guess]) -> Callable[..., Decision]:
        """This chain, with the first stage's guess at those questions already made."""
        return lambda question, **request: self(question, **request, guess=guesses.get(text_of(question)))

    def read(
        self, question: Asked, choices: list[str], guess: Guess | None = None, earlier: Guess | None = None
    ) -> tuple[Reading, dspy.DSPyError | None]:
        """This chain's own stage. `guess` is its guess, if that is made already; `earlier` is the first stage's."""
        try:
            guess = guess or self._guess(question, choices, earlier)
            _check("answer", guess, "token_probabilities", "Guess")
            shown = guess.in_context(text_of(question)) if isinstance(guess, Guess) else text_of(question)
            belief = self.confidence(question=shown, choices=choices, guess=guess)
            _check("confidence", belief, "probability", "Belief")
        except dspy.DSPyError as error:
            return Reading(guess, None), error
        return Reading(guess, belief), None

    def decide(self, question: Asked, choices: list[str], risk: Risk, guess: Guess | None = None) -> Decision:
        stages, candidates = list(self.stages.items()), Candidates(choices)
        readings: list[Reading] = []
        errors: dict[str | None, dspy.DSPyError] = {}

        def score(number: int) -> Scores:
            name, stage = stages[number]
            made, earlier = (None, readings[0].guess) if number else (guess, None)
            with self.models[name].in_use() if name and name in self.cards else nullcontext():
                reading, error = stage.read(question, choices, made, earlier)
            readings.append(reading)
            errors.update({name: error} if error else {})
            return Scores.of([reading], [candidates])

        @cache
        def stakes(number: int) -> Risk:
            guess = readings[number].guess
            return self.priced(risk, question, guess) if guess else risk

        beliefs = self.decider.run(score, risk, weigh=lambda now: stakes(now.stage[0]).weigh(now)).beliefs
        if not readings:
            return Decision.of(False, NOT_WORTH_A_CALL, risk)
        credited, last = len(readings) - 1, stages[len(readings) - 1][0]
        if beliefs.guess[0] == NONE:
            decision = Decision.failure(errors[last], risk, readings[-1].guess)
        else:
            reading, its = readings[beliefs.stage[0]], stakes(beliefs.stage[0])
            decision = self.conclude(text_of(question), choices, reading, beliefs, candidates, its)
            if risk.function:
                decision.risk = str(its)
            decision.nearest = decision.get("nearest") or quoted(readings[0].guess)
        if decision.action == "answer":  # to the last stage that made this guess
            numbers = [made and belief and candidates.of(made) for made, belief in readings]
            credited = max((at for at, one in enumerate(numbers) if one == beliefs.guess[0]), default=credited)
        elif last in errors:  # it might have been answered, so this is no prudent refusal
            failure = Decision.failure(errors[last], risk)
            decision.reason, decision.error = failure.reason, failure.error
        decision.model = getattr(readings[credited].guess, "source", None) or stages[credited][0]
        if self.later:
            decision.failures = {str(name): error.message for name, error in errors.items()}
        return decision

    def conclude(
        self, question: str, choices: list[str], reading: Reading, beliefs: Beliefs, candidates: Candidates, risk: Risk
    ) -> Decision:
        """From one row of calibrated beliefs, and the reading that they rest on most, to the decision."""
        guess, own = reading
        assert guess and own
        if candidates.of(guess) != beliefs.guess[0]:  # the calibrator has taken out a bias
            guess = replace(guess, answer=candidates.names[beliefs.guess[0]])
        belief, raw = replace(beliefs.belief(0, candidates), signals=own.signals), float(beliefs.raw[0])
        weigh, key = partial(self.weigh, question, choices, guess, belief), "\n".join([question, *sorted(choices)])
        try:
            decision = self.decider.conclude(guess, belief, raw, weigh, risk, self.risk or risk, key)
        except dspy.DSPyError as error:
            return Decision.failure(error, risk, guess, belief)
        if beliefs.is_complete[0]:
            decision.probabilities = belief.of_each(guess, choices)
        if decision.action == "answer" and decision.get("calls") and decision.answer != guess.answer:
            reason = f"{decision.answer} would earn most, but the module's calls were made for {guess.answer}."
            decision = Decision.of(False, reason, risk, guess, belief)
        decision.raw_confidence = raw
        return decision

    def weigh(self, question: str, choices: list[str], guess: Guess, belief: Belief, risk: Risk) -> Decision:
        if self.takes_blind_gains and not risk.is_by_label and risk.blind_guess_gains(len(choices)):
            return Decision.of(True, "At these payoffs even a blind guess beats refusing.", risk, guess, belief)
        decision: Decision = self.expected_value(
            question=question, choices=choices, guess=guess, belief=belief, risk=risk
        )
        return decision

    def _guess(self, question: Asked, choices: list[str], earlier: Guess | None) -> Any:
        if not getattr(self.answer, "builds_on_a_guess", False):
            return self.answer(question=as_taken_by(self.answer, question), choices=choices)
        if not earlier:
            raise dspy.DSPyError("The first stage failed, so there is no shortlist to advise on.")
        return self.answer(question=text_of(question), guess=earlier)


def _check(skill: str, given: object, field: str, kind: str) -> None:
    if not hasattr(given, field):
        raise InputError(
            f"The {skill} skill must return a {kind}, and gave a {type(given).__name__}. To answer with any DSPy "
            "module, use demur.RiskOptimizer, or --module."
        )
