"""The programs that the search can choose among."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

import dspy
import optuna

from demur.errors import InputError
from demur.optimize.search.demos import Demonstrations
from demur.programs.chain import Chain
from demur.programs.signals.option_order import OrderAgreement
from demur.programs.signals.own import CheckerFunction, own_signals
from demur.programs.signals.registry import Setting, Specialist, is_built_in, registered, specialists
from demur.programs.signals.same_reply import SameReplyConfidence
from demur.programs.skills.answer import Answer
from demur.programs.skills.confidence import CombinedConfidence
from demur.programs.skills.expected_value import ExactExpectedValue, ReasonedExpectedValue
from demur.programs.skills.module import OwnModule
from demur.question import Task
from demur.risk import Risk
from demur.signatures.steps import WORDING_COUNT

Signal: TypeAlias = str | dspy.Module | CheckerFunction
SAME_REPLY, OPTION_ORDER = SameReplyConfidence.name, OrderAgreement.name
FREE = ("token-probability", "in-input", "present")


def calls_of(signal: str) -> int:
    """Calls that the user's own signal makes are not known."""
    return known.calls if (known := registered().get(signal)) else 0


def sort_signals(given: Sequence[Signal]) -> tuple[dict[str, dspy.Module], list[str]]:
    """The user's own signals by name, and the names of all that were asked for."""
    if isinstance(given, str):
        raise InputError("signals must be a list, not one string.")
    named = [signal for signal in given if isinstance(signal, str)]
    own = own_signals(signal for signal in given if not isinstance(signal, str))
    if unknown := set(named) - set(registered()):
        raise InputError(f"--signal is module:function or one of {', '.join(registered())}; not {min(unknown)!r}.")
    if taken := set(own) & set(registered()):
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
        return 1 + sum(calls_of(name) for name in self.signals) + (self.decision == "model")

    @property
    def rereads(self) -> bool:
        """A small model's surest mistakes often follow the letter, and a sheet in another order shows that."""
        return self.sheet and OPTION_ORDER in self.signals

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
    later_sets: int = 1  # of demonstrations, for each of the other two skills

    @property
    def cheapest(self) -> Recipe:
        if self._has_fields:  # a further call for each field would be dear, so it opens with all that is free
            first, *others = [name for name in self._usable(reasoning=False) if name in FREE] or ["custom"]
            return self._allowed(Recipe(signal=first, also="+".join(others)))
        return self._allowed(Recipe(sheet=True))

    @property
    def hand_written(self) -> Recipe:
        return self._allowed(Recipe(reasoning=self.reasoning, signal="stated", decision="model", calibrated=False))

    def check(self) -> None:
        if unusable := [name for name in self.asked_for if name not in self._usable(reasoning=False)]:
            needs = getattr(registered().get(unusable[0]), "needs", ())
            why = (
                "your own confidence part takes the place of all signals"
                if "confidence" in self.parts
                else f"it needs {' and '.join(needs)}"
            )
            raise InputError(f"--signal {unusable[0]} cannot be used with this model and task: {why}.")

    def planned(self, slot: int, leader: Recipe, *, thorough: bool) -> Recipe | None:
        """The opening trials, which give every skill its turn before the sampler takes over.

        The later skills are tried on the leader's answers, which are already paid for.
        """
        stated = replace(leader, signal="stated", also="", decision="arithmetic", decision_demos=0, calibrated=True)
        one_call = replace(stated, signal=SAME_REPLY)
        later_sets = range(1, min(self.later_sets, self.demo_sets) + 1) or [0]
        plan = [self.cheapest, *[one_call] * self._opens_with_one_call]
        plan += [replace(leader, answer_demos=number) for number in range(1, self.demo_sets + 1)]
        if not self.demo_sets:
            plan += [replace(leader, wording=wording) for wording in range(1, WORDING_COUNT)]
        for name in self.asked_for:
            if name in specialists():
                plan.append(Recipe(answer_demos=min(1, self.demo_sets), signal=name))
                continue
            plan.append(leader.adding(name))
            if name in self.own_signals:  # it may need to see reasoning, or make the model's own confidence needless
                plan.append(Recipe(reasoning=True, answer_demos=leader.answer_demos, signal=name))
        if self._has_fields:
            plan += [leader.adding(name) for name in ("samples", "yes-probability", "stated")]
        if thorough and self._takes_sheets:
            plan.append(replace(leader, sheet=not leader.sheet))
        if thorough:
            plan.append(self.hand_written)
        plan += [replace(stated, confidence_demos=number) for number in later_sets]
        plan += [replace(leader, decision="model", decision_demos=number, calibrated=True) for number in later_sets]
        if self._takes_sheets and OPTION_ORDER not in self.asked_for:
            plan.append(leader.adding(OPTION_ORDER))
        if SAME_REPLY in self._usable(reasoning=False) and not self._opens_with_one_call:
            plan.append(one_call)
        if self.reasoning:
            plan += [replace(one_call, reasoning=True), replace(stated, reasoning=True)]
        plan += [leader.adding(name) for name in self._usable(leader.reasoning) if name not in self._had_their_turn]
        return self._allowed(plan[slot]) if slot < len(plan) else None

    def races(self, slot: int) -> bool:
        """Whether this opening trial is in the race among the answer's sets of demonstrations."""
        return 0 < slot - self._opens_with_one_call <= self.demo_sets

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
        asking = {"reasoning": recipe.reasoning, "logprobs": logprobs, "sheet": recipe.sheet}
        answer = Answer(task, wording=wording, states_confidence=SAME_REPLY in recipe.signals, **asking)
        if specialist := self._specialist(recipe):
            answer.step.signature = specialist.answer_signature
            answer.step.demos = demos.for_specialist(specialist, recipe.answer_demos)
        elif answer.states_confidence:
            answer.step.demos = demos.for_answer_with_confidence(recipe.answer_demos, reasoning=recipe.reasoning)
        else:
            answer.step.demos = demos.for_answer(recipe.answer_demos, reasoning=recipe.reasoning)
        skills: dict[str, Any] = {"answer": self.parts.get("answer", answer), "expected_value": ExactExpectedValue()}
        if module := self._module:
            asked = module.asking_for_logprobs(task.labels) if self.has_logprobs else module
            skills["answer"] = demos.for_module(asked, recipe.answer_demos)
        if "confidence" not in self.parts:
            chosen = {name: self._signal(name, recipe, skills["answer"], demos) for name in recipe.signals}
            is_plain = not recipe.also and is_built_in(only := chosen[recipe.signal]) and only.stands_alone
            skills["confidence"] = chosen[recipe.signal] if is_plain else CombinedConfidence(chosen)
        if recipe.decision == "model":
            skills["expected_value"] = ReasonedExpectedValue(task, wording=wording, reasoning=self.reasoning)
            skills["expected_value"].step.demos = demos.for_expected_value(recipe.decision_demos)
        own = {skill: part for skill, part in self.parts.items() if skill != "answer"}
        return Chain(**(skills | own), takes_blind_gains=True, task=task, risk=self.risk)

    def _signal(self, name: str, recipe: Recipe, answer: dspy.Module, demos: Demonstrations) -> dspy.Module:
        if name in self.own_signals:
            return self.own_signals[name]
        signal = registered()[name]
        shown = demos.for_confidence(recipe.confidence_demos) if signal.takes_demos else []
        return signal.made(Setting(self.task, answer, recipe.wording, shown))

    @property
    def _module(self) -> OwnModule | None:
        """Unlike the user's other parts, its demonstrations are searched."""
        return answer if isinstance(answer := self.parts.get("answer"), OwnModule) else None

    @property
    def _has_fields(self) -> bool:
        return bool(self._module and self._module.outputs)

    @property
    def _signals(self) -> list[str]:
        built_in = [name for name in registered() if name not in specialists() or name in self.asked_for]
        return [] if "confidence" in self.parts else [*built_in, *self.own_signals]

    def _specialist(self, recipe: Recipe) -> type[Specialist] | None:
        usable = set(recipe.signals) & set(self._signals)
        return next((signal for name, signal in specialists().items() if name in usable), None)

    @property
    def _opens_with_one_call(self) -> bool:
        """Where the confidence would take a second call, the race should first know whether one serves."""
        return self.cheapest.calls > 1 and SAME_REPLY in self._usable(reasoning=False)

    @property
    def _takes_sheets(self) -> bool:
        return self.prefills and not (self.task.labels or self.task.free_text or "answer" in self.parts)

    @property
    def _had_their_turn(self) -> set[str]:
        return {*self.cheapest.signals, SAME_REPLY, *self.asked_for, *[OPTION_ORDER] * self._takes_sheets}

    def _usable(self, reasoning: bool) -> list[str]:
        """The signals that this model and task can give."""
        given = {
            "token probabilities": self.has_logprobs,
            "no reasoning": not reasoning,
            "options": not self.task.free_text,
            "free text": self.task.free_text and not self.task.tags,
            "several outputs": self._has_fields,
            "a prompt that lists the options": not self._module,
            "a confidence in the answer's reply": "answer" not in self.parts,
        }
        lacking = {name for name, signal in registered().items() if not all(given[need] for need in signal.needs)}
        return [name for name in self._signals if name not in lacking]

    def _allowed(self, recipe: Recipe) -> Recipe:
        """The nearest recipe that this model and these parts permit, with unused settings at rest."""
        own_answer = "answer" in self.parts
        is_checked = bool(self._specialist(recipe))  # which takes reasoning, on any model
        reasoning = (is_checked or (recipe.reasoning and self.reasoning)) and not own_answer
        usable = [name for name in self._usable(reasoning) if not (is_checked and name == SAME_REPLY)]
        signal = recipe.signal if recipe.signal in usable else "stated" if usable else "custom"
        by_table = self.risk.is_by_label or self.risk.is_by_row  # the model is told only the three payoffs
        decision = "arithmetic" if by_table or self._module else recipe.decision
        decision = "custom" if "expected_value" in self.parts else decision
        spare = self.most_calls - Recipe(signal=signal, decision=decision).calls
        further = []
        for name in dict.fromkeys(recipe.signals):
            if name != signal and name in usable and calls_of(name) <= spare:
                further.append(name)
                spare -= calls_of(name)
        takes_demos = any(known.takes_demos for name, known in registered().items() if name in (signal, *further))
        return Recipe(
            recipe.wording,
            reasoning,
            0 if own_answer and not self._module else recipe.answer_demos,
            signal,
            recipe.confidence_demos if takes_demos and not self._module else 0,
            decision,
            recipe.decision_demos if decision == "model" else 0,
            recipe.calibrated,
            "+".join(further),
            recipe.sheet and self._takes_sheets and not reasoning and SAME_REPLY not in (signal, *further),
        )

    def sampler(self, fixed: Recipe | None, seed: int) -> optuna.samplers.BaseSampler:
        """Seeded anew for each trial, so that a resumed or shared study does not repeat itself."""
        pinned: dict[str, Any] = {"calibrated": True}
        if fixed:
            pinned = asdict(fixed) | {f"with {name}": name in fixed.signals[1:] for name in self._signals}
            pinned["first signal"] = fixed.signal
        return optuna.samplers.PartialFixedSampler(pinned, optuna.samplers.TPESampler(seed=seed, n_startup_trials=4))
