"""What a gate found: the paired difference, whether that is a loss, and the rows that changed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from demur.eval.reports.files import REPORT_FORMAT, Section, as_json, page, write_together
from demur.eval.reports.tables import Table, gap, number, signed, span
from demur.eval.scoring.runner import PREDICTION_COLUMNS, Result
from demur.eval.scoring.score import comparison, difference, headline, headline_interval, points, score
from demur.models.estimate import spending_of
from demur.models.meter import Meter
from demur.reports import ChangedRow, Difference, GateReport, GateRow
from demur.risk import Risk
from demur.spreadsheet import as_csv

Results = Mapping[str, Sequence[Result]]  # "new" and "old"

MOST_ON_THE_PAGE = 500
QUOTED = 200  # characters of a question, in a table


def gate_report(
    results: Results,
    about: Mapping[str, Mapping[str, str]],
    risk: Risk,
    max_drop: float,
    notes: Sequence[str],
    meters: Sequence[Meter],
) -> GateReport:
    """Failures are paid for, since a broken prompt is a loss. The old program's must not hide one, though."""
    new, old = results["new"], results["old"]
    overall, where_both_ran = difference([new], [old], risk), comparison([new], [old], risk)
    is_hidden = _is_a_loss(where_both_ran, max_drop) and not _is_a_loss(overall, max_drop)
    rows = [{"method": name, **about[name], "risk": str(risk), **score(its, risk)} for name, its in results.items()]
    unit = "fields" if new[0].question.output else "rows"
    failures = [
        f"The {name} program failed on {len(causes):,} {unit}, which are paid as failures. The last: {causes[-1]}"
        for name, its in results.items()
        if (causes := [result.error for result in its if result.error])
    ]
    verdict = _verdict(overall, max_drop, f"{len(new):,} {unit}", any(one.cost for one in (*new, *old)))
    if is_hidden:
        verdict = f"The new program loses where both ran: {gap(where_both_ran)}. The old one's failures hide that."
    usage = [spending_of(meter) for meter in meters if meter.paid.calls]
    return {
        "format": REPORT_FORMAT,
        "verdict": verdict,
        "notes": [*failures, *notes],
        "loses": is_hidden or _is_a_loss(overall, max_drop),
        "new_minus_old": {**overall, "n": len(new)},
        "max_drop": max_drop,
        "rows": cast(list[GateRow], rows),
        "changed": _changed(new, old, risk),
        "calls": sum(one["calls"] for one in usage),
        "usage": usage,
    }


def _is_a_loss(found: Difference, max_drop: float) -> bool:
    return bool(found["mean"] < -max_drop and found["interval"][1] < 0)


def _verdict(found: Difference, max_drop: float, rows: str, has_costs: bool) -> str:
    (low, high), figure = found["interval"], f"{gap(found)}{' after costs' * has_costs}, on {rows}"
    if _is_a_loss(found, max_drop):
        return f"The new program earns less than the old: {figure}."
    if high < 0:
        return f"The new program earns less than the old, but within --max-drop {max_drop:g}: {figure}."
    if low > 0:
        return f"The new program earns more than the old: {figure}."
    return f"The data cannot tell the two apart: {figure}. It passes, though a loss of {number(-low)} is not ruled out."


def _changed(new: Sequence[Result], old: Sequence[Result], risk: Risk) -> list[ChangedRow]:
    """Those with another outcome or answer, the worst first."""
    changed: list[ChangedRow] = []
    for ours, theirs, now, before in zip(new, old, points(new, risk), points(old, risk), strict=True):
        if _did(ours) != _did(theirs) or ours.outcome != theirs.outcome:
            row = ours.question
            asked = {"id": row.id, "field": row.output, "question": row.question, "gold": row.answer}
            did = {"old": _did(theirs), "new": _did(ours), "old_outcome": theirs.outcome, "new_outcome": ours.outcome}
            changed.append(cast(ChangedRow, {**asked, **did, "change": now - before}))
    return sorted(changed, key=lambda row: row["change"])


def _did(result: Result) -> str | None:
    return result.best_guess if result.action == "answer" else None


def main_table(report: GateReport) -> Table:
    measure = "Mean payoff" if report["rows"][0]["S"] is None else "S"
    cells = [
        [
            *(row["method"], row["program"], row["model"]),
            *(number(headline(row)), span(headline_interval(row))),
            *(row["correct"], row["wrong"], row["refused"], row["failed"]),
        ]
        for row in report["rows"]
    ]
    columns = ["", "Program", "Model", measure, "95% interval", "Right", "Wrong", "Refused", "Failed"]
    return Table(f"On {report['rows'][0]['data']}, at {report['rows'][0]['risk']}", columns, cells, text_columns=3)


def changed_table(report: GateReport, most: int, quoted: int = QUOTED) -> Table:
    def shown(text: str | None) -> str:
        flat = " ".join((text or "").split())
        return flat[:quoted] + "…" * (len(flat) > quoted)

    def did(answer: str | None, outcome: str) -> str:
        return outcome if answer is None else f"{shown(answer)} ({'right' if outcome == 'correct' else outcome})"

    changed = report["changed"]
    cells = [
        [
            f"{row['id']} {row['field']}".strip(),
            shown(row["question"]),
            *(did(row["old"], row["old_outcome"]), did(row["new"], row["new_outcome"])),
            signed(row["change"]),
        ]
        for row in changed[:most]
    ]
    caption = f"These are the worst {most}. report.json has them all." * (len(changed) > most)
    return Table(f"Rows that changed: {len(changed):,}", ["Id", "Question", "Old", "New", "Change"], cells, caption, 4)


def write_outputs(out: Path, report: GateReport, results: Results) -> list[Path]:
    tables = [main_table(report), *[changed_table(report, MOST_ON_THE_PAGE)] * bool(report["changed"])]
    predictions = ([name, *one.as_row(), one.question.output] for name, its in results.items() for one in its)
    texts = {
        "report.json": as_json(report),
        "predictions.csv": as_csv([["method", *PREDICTION_COLUMNS, "field"], *predictions]),
        "report.html": page("demur: new against old", report["verdict"], report["notes"], [Section(tables, {})]),
    }
    return write_together(out, texts)
