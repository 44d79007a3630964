"""Find the stages, and choose the program that they make. The test split is not touched."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import cast

import dspy
import numpy as np

from demur.eval.scoring.intervals import paired_interval
from demur.eval.scoring.runner import Runner
from demur.eval.scoring.score import point_range
from demur.optimize.calibration.calibrator import fit_calibrator
from demur.optimize.calibration.chain import Guesses, variant
from demur.optimize.calibration.folds import cross_fit
from demur.optimize.calibration.orders import Weighing, payoffs_for_caps, weigh
from demur.optimize.calibration.stack import Stack
from demur.optimize.calibration.table import Order, Played, Table, play
from demur.optimize.memory.insights import doubtful_labels, learning_curve, on_its_own_rows, unread
from demur.optimize.memory.learn import Learnt
from demur.optimize.memory_stage import learn_memory, memory_stage
from demur.optimize.plan import Plan
from demur.optimize.search.assess import Assessment
from demur.optimize.search.optimizer import Found, Trial
from demur.optimize.stages import Learning, LogTrial, Stage, model_stages
from demur.programs.cascade import Cascade
from demur.programs.chain import Chain
from demur.programs.decider import Decider
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Question
from demur.reports import Difference, MemoryReport, MixPart

MOST_TRAFFIC = 10_000  # rows that a free program is run on, for its caps and its reference

Names = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Selection(Found):
    """The trials are those of `runner`'s model, on which the hand-written methods are scored too."""

    runner: Runner
    traffic: Sequence[Question]  # a fair sample that the winner can decide with no new call
    made: Guesses = field(default_factory=dict)  # the winner's first guesses at those that it has learnt
    calls_a_model: bool = True
    names: Names = ()  # of the winner's stages
    rivals: Mapping[Names, tuple[Runner, Chain]] = field(
        default_factory=dict
    )  # each single stage, and the best cascade
    weighing: Weighing | None = None
    memory: MemoryReport | None = None
    learning: Learning | None = None

    @property
    def stages(self) -> list[Chain]:
        """Of the winner and of its rivals."""
        chains = (self.winner, *(chain for _, chain in self.rivals.values()))
        return [stage for chain in chains for stage in chain.stages.values()]

    def ready(self, method: dspy.Module, rows: Sequence[Question]) -> dspy.Module:
        """For the test: with its first guesses read ahead, or held out where it has learnt those rows."""
        return method.given(self.first_guesses(method, rows)) if hasattr(method, "read_ahead") else method

    def first_guesses(self, method: dspy.Module, rows: Sequence[Question]) -> Guesses:
        has_learnt = self.learning and getattr(method, "answer", None) is self.learning.skill
        made = self.learning.tested if self.learning and has_learnt else {}
        return {**method.read_ahead(row.question for row in rows if row.question.strip() not in made), **made}


def find_program(plan: Plan, log: LogTrial) -> Selection:
    learnt = learn_memory(plan).get("")
    memory = memory_stage(plan, learnt) if learnt else None
    stages, ran_out = [memory] if memory else [], False
    for runner in (plan.runners or [plan.runner]) if plan.has_model else ():
        found, was_cut_short = model_stages(plan.on(runner), memory, log)
        stages += found
        ran_out |= was_cut_short
    return choose_among(plan, stages, learnt, ran_out, log)


def choose_among(plan: Plan, stages: Sequence[Stage], learnt: Learnt | None, ran_out: bool, log: LogTrial) -> Selection:
    """A memory's stage comes first."""
    if len(stages) == 1 and stages[0].search and not plan.runners:
        return Selection(**vars(stages[0].search), runner=plan.runner, traffic=stages[0].rows)

    table, _ = Table.of_results([stage.held_out() for stage in stages], plan.dataset.task, plan.risk)
    weighing = None
    order: Order = (0,)
    shown = [order]
    if len(stages) > 1 or plan.runners:
        weighing, stack = weigh(table, [stage.offer for stage in stages], plan.risk, *plan.caps)
        order, shown = weighing.chosen.order, [one.order for one in weighing.candidates if len(one.order) == 1]
        shown += [weighing.best_cascade.order] if weighing.best_cascade else []
    else:
        stack = Stack(table)
    chains = {one: _chain(plan, stages, stack, one) for one in shown}

    chosen = [stages[at] for at in order]
    lead = next((stage.runner for stage in (*chosen, *stages) if stage.offer.makes_calls), plan.runner)
    search = next((stage.search for stage in stages if stage.search and stage.runner is lead), None)
    trials, number, report = list(search.trials) if search else [], search.chosen if search else 0, None
    if learnt:
        uses = _uses_of_memory(plan, table, weighing)
        use = "unused" if order[0] else "advised" if len(order) > 1 else "alone"
        for name, played in uses.items():
            trials.append(Trial(trials[-1].number + 1 if trials else 0, {"memory": name}, _assessed(played, table)))
            number = trials[-1].number if name == use else number
            log(plan.on(lead), trials[-1])
        report = _memory_report(plan, learnt, use, weighing)
    return Selection(
        chains[order],
        chosen[0].search.baseline if len(chosen) == 1 and chosen[0].search else None,
        trials,
        number,
        ran_out,
        runner=lead,
        traffic=_traffic(plan, chosen),
        made=chosen[0].made,
        calls_a_model=any(stage.offer.makes_calls for stage in chosen),
        names=_names(stages, order),
        rivals={_names(stages, one): (stages[one[-1]].runner, chain) for one, chain in chains.items()},
        weighing=weighing,
        memory=report,
        learning=stages[0].learning,
    )


