"""What a compile will use and spend, said before any call."""

from dataclasses import asdict
from typing import Any

from demur.console import say
from demur.eval import estimate
from demur.optimize.certify import fewest_answers
from demur.optimize.demos import DEMOS
from demur.optimize.job import DEFAULT_OPTIMIZER, Job


def announce(job: Job, max_calls: int | None) -> dict[str, Any]:
    """Print the plan, and return it as the first fields of the report."""
    rows, dataset = job.split, job.dataset
    total = len(dataset.questions) + len(dataset.held_out or ())
    kind = f", {len(dataset.task.labels)} labels" if dataset.task.labels else ""
    say(f"Data: {dataset.name}, {total:,} rows{kind} ({dataset.read_from}).")
    say(
        f"--auto {job.auto} uses {len(rows.train)} rows for demonstrations, {len(rows.validation)} for validation "
        f"and {len(rows.test)} for the test, in {job.budget.preset.trials} trials on {job.runner.model.card.name}."
    )
    if job.budget.paired < len(rows.test):
        say(
            f"The hand-written methods take longer, so they are scored on the first {job.budget.paired} test questions."
        )
    if rows.certify and job.max_error is None:
        say(f"A further {len(rows.certify)} rows help to set the cap on refusals.")
    if job.max_error is not None:
        say(f"A further {len(rows.certify)} rows, which the search never sees, test the error cap.")
        if len(rows.certify) < (fewest := fewest_answers(job.max_error)):
            say(f"That cap needs at least {fewest:,} of them, so the program will refuse everything.")
    if rows.overlap:
        say(f"{rows.overlap} rows were left out, so that no test question is one that the program is fitted on.")
    most = job.budget.most if job.optimizer == DEFAULT_OPTIMIZER else None
    likely = job.budget.likely() * (1 if most else 2)
    most = min((limit for limit in (most, max_calls) if limit), default=None)
    planned = estimate.estimate(
        job.runner.model.card,
        min(likely, most or likely),
        rows.validation,
        dataset.task,
        demos=DEMOS / 2 if job.demos else 0,
        reasoned_share=0.4 if job.reasoning else 0,
    ) | {"most_calls": most}
    say(estimate.describe(planned))
    sizes = asdict(rows.sizes) | ({"certify": len(rows.certify)} if rows.certify or job.max_error else {})
    frequent = {"questions": len(set(map(dataset.task.digest, rows.frequent))), "share": sum(rows.frequent.values())}
    return job.settings | {"split": sizes, "left_out": rows.overlap, "frequent": frequent, "estimate": planned}
