"""Payoff against cost, for each model and for the best cascade."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur.eval.reports.tables import Table, gap, number, percent, span
from demur.eval.reports.verdict import direction
from demur.eval.scoring.intervals import mean_interval
from demur.eval.scoring.score import point_range
from demur.reports import CandidateReport, CascadeReport, Difference
from demur.risk import Risk

PERSON = "a person"


@dataclass(frozen=True)
class Measured:
    """One model or cascade, row by row, in the units of S."""

    earned: np.ndarray
    spent: np.ndarray
    answered_by: Sequence[str | None]
    failures: Mapping[str, int]


def cascade_report(
    measured: Mapping[tuple[str, ...], Measured],
    chosen: tuple[str, ...],
    best_single: tuple[str, ...],
    costs: Mapping[str, float],
    orders_weighed: int,
    risk: Risk,
    independent: float,
    measured_on: str,
) -> CascadeReport:
    worst, best = point_range(risk)
    worst -= max(float(one.spent.max()) for one in measured.values())
    candidates: list[CandidateReport] = []
    for models, one in measured.items():
        net, ends = one.earned - one.spent, Counter(stage or PERSON for stage in one.answered_by)
        candidates.append(
            {
                "models": list(models),
                "n": len(net),
                "score": float(one.earned.mean()),
                "cost": float(one.spent.mean()),
                "after_costs": float(net.mean()),
                "interval": list(mean_interval(net, worst, best, independent)),
                "ended": {stage: ends[stage] / len(net) for stage in (*models, PERSON)},
                "failures": dict(one.failures),
            }
        )
    gain: Difference | None = None
    summary = f"The only candidate is {named(chosen)}."
    if cascade := next((models for models in measured if len(models) > 1), None):
        ours, theirs = (measured[models].earned - measured[models].spent for models in (cascade, best_single))
        interval = mean_interval(ours - theirs, worst - best, best - worst, independent)
        gain = {"mean": float(np.mean(ours - theirs)), "interval": list(interval), "n": len(ours)}
        summary = (
            f"Chosen: the cascade {named(chosen)}. In cross-validation it beat {named(best_single)} alone by "
            "more than noise."
            if chosen == cascade
            else f"Chosen: {named(chosen)} alone. No cascade beat it by more than noise in cross-validation."
        )
        unsettled = "" if direction(gain) else ", which these rows alone cannot tell from no gain"
        summary += f" {measured_on}, {named(cascade)} minus {named(best_single)} is {gap(gain)} after costs{unsettled}."
        if unweighed := [name for name in costs if (name,) not in measured]:
            summary += f" Weighed only as advice to the memory, and not alone: {', '.join(unweighed)}."
        summary += " No --model-cost was given, so every call counts as free." * (not any(costs.values()))
    return {
        "chosen": list(chosen),
        "costs": dict(costs),
        "candidates": candidates,
        "gain": gain,
        "orders_weighed": orders_weighed,
        "summary": summary,
        "measured_on": measured_on,
    }


def named(models: Sequence[str]) -> str:
    return " → ".join(models)


def cascade_table(report: CascadeReport, risk: Risk) -> Table:
    rows = [
        [
            named(row["models"]) + " (chosen)" * (row["models"] == report["chosen"]),
            ", ".join(f"{stage} {percent(share)}" for stage, share in row["ended"].items()),
            number(row["score"], 3),
            number(row["cost"], 3),
            number(row["after_costs"], 3),
            span(row["interval"]),
            sum(row["failures"].values()),
        ]
        for row in report["candidates"]
    ]
    measure = "S" if risk.has_score else "Mean payoff"
    return Table(
        "Payoff against cost",
        ["Models", "Questions end with", measure, "Cost", "After costs", "95% interval", "Failed calls"],
        rows,
        f"{report['measured_on']}, without any caps. {report['orders_weighed']} models and orders were weighed.",
        text_columns=2,
    )