def _names(stages: Sequence[Stage], order: Order) -> Names:
    return tuple(stages[at].offer.name for at in order)


def _chain(plan: Plan, stages: Sequence[Stage], stack: Stack, order: Order) -> Chain:
    first, *later = (stages[at] for at in order)
    calibrator = first.learning.finish(stack.calibrators[order[0]]) if first.learning else stack.calibrators[order[0]]
    if not later:
        return first.chain if first.search else variant(first.chain, calibrator=calibrator)
    fixed = payoffs_for_caps(stack, order, plan.risk, *plan.caps)
    handover = stack.handover(order, [stage.offer.name for stage in stages], fixed)
    handover = replace(handover, stages=(replace(handover.stages[0], calibrator=calibrator), *handover.stages[1:]))
    models = {stage.offer.name: stage.runner.model for stage in (first, *later) if stage.offer.makes_calls}
    last_step = (plan.options.parts or {}).get("expected_value", ExactExpectedValue())
    cascade = Cascade(
        variant(first.chain, expected_value=last_step),
        {stage.offer.name: stage.chain for stage in later},
        handover,
        {name: model.card for name, model in models.items()},
    )
    cascade.models = models
    return cascade


def _traffic(plan: Plan, chosen: Sequence[Stage]) -> Sequence[Question]:
    """A program that makes no call can go by every row that it has held out, if those are today's traffic."""
    is_free = not any(stage.offer.makes_calls for stage in chosen)
    if not is_free or plan.options.from_program or plan.dataset.weights:
        return plan.split.validation[: min(len(stage.rows) for stage in chosen)]
    digest = plan.dataset.task.digest
    held_out = set(map(digest, chosen[0].rows))
    rows = [row for row in plan.dataset.questions if row.question.strip() in chosen[0].made and digest(row) in held_out]
    return rows[:: len(rows) // MOST_TRAFFIC + 1]


def _uses_of_memory(plan: Plan, table: Table, weighing: Weighing | None) -> dict[str, Played]:
    """On the validation rows."""
    if not weighing:
        folds, is_validation = (
            cross_fit(table, table.groups, fit_calibrator),
            np.arange(len(table)) < len(plan.split.validation),
        )
        return {"alone": folds.held_out(lambda fitted, rows: play(Decider(fitted), rows, plan.risk), is_validation)}
    uses = {"alone": weighing.played((0,), plan.risk)}
    if advised := [one for one in weighing.candidates if len(one.order) > 1 and not one.order[0]]:
        uses["advised"] = weighing.played(weighing.best(advised).order, plan.risk)
    return uses


def _assessed(played: Played, table: Table) -> Assessment:
    brier = fmean(np.nan_to_num(played.outcome.beliefs.probability - played.right, nan=1) ** 2)
    calls, earned = float(played.outcome.asked.mean()) - 1, played.earned.tolist()
    return Assessment(earned, fmean(earned), brier, calls, 0, float(played.spent.mean()), worth=table.worth)


def _memory_report(plan: Plan, learnt: Learnt, use: str, weighing: Weighing | None) -> MemoryReport:
    adds: Difference | None = None
    if weighing and (others := [one for one in weighing.candidates if one.order != (0,)]):
        ours, alone = (weighing.played(order, plan.risk).net for order in (weighing.best(others).order, (0,)))
        worst, best = point_range(plan.risk)
        interval = paired_interval(
            ours.tolist(), alone.tolist(), min(worst, ours.min()), best, len(ours) * weighing.rows.worth
        )
        adds = {"mean": float(np.mean(ours - alone)), "interval": list(interval), "n": len(ours)}
    played = on_its_own_rows(learnt, plan.risk)
    curve, last_doubling = learning_curve(learnt, played, plan.risk)
    return {
        "use": use,  # type: ignore[typeddict-item]
        "model_adds": adds,
        "doubtful_labels": doubtful_labels(learnt, played),
        "learning_curve": curve,
        "last_doubling": last_doubling,
        "reads": [cast(MixPart, asdict(part)) for part in learnt.memory.index.mix.parts],
        "decay": learnt.memory.index.mix.decay,
        "unread": unread(learnt),
        "useful_columns": list(learnt.useful_columns),
    }
