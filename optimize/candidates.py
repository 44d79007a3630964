"""The programs that the search can choose among."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

import dspy
import optuna

from demur.errors import InputError
from demur.optimize.demos import Demonstrations
from demur.programs import signals
from demur.programs.answer import Answer
from demur.programs.chain import Chain
from demur.programs.confidence import StatedConfidence, TokenProbability
from demur.programs.expected_value import ExactExpectedValue, ReasonedExpectedValue
from demur.question import Task
from demur.risk import Risk
from demur.signatures.proofs import ProveQuery
from demur.signatures.steps import WORDING_COUNT

# The built-in signals and the calls that each adds, in the order in which the search adds them.
SIGNAL_CALLS = {
    "token-probability": 0,
    "margin": 0,
    "yes-probability": 1,
    "option-order": 1,
    "stated": 1,
    "samples": 3,
    "proof": 0,
}
PLAIN = ("token-probability", "stated")  # these can stand alone, with no combiner

Signal: TypeAlias = str | dspy.Module | signals.CheckerFunction


def sort_signals(given: Sequence[Signal]) -> tuple[dict[str, dspy.Module], list[str]]:
    """The user's own signals by name, and the names of all that were asked for."""
    if isinstance(given, str):
        raise InputError("signals must be a list, not one string.")
    named = [signal for signal in given if isinstance(signal, str)]
    own = signals.own_signals(signal for signal in given if not isinstance(signal, str))
    if unknown := set(named) - set(SIGNAL_CALLS):
        raise InputError(f"--signal is module:function or one of {', '.join(SIGNAL_CALLS)}; not {min(unknown)!r}.")
    if taken := set(own) & set(SIGNAL_CALLS):
        raise InputError(f"Your signal {min(taken)} has the name of a built-in one. Rename it.")
    return own, list(dict.fromkeys([*named, *own]))


@dataclass(frozen=True)
class Recipe:
    """One candidate. The `…_demos` fields number a set of demonstrations, and 0 is none."""

    wording: int = 0
    reasoning: bool = False
    answer_demos: int = 0
    signal: str = "token-probability"
    confidence_demos: int = 0
    decision: str = "arithmetic"
    decision_demos: int = 0
    calibrated: bool = True
    also: str = ""  # further signals, joined by "+"
    sheet: bool = False  # the answer is asked for as a quiz sheet

    @property
    def signals(self) -> list[str]:
        return [self.signal, *filter(None, self.also.split("+"))]

    @property
    def calls(self) -> int:
        return 1 + sum(SIGNAL_CALLS.get(name, 0) for name in self.signals) + (self.decision == "model")

    def adding(self, signal: str) -> "Recipe":
        """With one more signal, which only a calibrator and arithmetic can make use of."""
        return replace(self, also=f"{self.also}+{signal}", decision="arithmetic", calibrated=True)


