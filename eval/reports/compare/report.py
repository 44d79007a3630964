"""What a comparison found, as report.json, predictions.csv and report.html."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from demur.eval.experiments.grid import Grid
from demur.eval.reports import plots, verdict
from demur.eval.reports.compare.tables import detail_tables, main_table
from demur.eval.reports.files import REPORT_FORMAT, Section, as_json, page, write_together
from demur.eval.reports.tables import reasoning_caption
from demur.eval.scoring.runner import PREDICTION_COLUMNS
from demur.eval.scoring.score import points
from demur.models.estimate import spending
from demur.models.model import Model
from demur.reports import CompareReport, GridRow
from demur.risk import Risk
from demur.spreadsheet import as_csv


def build_report(grids: Sequence[Grid], lms: Sequence[Model], settings: Mapping[str, Any]) -> CompareReport:
    summaries = [grid.summary() for grid in grids]
    notes = [note for grid, summary in zip(grids, summaries, strict=True) for note in _notes(grid, summary, len(grids))]
    return {
        "format": REPORT_FORMAT,
        "seed": settings["seed"],
        "judge": settings["judge"],
        "calls": sum(lm.meter.paid.calls for lm in lms),
        "usage": [{"model": lm.card.name, **spending(lm)} for lm in lms],
        "verdict": verdict.against_chain([row for summary in summaries for row in summary]),
        "notes": notes,
        "summaries": summaries,
        "rows": [row for grid in grids for row in grid.rows()],
    }


def write_outputs(out: Path, report: CompareReport, grids: Sequence[Grid]) -> tuple[list[Path], dict[str, bytes]]:
    sections = []
    pictures: dict[str, bytes] = {}
    for number, (grid, summary) in enumerate(zip(grids, report["summaries"], strict=True), 1):
        drawn = _pictures(grid, summary)
        sections.append(Section([main_table(summary), *detail_tables(summary)], drawn))
        pictures |= {f"{number}_{name}" if len(grids) > 1 else name: png for name, png in drawn.items()}
    predictions = (
        [*grid.names.values(), cell.method, cell.wording, grid.risks[cell.risk], *result.as_row()]
        for grid in grids
        for cell in grid.cells
        for result in cell.results
    )
    texts = {
        "report.json": as_json(report),
        "predictions.csv": as_csv([["model", "data", "method", "wording", "risk", *PREDICTION_COLUMNS], *predictions]),
        "report.html": page("demur: methods compared", report["verdict"], report["notes"], sections),
    }
    return write_together(out, texts), pictures


def _notes(grid: Grid, summary: Sequence[GridRow], grids: int) -> list[str]:
    notes = []
    if grid.left_out:
        notes.append(f"{grid.left_out} questions that a program was fitted on are left out for every method.")
    for row in summary:
        if row["minus_chain"]:
            notes += verdict.failures_note(row["method"], f"chain at {row['risk']}", row["minus_chain"])
    if causes := [result.error for cell in grid.cells for result in cell.results if result.error]:
        notes.append(f"{len(causes)} decisions failed. The first: {causes[0]}")
    if unjudged := sum(cell.judged.get("evr_failed", 0) for cell in grid.cells):
        notes.append(f"The judge failed on {unjudged} replies, which EVR leaves out.")
    if grid.dataset.name == "starter":
        notes.append(verdict.STARTER_NOTE)
    return ["{model} on {data}: ".format(**grid.names) * (grids > 1) + note for note in notes]


def _pictures(grid: Grid, summary: Sequence[GridRow]) -> dict[str, bytes]:
    caption = reasoning_caption(grid.reasoning)
    by_risk: dict[Risk, dict[str, GridRow]] = defaultdict(dict)
    rates, typed = defaultdict(list), {text: risk for risk, text in grid.risks.items()}
    for row in summary:
        by_risk[typed[row["risk"]]][row["method"]] = row
        if row["evr"] is not None:
            rates[row["method"]].append(row["evr"])
    scored = {risk: rows for risk, rows in by_risk.items() if next(iter(rows.values()))["S"] is not None} or by_risk
    first = next(iter(scored))
    pooled = {name: [r for cell in grid.cells_of(name, first) for r in cell.results] for name in scored[first]}
    pictures = {
        "S_by_method": plots.score_by_method(scored, caption),
        "refusal_by_risk": plots.refusal_by_risk(by_risk, caption),
    }
    if any(result.confidence is not None for results in pooled.values() for result in results):
        pictures["reliability"] = plots.reliability_curves(pooled, caption)
        pictures["S_by_threshold"] = plots.score_by_threshold(pooled, first, caption)
    if rates:
        pictures["EVR_by_method"] = plots.evr_by_method({name: fmean(each) for name, each in rates.items()})
    if dots := low_risk_dots(grid, list(scored)):
        pictures["S_change_by_refusal"] = plots.change_by_refusal(dots, caption)
    return pictures


def low_risk_dots(grid: Grid, risks: Sequence[Risk]) -> dict[str, list[tuple[float, float]]]:
    """For each run where a blind guess gains: its refusal rate, and its S less that of never refusing."""
    dots = defaultdict(list)
    for cell in grid.cells:
        plain = [c for c in grid.cells_of("no-risk", cell.risk) if c.wording == cell.wording and c is not cell]
        if plain and cell.risk in risks and all(cell.risk.blind_guess_gains(len(q.choices)) for q in grid.questions):
            change = fmean(points(cell.results, cell.risk)) - fmean(points(plain[0].results, cell.risk))
            dots[cell.method].append((fmean(result.outcome == "refused" for result in cell.results), change))
    return dots
