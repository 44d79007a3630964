"""The programs that the search can choose among."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import dspy
import optuna

from demur.optimize.demos import Demonstrations
from demur.programs.answer import Answer
from demur.programs.chain import Chain
from demur.programs.confidence import StatedConfidence, TokenProbability
from demur.programs.expected_value import ExactExpectedValue, ReasonedExpectedValue
from demur.question import Task
from demur.risk import Risk
from demur.signatures.steps import WORDING_COUNT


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

    @property
    def calls(self) -> int:
        return 1 + (self.signal == "stated") + (self.decision == "model")


@dataclass(frozen=True)
class Space:
    task: Task
    risk: Risk
    demo_sets: int
    has_logprobs: bool
    reasoning: bool  # whether the hand-written methods reason first
    parts: Mapping[str, dspy.Module] = field(default_factory=dict)  # the user's own skills, which are not searched

    @property
    def cheapest(self) -> Recipe:
        return self._allowed(Recipe())

    @property
    def hand_written(self) -> Recipe:
        return self._allowed(Recipe(reasoning=self.reasoning, signal="stated", decision="model", calibrated=False))

    def planned(self, slot: int, leader: Recipe, *, thorough: bool) -> Recipe | None:
        """The opening trials, which give every skill its turn before the sampler takes over.

        The later skills are tried on the leader's answers, which are already paid for.
        """
        sets = range(1, self.demo_sets + 1)
        stated = replace(leader, signal="stated", decision="arithmetic", decision_demos=0, calibrated=True)
        plan = [self.cheapest, *(replace(self.cheapest, answer_demos=number) for number in sets)]
        if not sets:
            plan += [replace(self.cheapest, wording=wording) for wording in range(1, WORDING_COUNT)]
        if thorough:
            plan.append(self.hand_written)
        plan.append(replace(stated, confidence_demos=min(1, self.demo_sets)))
        plan.append(replace(leader, decision="model", decision_demos=min(1, self.demo_sets), calibrated=True))
        if self.reasoning:
            plan.append(replace(stated, reasoning=True))
        return self._allowed(plan[slot]) if slot < len(plan) else None

    def suggest(self, trial: optuna.Trial) -> Recipe:
        sets = list(range(self.demo_sets + 1))
        choices: dict[str, list[Any]] = {
            "wording": list(range(WORDING_COUNT)),
            "reasoning": [False, True],
            "answer_demos": sets,
            "signal": ["custom"] if "confidence" in self.parts else ["token-probability", "stated"],
            "confidence_demos": sets,
            "decision": ["custom"] if "expected_value" in self.parts else ["arithmetic", "model"],
            "decision_demos": sets,
            "calibrated": [True, False],
        }
        drawn: dict[str, Any] = {name: trial.suggest_categorical(name, among) for name, among in choices.items()}
        return self._allowed(Recipe(**drawn))

    def build(self, recipe: Recipe, demos: Demonstrations) -> Chain:
        """The recipe's chain, before any calibrator is fitted."""
        task, wording = self.task, recipe.wording
        logprobs = self.has_logprobs and not recipe.reasoning
        answer = Answer(task, wording=wording, reasoning=recipe.reasoning, logprobs=logprobs)
        answer.step.demos = demos.for_answer(recipe.answer_demos, reasoning=recipe.reasoning)
        skills: dict[str, Any] = {
            "answer": answer,
            "confidence": TokenProbability(),
            "expected_value": ExactExpectedValue(),
        }
        if recipe.signal == "stated":
            skills["confidence"] = StatedConfidence(task, wording=wording)
            skills["confidence"].step.demos = demos.for_confidence(recipe.confidence_demos)
        if recipe.decision == "model":
            skills["expected_value"] = ReasonedExpectedValue(task, wording=wording, reasoning=self.reasoning)
            skills["expected_value"].step.demos = demos.for_expected_value(recipe.decision_demos)
        return Chain(**(skills | dict(self.parts)), takes_blind_gains=True, task=task, risk=self.risk)

    def _allowed(self, recipe: Recipe) -> Recipe:
        """The nearest recipe that this model and these parts permit, with unused settings at rest."""
        own_answer = "answer" in self.parts
        reasoning = recipe.reasoning and self.reasoning and not own_answer
        # After reasoning, the answer's token probability is near 1 and says little.
        by_token = recipe.signal == "token-probability" and self.has_logprobs and not reasoning
        signal = "custom" if "confidence" in self.parts else "token-probability" if by_token else "stated"
        decision = "custom" if "expected_value" in self.parts else recipe.decision
        return Recipe(
            recipe.wording,
            reasoning,
            0 if own_answer else recipe.answer_demos,
            signal,
            recipe.confidence_demos if signal == "stated" else 0,
            decision,
            recipe.decision_demos if decision == "model" else 0,
            recipe.calibrated,
        )

    def sampler(self, fixed: Recipe | None, seed: int) -> optuna.samplers.BaseSampler:
        """Seeded anew for each trial, so that a resumed or shared study does not repeat itself."""
        pinned = asdict(fixed) if fixed else {"calibrated": True}
        return optuna.samplers.PartialFixedSampler(pinned, optuna.samplers.TPESampler(seed=seed, n_startup_trials=4))
