"""Put a memory beside what the search found with the model alone, and keep the one that earns its cost."""

from collections.abc import Callable
from dataclasses import dataclass

from demur.errors import OutOfCalls
from demur.eval.scoring.intervals import paired_interval
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import point_range
from demur.models.embedder import Embedder
from demur.optimize.memory.insights import doubtful_labels, learning_curve
from demur.optimize.memory.learn import Learnt, learn
from demur.optimize.memory.uses import advised, beats, chain_of, judged
from demur.optimize.plan import Plan
from demur.optimize.search.optimizer import Found, Trial
from demur.programs.chain import Chain
from demur.reports import Difference, MemoryReport


@dataclass(frozen=True, kw_only=True)
class FoundWithMemory(Found):
    learnt: Learnt
    alone: Chain
    report: MemoryReport
    searched: Found | None = None  # with the model alone
    advice: tuple[Chain, list[Result]] | None = None  # the advised chain on validation, unless the model alone beat it


def with_memory(
    plan: Plan,
    embedder: Embedder,
    gives_logprobs: Callable[[], bool],
    search: Callable[[], Found] | None,
    log: Callable[[Trial], None],
) -> FoundWithMemory:
    """`search` finds the best program that has no memory."""
    runner, rows, risk, call_cost = plan.runner, plan.split, plan.risk, plan.options.call_cost

    def progress(done: int) -> None:
        runner.ticker.stage(f"Reading the labelled rows ({done:,} of {len(rows.known):,})")
        runner.tick()

    learnt = plan.learnt or learn(
        rows.known, plan.dataset.task, embedder, plan.dataset.questions, progress, rows.disputed, plan.dataset.weights
    )
    alone = chain_of(learnt.memory, risk)
    own = judged(runner.run(alone, rows.validation, risk), risk, call_cost)
    uses, found, advice, ran_out = {"alone": (alone, own)}, None, None, False
    try:
        if plan.has_model:
            runner.ticker.stage("Trying the model's advice", remaining=plan.budget.advice + plan.budget.likely())
            chain, results = advised(alone, rows.validation, runner, plan.budget.advice, logprobs=gives_logprobs())
            if any(result.spend.calls for result in results):
                uses["advised"], advice = (chain, judged(results, risk, call_cost)), (chain, results)
        found = search() if search else None
    except OutOfCalls:
        ran_out = True

    trials = list(found.trials) if found else []
    chains = {found.chosen: found.winner} if found else {}
    for use, (chain, assessment) in uses.items():
        chains[number := trials[-1].number + 1 if trials else 0] = chain
        trials.append(Trial(number, {"memory": use}, assessment))
        log(trials[-1])
    ours = trials[-len(uses) :]
    best, *dearer = [*ours, *(trial for trial in trials if found and trial.number == found.chosen)]
    for trial in dearer:
        best = trial if beats(trial.assessment, best.assessment) else best

    def over_the_memory(trial: Trial) -> Difference:
        earned = trial.assessment.points
        alone, independent = own.points[: len(earned)], len(earned) * trial.assessment.worth
        interval = list(paired_interval(earned, alone, *point_range(risk), independent))
        return {"mean": (sum(earned) - sum(alone)) / len(earned), "interval": interval, "n": len(earned)}

    curve, last_doubling = learning_curve(learnt, risk)
    report: MemoryReport = {
        "use": "alone" if best is ours[0] else "advised" if best in ours else "unused",
        "model_adds": max(
            map(over_the_memory, [best] if best in dearer else dearer), key=lambda gain: gain["mean"], default=None
        ),
        "doubtful_labels": doubtful_labels(learnt),
        "learning_curve": curve,
        "last_doubling": last_doubling,
    }
    baseline = found.baseline if found and best not in ours else None
    ran_out = ran_out or bool(found and found.ran_out)
    if advice and found and beats(dearer[-1].assessment, uses["advised"][1]):
        advice = None
    winning = chains[best.number], baseline, trials, best.number, ran_out
    return FoundWithMemory(*winning, learnt=learnt, alone=alone, report=report, searched=found, advice=advice)
