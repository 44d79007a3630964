"""What to expect of a policy, from decisions that were each made without the row's own label."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from demur.data.repeats import Repeats
from demur.eval.reports.tables import UNDEFINED, Table, gap, number, span
from demur.eval.scoring.answering import RowPoints, answering_fields
from demur.eval.scoring.intervals import mean_interval, rows_to_settle
from demur.eval.scoring.score import headline, headline_interval, point_range
from demur.reports import Answering, Difference, PolicyReport
from demur.risk import Risk


def policy_report(
    raw: np.ndarray,
    right: np.ndarray,
    risk: Risk,
    final: np.ndarray,
    held_out: np.ndarray,
    uncapped: np.ndarray | None,
    repeats: Repeats | None = None,
    failed: np.ndarray | bool = False,
    points: RowPoints | None = None,
) -> PolicyReport:
    """The masks say which rows are answered: by the policy, by its folds, and by its folds without the caps."""
    points, (worst, best) = points or RowPoints.of(right, risk), point_range(risk)
    refusing, worst = float(np.mean(points.refusing)), worst - np.max(points.spent)
    earned = points.earned(held_out, risk, failed) - points.spent
    independent = repeats.independent if repeats else None
    fields_of = partial(answering_fields, right, risk=risk, failed=failed, repeats=repeats, points=points)
    fields = _spanning(fields_of(held_out), fields_of(final))
    report: PolicyReport = {
        "risk": str(risk),
        "n": len(raw),
        "questions": int(repeats.question.max()) + 1 if repeats else len(raw),
        **fields,  # type: ignore[typeddict-item]  # mypy wants even the optional fields beside **
        "answers_from": float(raw[final].min()) if final.any() else None,
        "always_answer": fields_of(np.ones_like(right) & ~np.asarray(failed)),
        "refuse_everything": {"S": refusing if risk.has_score else None, "payoff": refusing * risk.unit},
        "more_labels": None,
        "notes": [],
        "verdict": "",
    }
    low, high = headline_interval(fields)
    if not final.any():
        verdict = "The policy refuses everything."
        if uncapped is None:
            hopeful = points.earned(raw >= _best_in_hindsight(raw, points), risk) - points.spent
            report["more_labels"] = rows_to_settle(hopeful, worst, best, refusing, independent)
            verdict += _why_it_refuses(report["more_labels"], hopeful.mean() > refusing)
    elif low > refusing or high < refusing:
        verdict = f"The policy earns {'more' if low > refusing else 'less'} than refusing everything."
    else:
        report["more_labels"] = more = rows_to_settle(earned, worst, best, refusing, independent)
        outlook = f"About {more:,} more labels like these would settle it" if more else "The two are all but equal"
        verdict = f"The data cannot tell whether the policy beats refusing everything. {outlook}."
    if independent:
        report["notes"].append(
            f"By their ids or text, the {len(raw):,} rows are {report['questions']:,} questions. Repeats weigh as they "
            f"occur, but the intervals count them as {independent:,.0f} independent rows. If that groups the "
            "wrong rows, name the right column with --id-column."
        )
    if final.mean() > 1.25 * held_out.mean():
        cost_too = "" if uncapped is None else ", and overstate the cost of capping"
        report["notes"].append(
            f"The policy answers {final.mean():.0%} of this log, and its folds, with fewer labels, only "
            f"{held_out.mean():.0%}. So the figures may understate it{cost_too}."
        )
    if uncapped is not None:
        lost = points.earned(uncapped, risk) - points.spent - earned
        cost: Difference = {
            "mean": float(lost.mean()),
            "interval": list(mean_interval(lost, worst - best, best - worst, independent)),
        }
        report |= {"uncapped": fields_of(uncapped), "cost_of_caps": cost}
        report["notes"].append(f"The cost of capping, in {_measure(risk)}: {gap(cost)}.")
    return {**report, "verdict": verdict}


def _spanning(folds: Answering, final: Answering) -> Answering:
    """The folds' figures, with intervals that also reach over the policy's own on the same rows.

    The folds judge their own thresholds, which are not quite the policy's. The policy's own figures flatter it. The
    truth seldom lies outside both.
    """

    def both(first: list[float], second: list[float] | None) -> list[float]:
        return [min(first[0], second[0]), max(first[1], second[1])] if second else first

    if "interval_after_costs" in folds:
        folds = {**folds, "interval_after_costs": both(folds["interval_after_costs"], final["interval_after_costs"])}
    return {
        **folds,
        "interval": both(folds["interval"], final["interval"]),
        "coverage_interval": both(folds["coverage_interval"], final["coverage_interval"]),
        "error_interval": folds["error_interval"] and both(folds["error_interval"], final["error_interval"]),
    }


def answering_table(
    title: str, rows: Mapping[str, Answering], risk: Risk, caption: str = "", refusing: float | None = None
) -> Table:
    def share(value: float | None, interval: list[float] | None) -> str:
        return UNDEFINED if value is None or interval is None else "{:.1%} ({:.1%} to {:.1%})".format(value, *interval)

    cells = [
        [
            name,
            f"{number(headline(fields))} ({span(headline_interval(fields))})",
            f"{fields['coverage']:.1%}",
            share(fields["error_rate"], fields["error_interval"]),
        ]
        for name, fields in rows.items()
    ]
    cells.append(
        ["refuse everything", number(risk.refuse / risk.unit if refusing is None else refusing), "0.0%", UNDEFINED]
    )
    return Table(title, ["", _measure(risk), "Coverage", "Error rate"], cells, caption)


def policy_table(report: PolicyReport) -> Table:
    rows: dict[str, Answering | None] = {
        "policy": report,
        "without the caps": report.get("uncapped"),
        "always answer": report["always_answer"],
    }
    return answering_table(
        f"Cross-validated on {report['n']:,} rows at risk {report['risk']}",
        {name: fields for name, fields in rows.items() if fields},
        Risk.parse(report["risk"]),
        "Coverage is the share answered, and the error rate is among those. Ranges are 95% intervals."
        + " These figures are after the cost of the calls." * ("after_call_cost" in report),
        headline(report["refuse_everything"]),
    )


def _measure(risk: Risk) -> str:
    return "S" if risk.has_score else "mean payoff"


def _best_in_hindsight(raw: np.ndarray, points: RowPoints) -> float:
    values, places = np.unique(-raw, return_inverse=True)
    gains = np.cumsum(np.bincount(places, points.answering - points.refusing))
    return float(-values[gains.argmax()]) if gains.max() > 0 else np.inf


def _why_it_refuses(more: int | None, has_paid: bool) -> str:
    if not has_paid:
        return " No threshold would have paid on this log."
    outlook = f" If they keep their record, about {more:,} more labels would settle it." if more else ""
    return f" The most confident answers would have paid, but too few of them to rule out luck.{outlook}"