@dataclass(frozen=True)
class Space:
    task: Task
    risk: Risk
    demo_sets: int
    has_logprobs: bool
    reasoning: bool  # whether the hand-written methods reason first
    parts: Mapping[str, dspy.Module] = field(default_factory=dict)  # the user's own skills, which are not searched
    asked_for: Sequence[str] = ()  # signals that get the first trials after the answer's demonstrations
    own_signals: Mapping[str, dspy.Module] = field(default_factory=dict)
    most_calls: int = 3  # in one decision
    prefills: bool = False  # whether a reply can be begun for the model

    @property
    def cheapest(self) -> Recipe:
        return self._allowed(Recipe(sheet=True))

    @property
    def hand_written(self) -> Recipe:
        return self._allowed(Recipe(reasoning=self.reasoning, signal="stated", decision="model", calibrated=False))

    def check(self) -> None:
        if unusable := [name for name in self.asked_for if name not in self._usable(reasoning=False)]:
            raise InputError(
                f"--signal {unusable[0]} cannot be used here. Token probability, margin and yes-probability need a "
                "model that gives token probabilities; margin and option-order need options; and your own "
                "confidence part takes the place of all signals."
            )

    def planned(self, slot: int, leader: Recipe, *, thorough: bool) -> Recipe | None:
        """The opening trials, which give every skill its turn before the sampler takes over.

        The later skills are tried on the leader's answers, which are already paid for.
        """
        sets = range(1, self.demo_sets + 1)
        stated = replace(leader, signal="stated", decision="arithmetic", decision_demos=0, calibrated=True)
        plan = [self.cheapest, *(replace(self.cheapest, answer_demos=number) for number in sets)]
        if not sets:
            plan += [replace(self.cheapest, wording=wording) for wording in range(1, WORDING_COUNT)]
        for name in self.asked_for:
            if name == "proof":
                plan.append(Recipe(answer_demos=min(1, self.demo_sets), signal=name))
                continue
            plan.append(leader.adding(name))
            if name in self.own_signals:  # it may need to see reasoning, or make the model's own confidence needless
                plan.append(Recipe(reasoning=True, answer_demos=leader.answer_demos, signal=name))
        if thorough and self._takes_sheets:
            plan.append(replace(leader, sheet=not leader.sheet))
        if thorough:
            plan.append(self.hand_written)
        plan.append(replace(stated, confidence_demos=min(1, self.demo_sets)))
        plan.append(replace(leader, decision="model", decision_demos=min(1, self.demo_sets), calibrated=True))
        if self.reasoning:
            plan.append(replace(stated, reasoning=True))
        plan += [leader.adding(name) for name in self._usable(leader.reasoning) if name not in self._had_their_turn]
        return self._allowed(plan[slot]) if slot < len(plan) else None

    def suggest(self, trial: optuna.Trial) -> Recipe:
        further = [name for name in self._signals if trial.suggest_categorical(f"with {name}", [False, True])]
        sets = list(range(self.demo_sets + 1))
        choices: dict[str, list[Any]] = {
            "wording": list(range(WORDING_COUNT)),
            "reasoning": [False, True],
            "answer_demos": sets,
            "first signal": self._signals or ["custom"],
            "confidence_demos": sets,
            "decision": ["custom"] if "expected_value" in self.parts else ["arithmetic", "model"],
            "decision_demos": sets,
            "calibrated": [True, False],
            **({"sheet": [True, False]} if self._takes_sheets else {}),
        }
        drawn: dict[str, Any] = {name: trial.suggest_categorical(name, among) for name, among in choices.items()}
        return self._allowed(Recipe(signal=drawn.pop("first signal"), also="+".join(further), **drawn))

    def build(self, recipe: Recipe, demos: Demonstrations) -> Chain:
        """The recipe's chain, before any calibrator is fitted."""
        task, wording = self.task, recipe.wording
        logprobs = self.has_logprobs and not recipe.reasoning
        answer = Answer(task, wording=wording, reasoning=recipe.reasoning, logprobs=logprobs, sheet=recipe.sheet)
        if "proof" in recipe.signals:
            answer.step.signature, answer.step.demos = ProveQuery, demos.for_proofs(recipe.answer_demos)
        else:
            answer.step.demos = demos.for_answer(recipe.answer_demos, reasoning=recipe.reasoning)
        skills: dict[str, Any] = {"answer": self.parts.get("answer", answer), "expected_value": ExactExpectedValue()}
        if "confidence" not in self.parts:
            chosen = {name: self._signal(name, recipe, skills["answer"], demos) for name in recipe.signals}
            is_plain = recipe.signal in PLAIN and not recipe.also
            skills["confidence"] = chosen[recipe.signal] if is_plain else signals.CombinedConfidence(chosen)
        if recipe.decision == "model":
            skills["expected_value"] = ReasonedExpectedValue(task, wording=wording, reasoning=self.reasoning)
            skills["expected_value"].step.demos = demos.for_expected_value(recipe.decision_demos)
        return Chain(**(skills | dict(self.parts)), takes_blind_gains=True, task=task, risk=self.risk)

    def _signal(self, name: str, recipe: Recipe, answer: dspy.Module, demos: Demonstrations) -> dspy.Module:
        if name == "stated":
            stated = StatedConfidence(self.task, wording=recipe.wording)
            stated.step.demos = demos.for_confidence(recipe.confidence_demos)
            return stated
        built_in = {
            "token-probability": TokenProbability(),
            "margin": signals.TokenMargin(),
            "yes-probability": signals.YesProbability(self.task),
            "option-order": signals.OrderAgreement(answer, SIGNAL_CALLS["option-order"]),
            "samples": signals.SampleAgreement(answer, SIGNAL_CALLS["samples"]),
            "proof": signals.ProofCheck(),
        }
        return (built_in | dict(self.own_signals))[name]

    @property
    def _signals(self) -> list[str]:
        built_in = [name for name in SIGNAL_CALLS if name != "proof" or name in self.asked_for]
        return [] if "confidence" in self.parts else [*built_in, *self.own_signals]

    @property
    def _takes_sheets(self) -> bool:
        return self.prefills and not (self.task.labels or self.task.free_text or "answer" in self.parts)

    @property
    def _had_their_turn(self) -> set[str]:
        return {self.cheapest.signal, *self.asked_for}

    def _usable(self, reasoning: bool) -> list[str]:
        """The signals that this model and task can give."""
        lacking = set() if self.has_logprobs else {"token-probability", "margin", "yes-probability"}
        if reasoning:  # after it, the answer's token probability is near 1 and says little
            lacking |= {"token-probability", "margin"}
        if self.task.free_text:
            lacking |= {"margin", "option-order"}
        return [name for name in self._signals if name not in lacking]

    def _allowed(self, recipe: Recipe) -> Recipe:
        """The nearest recipe that this model and these parts permit, with unused settings at rest."""
        own_answer = "answer" in self.parts
        proves = "proof" in recipe.signals and "proof" in self._signals  # a proof is reasoning, on any model
        reasoning = (proves or (recipe.reasoning and self.reasoning)) and not own_answer
        usable = self._usable(reasoning)
        signal = recipe.signal if recipe.signal in usable else "stated" if usable else "custom"
        decision = "custom" if "expected_value" in self.parts else recipe.decision
        spare = self.most_calls - Recipe(signal=signal, decision=decision).calls
        further = []
        for name in dict.fromkeys(recipe.signals):
            if name != signal and name in usable and SIGNAL_CALLS.get(name, 0) <= spare:
                further.append(name)
                spare -= SIGNAL_CALLS.get(name, 0)
        return Recipe(
            recipe.wording,
            reasoning,
            0 if own_answer else recipe.answer_demos,
            signal,
            recipe.confidence_demos if "stated" in (signal, *further) else 0,
            decision,
            recipe.decision_demos if decision == "model" else 0,
            recipe.calibrated,
            "+".join(further),
            recipe.sheet and self._takes_sheets and not reasoning,
        )

    def sampler(self, fixed: Recipe | None, seed: int) -> optuna.samplers.BaseSampler:
        """Seeded anew for each trial, so that a resumed or shared study does not repeat itself."""
        pinned: dict[str, Any] = {"calibrated": True}
        if fixed:
            pinned = asdict(fixed) | {f"with {name}": name in fixed.signals[1:] for name in self._signals}
            pinned["first signal"] = fixed.signal
        return optuna.samplers.PartialFixedSampler(pinned, optuna.samplers.TPESampler(seed=seed, n_startup_trials=4))
