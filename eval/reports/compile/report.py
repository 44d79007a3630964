"""What a compile found, as report.json, predictions.csv and report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from demur.eval.reports import plots, verdict
from demur.eval.reports.cascade import cascade_table
from demur.eval.reports.compile.notes import memory_notes, testing_notes
from demur.eval.reports.compile.routing import first_screen, routing_report, routing_tables
from demur.eval.reports.compile.tables import field_tables, main_table, page_tables, risk_in_words
from demur.eval.reports.files import REPORT_FORMAT, Section, as_json, page, rendered, write_together
from demur.eval.reports.tables import reasoning_caption
from demur.eval.scoring.intervals import rows_to_settle
from demur.eval.scoring.runner import PREDICTION_COLUMNS, Result
from demur.eval.scoring.score import (
    always_answering,
    by_label,
    comparison,
    headline,
    independent,
    over_refusing,
    point_range,
    points,
    score,
    where_both_ran,
)
from demur.models.estimate import spending
from demur.models.model import Model
from demur.models.prices import price_of
from demur.programs.program import Program
from demur.reports import CompileReport, Difference, Example, RunFields
from demur.risk import Risk
from demur.spreadsheet import as_csv

Results = Mapping[str, Sequence[Result]]


def held_out_report(run: RunFields, results: Results, program: Any, risk: Risk, model: Model) -> CompileReport:
    """`run` holds the settings, the split and the search. `program` may be its chain alone."""
    chain = getattr(program, "chain", program)
    every_row, results = results["compiled"], on_shared_rows(results)
    compiled = results["compiled"]
    methods = {name: score(found, risk, price_of(model.card)) for name, found in results.items()}
    differences = {name: comparison([compiled], [found], risk) for name, found in results.items() if name != "compiled"}
    more = _questions_to_settle(results, differences.get("chain"), risk)
    notes, gains = verdict.outlook(more), None
    if "unfair" in run:
        notes = [verdict.unfair_note(run["unfair"])]
        differences.pop("previous", None)
    if "previous" in differences:
        notes.insert(0, verdict.against_previous(differences["previous"], len({r.question for r in compiled})))
    if run.get("weighted"):
        notes.append(verdict.weighted_note(len({result.question for result in compiled}), len(compiled)))
    if "stakes" in run:
        notes.append(f"Each row is decided and scored at its own payoffs, from {run['stakes']}.")
    notes += testing_notes(run)
    if "memory" in run:
        on_test = (
            comparison([results.get("uncapped", compiled)], [results["memory"]], risk) if "memory" in results else None
        )
        notes += memory_notes(run["memory"], on_test)
    if "frequent" in run and run["frequent"]["questions"]:
        notes.append(verdict.frequent_note(run["frequent"]))
    if caps := run.get("caps"):
        notes += [*caps["notes"], verdict.under_caps(methods["compiled"], differences["uncapped"])]
    if run.get("call_cost") or run.get("model_cost"):
        for fields in methods.values():
            fields.setdefault("after_call_cost", headline(fields))
        cost = fmean(result.cost for result in compiled)
        notes.append(f"These figures are after the cost of the calls, which is {cost:.3g} for one of its decisions.")
    notes += [f"On the validation split: {warning}" for warning in run.get("warnings", ())]
    if "calibrated" in results and "chain" in results:
        gains = {
            "calibration": comparison([results["calibrated"]], [results["chain"]], risk),
            "demonstrations": comparison([results.get("uncapped", compiled)], [results["calibrated"]], risk),
        }
        has_demos = any(step.demos for step in chain.predictors())
        notes.append(verdict.attribution(gains, has_demos=has_demos, is_baseline=run["search"]["chosen"] == 1))
    for name, found in differences.items():
        notes += verdict.failures_note("compiled", name, found)
    if causes := [result.error for found in results.values() for result in found if result.error]:
        notes.append(f"{len(causes)} decisions failed. The first: {causes[0]}")
    if run["search"]["ran_out_of_calls"]:
        notes.append("The cap on calls or cost ended the search early; this is the best program found by then.")
    if run["data"] == "starter":
        notes.append(verdict.STARTER_NOTE)

    answering = always_answering(compiled, risk)
    versus_answering = comparison([compiled], [answering], risk)
    refusing = fmean(result.earned(risk, "refused") for result in compiled)
    sentence = verdict.verdict(
        methods["compiled"],
        differences.get("chain") or differences.get("module"),
        refusing / risk.unit,
        bool(run.get("caps")),
        None if "module" in results else versus_answering,
        over_refusing(compiled, risk),
        "the module as it came" if "module" in results else "the hand-written chain",
        differences.get("stepwise"),
        "field" if chain.task.fields else "question",
    )
    report: CompileReport = {
        "format": REPORT_FORMAT,
        **run,  # type: ignore[typeddict-item]  # mypy wants even the optional fields beside **
        "split": {**run["split"], "test": len(compiled)},
        "calls": model.meter.paid.calls,
        "usage": spending(model),
        "methods": methods,
        "refuse_everything": {"S": refusing / risk.correct if risk.has_score else None, "payoff": refusing},
        "answer_everything": score(answering, risk, price_of(model.card)),
        "compiled_minus": differences,
        "gains": gains,
        "verdict": sentence,
        "more_test_questions": more,
        "notes": notes,
        "labels": by_label(every_row, list(chain.task.labels)),
        "examples": _examples(compiled),
    }
    if chain.task.vocabulary:
        report["routing"] = routing_report(every_row, risk)
    if len(every_row) > len(compiled):
        report["all_test_rows"] = score(every_row, risk, price_of(model.card))
        notes.append(verdict.all_rows_note(report["all_test_rows"]))
    return report


def on_shared_rows(results: Results) -> Results:
    shared = min(map(len, results.values()))
    return {name: found[:shared] for name, found in results.items()}


def summary_html(report: CompileReport) -> str:
    lines = [report["routing"]["summary"]] if "routing" in report else []
    return rendered("summary.html", lines=[*lines, report["verdict"], *report["notes"]], table=main_table(report))


def write_outputs(
    out: Path, program: Program, report: CompileReport, results: Results, risk: Risk
) -> tuple[list[Path], dict[str, bytes]]:
    """The four files, and the pictures that are in the page."""
    caption = reasoning_caption(report["reasoning"]) * ("chain" in results)
    pictures = {
        "S_by_method": plots.score_by_method({risk: report["methods"]}, caption, headline(report["refuse_everything"])),
        "reliability": plots.reliability_curves(on_shared_rows(results), caption),
        "S_by_threshold": plots.score_by_threshold(on_shared_rows(results), risk, caption),
    }
    routes = "routing" in report
    sections = [Section(routing_tables(report), {})] if routes else []
    sections += [Section(field_tables(report), {})] if "fields" in report else []
    if cascade := report.get("cascade"):
        costs = {"payoff_by_cost": plots.payoff_by_cost(cascade, risk)}
        sections.append(Section([cascade_table(cascade, risk)], costs))
    sections.append(Section(page_tables(report), pictures))
    first = first_screen(report, results["compiled"], risk) if routes else None
    source = report["model"] if program.calls_a_model else "a memory"
    title = f"demur: {source} on {report['test_data'] or report['data']} at {risk_in_words(report)}"
    has_fields = "fields" in report
    predictions = (
        [name, *result.as_row(), *[result.question.output] * has_fields]
        for name, found in results.items()
        for result in found
    )
    state = program.dump_state()
    report["program_checksum"] = state["checksum"]
    texts = {
        "program.json": as_json(state),
        "report.json": as_json(report),
        "predictions.csv": as_csv([["method", *PREDICTION_COLUMNS, *["field"] * has_fields], *predictions]),
        "report.html": page(title, report["verdict"], report["notes"], sections, first, report.get("prompts", [])),
    }
    return write_together(out, texts), {name: png for section in sections for name, png in section.pictures.items()}


def _questions_to_settle(results: Results, versus_chain: Difference | None, risk: Risk) -> dict[str, int]:
    """For each open comparison that more questions like these would close, how many."""
    ours, (worst, best) = points(results["compiled"], risk), point_range(risk, *results.values())
    more = {}
    if versus_chain and not verdict.direction(versus_chain):
        [first], [second] = where_both_ran([results["compiled"]], [results["chain"]])
        gaps = [a - b for a, b in zip(points(first, risk), points(second, risk), strict=True)]
        more["the hand-written chain"] = (
            rows_to_settle(gaps, worst - best, best - worst, 0, independent(first)) if gaps else None
        )
    if not verdict.direction(gain := over_refusing(results["compiled"], risk)):
        refusing = fmean(ours) - gain["mean"]
        more["refusing everything"] = rows_to_settle(ours, worst, best, refusing, independent(results["compiled"]))
    return {rival: rows for rival, rows in more.items() if rows}


def _examples(results: Sequence[Result]) -> list[Example]:
    """The first decision of each outcome, so that a mistake is shown if there was one."""
    firsts = list({result.outcome: result for result in reversed(results)}.values())
    shown = sorted(
        [*firsts, *(result for result in results[:3] if result not in firsts)][: max(3, len(firsts))],
        key=lambda r: r.outcome,
    )
    return [
        {
            "id": result.question.id,
            "gold": result.question.answer,
            "best_guess": result.best_guess,
            "confidence": result.confidence,
            "action": result.action,
            "outcome": result.outcome,
            "error": result.error,
            "question": f"{result.question.output}: {result.question.question[:300]}".removeprefix(": "),
            "reason": result.error or result.reason,
            "guess_is_right": result.guess_is_right,
        }
        for result in shown
    ]
