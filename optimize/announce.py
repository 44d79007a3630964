"""Say what a compile will use and spend, before any call."""

from collections.abc import Mapping

from demur.console import say
from demur.models import estimate
from demur.models.model import NO_MODEL
from demur.optimize.calibration.caps import fewest_answers
from demur.optimize.plan import Plan
from demur.optimize.search.demos import DEMOS
from demur.options import DEFAULT_OPTIMIZER
from demur.programs.gate import tools_of
from demur.reports import Estimate, PlanReport, SplitSizes


def announce(job: Plan, max_calls: int | None) -> PlanReport:
    """Print the plan, and return it as the first fields of the report."""
    rows, dataset, options = job.split, job.dataset, job.options
    total = len(dataset.questions) + len(dataset.held_out or ())
    kind = f", {len(dataset.task.vocabulary)} labels" if dataset.task.vocabulary else ""
    kind += ", several to a row" * bool(dataset.task.tags)
    say(f"Data: {dataset.name}, {total:,} rows{kind} ({dataset.read_from}).")
    if dataset.unlabelled:
        picked = f" Of those that have, {len(dataset.picked):,} were picked, and are in no figure." * bool(
            dataset.picked
        )
        say(f"{len(dataset.unlabelled):,} further rows have no label.{picked}")
    if job.new_labels:
        say(f"New labels: {', '.join(job.new_labels)}.")
    if rows.known:
        which = "of them, each held out" if rows.learns_test else "newer ones" if rows.later else "others"
        say(f"A memory learns from {len(rows.known):,} rows, and is tested on {len(set(rows.test)):,} {which}.")
    if dataset.near_copies and not options.time_column:
        say(f"{dataset.near_copies:,} rows have near copies, which stay on one side of every split.")
    if rows.disputed:
        say(f"It does not learn {len(rows.disputed):,} questions whose copies have different labels.")
    if rows.certify and options.max_error is None:
        say(f"A further {len(rows.certify)} rows help to set the cap on refusals.")
    if options.max_error is not None:
        say(f"A further {len(rows.certify)} rows, which no choice sees, test the error cap.")
        if len(rows.certify) < (fewest := fewest_answers(options.max_error)):
            say(f"That cap needs at least {fewest:,} of them, so the program will refuse everything.")
    if rows.overlap:
        say(f"{rows.overlap} rows were left out, so that no test question is one that the program is fitted on.")
    if job.module:
        _announce_tools(tools_of(job.module), has_metric=bool(options.metric))
    planned = (
        _announce_calls(job, max_calls)
        if job.runner.model.card != NO_MODEL
        else Estimate(calls=0, tokens=0, cost=0.0, most_calls=0)
    )
    if job.embedder and (hosted := job.embedder.hosted):
        texts = {row.question for row in (*dataset.questions, *(dataset.held_out or ()), *rows.known)}
        tokens = sum(map(len, (*texts, *dataset.unlabelled))) // estimate.CHARACTERS_PER_TOKEN
        cost = hosted.meter.price.of(tokens, 0) if hosted.meter.price else None
        say(f"The embedder {hosted.name} is sent {tokens:,} tokens or more; {estimate.in_dollars(cost)}.")
        planned["tokens"] += tokens
        planned["cost"] = None if cost is None or planned["cost"] is None else planned["cost"] + cost
    sizes: SplitSizes = {"train": len(rows.train), "validation": len(rows.validation), "test": len(rows.test)}
    if rows.certify or options.max_error:
        sizes["certify"] = len(rows.certify)
    if rows.known:
        sizes["memory"] = len({dataset.task.digest(row) for row in (*rows.known, *rows.later)})
    frequent = len(set(map(dataset.task.digest, rows.frequent)))
    report: PlanReport = {
        **job.settings,  # type: ignore[typeddict-item]  # the keys that it may have are set below
        "split": sizes,
        "left_out": rows.overlap,
        "frequent": {"questions": frequent, "share": sum(rows.frequent.values())},
        "estimate": planned,
        "tested_on": "groups" if options.group_column else "rows",
        "near_copies": dataset.near_copies,
        "hints": list(dataset.hints),
    }
    if dataset.held_out is not None or options.time_column:
        report["tested_on"] = "newest" if dataset.held_out is None else "given"
    if len(set(dataset.weights.values()) - {0}) > 1:
        report["weighted"] = True
    if dataset.unfair:
        report["unfair"] = dataset.unfair
    if options.match or options.metric:
        report["own_judge"] = True
    if job.new_labels:
        report["new_labels"] = list(job.new_labels)
    return report


def _announce_tools(is_gated: Mapping[str, bool], *, has_metric: bool) -> None:
    if ungated := [name for name in is_gated if not is_gated[name]]:
        say(
            f"Warning: these tools are not gated, and will run many times for each row: {', '.join(ungated)}. "
            "If one changes anything, stop now and wrap it in demur.gate."
        )
    if any(is_gated.values()) and not has_metric:
        say("Warning: with no metric only the output is judged, and a wrong call to a gated tool counts as right.")


def _announce_calls(job: Plan, max_calls: int | None) -> Estimate:
    rows, dataset, budget = job.split, job.dataset, job.budget
    say(
        f"--auto {job.options.auto} uses {len(rows.train)} rows for demonstrations, {len(rows.validation)} for "
        f"validation and {budget.rows.test} for the test, in {budget.preset.trials} trials on "
        f"{'each of ' * (budget.models > 1)}{job.settings['model']}."
    )
    most = budget.most if job.options.optimizer == DEFAULT_OPTIMIZER else None
    likely = budget.advice + budget.likely() * (1 if most else 2)
    if job.module:  # its loops and tools are its own, so only --max-calls bounds it
        likely, most = likely * max(len(job.module.predictors()), 1), None
    most = min((limit for limit in (most, max_calls and max_calls // budget.models) if limit), default=None)
    runners = job.runners or [job.runner]
    each = [
        estimate.estimate(
            runner.model.card,
            min(likely, most or likely),
            rows.validation,
            dataset.task,
            demos=DEMOS / 2 if job.options.demos else 0,
            reasoned_share=0.4 if job.options.reasoning else 0,
        )
        for runner in runners
    ]
    for runner, its in zip(runners, each, strict=True):
        estimate.watch(runner.model, its)
    for runner in job.runners:  # a price that is not known should stop a dry run too
        job.on(runner)
    costs = [one["cost"] for one in each if one["cost"] is not None]
    planned = Estimate(
        calls=sum(one["calls"] for one in each),
        tokens=sum(one["tokens"] for one in each),
        cost=sum(costs) if len(costs) == len(each) else None,
        most_calls=most and most * len(each),
    )
    say(estimate.describe(planned))
    return planned
