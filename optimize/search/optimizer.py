"""The default optimizer: a seeded Optuna study over demonstrations, wording, confidence signal and decision step."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import optuna
from dspy.teleprompt import Teleprompter
from optuna.trial import FrozenTrial, TrialState

from demur.data.dataset import load_dataset
from demur.errors import OutOfCalls
from demur.eval.scoring.runner import Runner
from demur.optimize.search.assess import Assessment, assess, choose, choose_set, noise
from demur.optimize.search.candidates import Recipe, Signal, Space, sort_signals
from demur.optimize.search.demos import Demonstrations
from demur.optimize.search.study import fill_slots, finished, open_study
from demur.programs.chain import Chain
from demur.programs.description import describe
from demur.programs.skills.module import OwnModule
from demur.programs.storage import program_file
from demur.question import Question
from demur.risk import Risk

FEWEST_TO_PRUNE = 25
CLEARLY_SHARPER = 0.9


@dataclass(frozen=True)
class Trial:
    """A finished trial. A pruned one was assessed on only the first of the validation questions."""

    number: int
    settings: dict[str, object]
    assessment: Assessment
    pruned: bool = False
    log_losses: Mapping[int, float] = field(default_factory=dict)  # on the first so many questions
    program: Mapping[str, object] = field(default_factory=dict)  # as `describe` gives it


@dataclass(frozen=True)
class Found:
    winner: Chain
    baseline: Chain | None  # the cheapest calibrated chain, with no demonstrations
    trials: list[Trial]
    chosen: int
    ran_out: bool = False


class RiskSearch(Teleprompter):
    """Finds the chain with the highest validation S, and fits its calibrator."""

    def __init__(
        self,
        runner: Runner,
        *,
        trials: int = 8,
        demo_sets: int = 3,
        seed: int = 0,
        has_logprobs: bool = False,
        reasoning: bool = False,
        thorough: bool = True,
        storage: str | None = None,
        study_name: str = "demur",
        on_start: Callable[[int], None] = lambda number: None,
        on_finish: Callable[[Trial], None] = lambda trial: None,
        signals: Sequence[Signal] = (),
        call_cost: float = 0,
        most_calls: int = 3,
        max_error: float | None = None,
        later_sets: int = 1,
    ) -> None:
        """`signals` get a trial each, early. `most_calls` limits one decision, and `call_cost` charges for each.

        The answer's `demo_sets` race each other. Each of the other two skills then tries `later_sets`.
        """
        self.later_sets = later_sets
        self.own_signals, self.asked_for = sort_signals(signals)
        self.call_cost, self.most_calls, self.max_error = call_cost, most_calls, max_error
        self.runner, self.trials, self.demo_sets, self.seed = runner, trials, demo_sets, seed
        self.has_logprobs, self.reasoning, self.thorough = has_logprobs, reasoning, thorough
        self.storage, self.study_name = storage, study_name
        self.on_start, self.on_finish = on_start, on_finish

    def compile(self, student: Chain, *, trainset: Sequence[Any], valset: Sequence[Any]) -> Chain:
        """A new chain for the student's task and risk. Skills of the student's that are the user's own are kept."""
        task = student.task
        rows = load_dataset(trainset, valset, labels=task.labels, free_text=task.free_text)
        return self.search(student, rows.questions, rows.held_out or []).winner

    def search(self, student: Chain, trainset: Sequence[Question], valset: Sequence[Question]) -> Found:
        risk, parts = Risk.parse(student.risk), program_file.own_parts(student)
        parts |= {"answer": student.answer} if isinstance(student.answer, OwnModule) else {}
        space = Space(student.task, risk, self.demo_sets, self.has_logprobs, self.reasoning, parts)
        space = replace(space, asked_for=self.asked_for, own_signals=self.own_signals, most_calls=self.most_calls)
        space = replace(space, prefills=self.runner.model.prefills, later_sets=self.later_sets)
        space.check()
        demos = Demonstrations(trainset, student.task, risk, self.runner, self.seed, reasoning=self.reasoning)
        study = open_study(self.study_name, self.storage)
        study.pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        ran_out = False
        try:
            fill_slots(study, self.trials, lambda trial, slot: self._try(trial, slot, space, demos, valset))
        except OutOfCalls:
            if not _complete(study):
                raise
            ran_out = True

        def program(trial: FrozenTrial) -> Chain:
            record = program_file.from_state(trial.user_attrs["program"], "The study's trial")
            chain = program_file.to_chain(record, parts, self.own_signals)
            chain.risk = risk  # with any function
            return chain

        winner = self._leader(study)
        trials = [_trial(trial.user_attrs) for trial in finished(study)]
        return Found(program(winner), program(_complete(study)[0]), trials, winner.user_attrs["slot"], ran_out)

    def _try(
        self, trial: optuna.Trial, slot: int, space: Space, demos: Demonstrations, questions: Sequence[Question]
    ) -> float:
        self.on_start(slot)
        study = trial.study
        leader = self._leader(study) if _complete(study) else None
        base = Recipe(**leader.user_attrs["recipe"]) if leader else space.cheapest
        lost = [t for t in study.get_trials(states=[TrialState.FAIL]) if t.user_attrs.get("slot") == slot]
        if lost and "recipe" in lost[-1].user_attrs:
            fixed: Recipe | None = Recipe(**lost[-1].user_attrs["recipe"])
        else:
            fixed = space.planned(slot, base, thorough=self.thorough)
        study.sampler = space.sampler(fixed, (self.seed * 1000 + slot) % 2**32)
        recipe = space.suggest(trial)
        trial.set_user_attr("recipe", asdict(recipe))

        chain = space.build(recipe, demos)
        judging: dict[str, Any] = {
            "calibrated": recipe.calibrated,
            "call_cost": self.call_cost,
            "final_size": len(questions),
            "max_error": self.max_error,
        }
        # Rereading is a few tokens on the user's own machine, so it counts as no dearer, and is not cut short.
        is_spared = fixed is not None and recipe.rereads and not base.rereads
        rungs, pruned = [], False
        for rung, size in enumerate(_rung_sizes(len(questions))):
            assessment, fitted = assess(chain, questions[:size], self.runner, **judging)
            assessment = replace(assessment, cost=assessment.cost - recipe.rereads)
            rungs.append(asdict(assessment))
            if is_spared or not (slot and leader and size < len(questions)):
                continue
            if space.races(slot):
                trial.report(-assessment.log_loss - 1e-9 * slot, rung + 1)  # of sets that tie, only the first goes on
                pruned = trial.should_prune()
            else:
                pruned = _is_behind(assessment, Assessment(**leader.user_attrs["rungs"][rung]))
            if pruned:
                break
        outcome = {
            "rungs": rungs,
            "pruned": pruned,
            "description": describe(fitted),
            "program": program_file.to_state(fitted, self.runner.model.card, ()),
        }
        for name, value in outcome.items():
            trial.set_user_attr(name, value)
        self.on_finish(_trial(trial.user_attrs))
        if pruned:
            raise optuna.TrialPruned
        return assessment.value

    def _leader(self, study: optuna.Study) -> FrozenTrial:
        """Of the trials that differ only in the answer's demonstrations, one goes on to meet the others."""
        races = defaultdict(list)
        for trial in _complete(study):
            races[replace(Recipe(**trial.user_attrs["recipe"]), answer_demos=0)].append(trial)
        finalists = [race[choose_set(_assessments(race))] for race in races.values()]
        return finalists[choose(_assessments(finalists))]


