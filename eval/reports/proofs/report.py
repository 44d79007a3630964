"""A report on graded proofs, as report.json, proofs.jsonl and report.html."""

import json
from collections.abc import Sequence
from pathlib import Path

from demur.data.proof_rows import Graded
from demur.eval.reports.files import REPORT_FORMAT, Section, as_json, page, write_together
from demur.eval.reports.proofs import tables as proof_tables
from demur.eval.reports.proofs.analyses import analyse
from demur.reports import ProofReport
from demur.risk import Risk


def build_report(graded: Sequence[Graded], risk: Risk) -> ProofReport:
    report, notes = analyse(graded, risk), []
    if causes := [one.row["error"] for one in graded if one.row["error"]]:
        notes.append(f"Failed calls: {len(causes)}. The first: {causes[0]}")
    if unread := [one.grade.unparsed[0] for one in graded if one.grade.unparsed]:
        notes.append(f"Rows with a sentence that could not be read: {len(unread)}. The first: {unread[0][:200]}")
    if silent := sum(one.grade.label is None and not one.row["error"] for one in graded):
        notes.append(f"Replies that say neither true nor false, which count as wrong: {silent}.")
    if unsettled := sum(one.grade.expected_label is None for one in graded):
        notes.append(f"Queries with no gold_label that the context does not settle, which count as wrong: {unsettled}.")
    if torn := sum(bool(one.grade.contradiction) for one in graded):
        notes.append(f"Contexts that contradict themselves, where no proof counts as checked: {torn}.")
    return {"format": REPORT_FORMAT, **report, "verdict": proof_tables.verdict(report), "notes": notes}


def write_outputs(out: Path, report: ProofReport, graded: Sequence[Graded]) -> tuple[list[Path], dict[str, bytes]]:
    from demur.eval.reports.proofs.plots import pictures_of  # Matplotlib takes a second to import

    pictures = pictures_of(report)
    sections = [
        Section([proof_tables.runs_table(report)], pictures),
        Section([proof_tables.checking_table(report), *proof_tables.detail_tables(report)], {}),
    ]
    texts = {
        "report.json": as_json(report),
        "proofs.jsonl": "".join(json.dumps(one.row | one.grade.as_dict()) + "\n" for one in graded),
        "report.html": page("demur: proofs checked step by step", report["verdict"], report["notes"], sections),
    }
    return write_together(out, texts), pictures