def _assessments(trials: Sequence[FrozenTrial]) -> list[Assessment]:
    return [Assessment(**trial.user_attrs["rungs"][-1]) for trial in trials]


def _rung_sizes(questions: int) -> list[int]:
    first = max(FEWEST_TO_PRUNE, math.ceil(questions / 4))
    return [size for size in (first, 2 * first) if size <= 0.8 * questions] + [questions]


def _is_behind(candidate: Assessment, leader: Assessment) -> bool:
    """A draw is not worth more calls: to go on, a candidate must lead in S or have clearly sharper probabilities."""
    lead, margin = candidate.value - leader.value, noise(candidate, leader) / 2 + 1e-9
    if candidate.cost < leader.cost:  # it would win a draw
        return lead < -margin and candidate.brier >= leader.brier
    sharper = candidate.brier < leader.brier * CLEARLY_SHARPER
    return lead < margin and not sharper


def _complete(study: optuna.Study) -> list[FrozenTrial]:
    return [trial for trial in finished(study) if trial.state == TrialState.COMPLETE]


def _trial(attributes: dict[str, Any]) -> Trial:
    rungs = [Assessment(**rung) for rung in attributes["rungs"]]
    losses = {len(rung.points): rung.log_loss for rung in rungs}
    described = attributes["description"]
    return Trial(attributes["slot"], attributes["recipe"], rungs[-1], attributes["pruned"], losses, described)
