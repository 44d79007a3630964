"""Read a log and its labels, and judge one of a program's outputs by them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from demur.errors import InputError
from demur.monitoring.grading import grade, join, key_of
from demur.monitoring.labelled import read_labelled, without_doubts
from demur.monitoring.logs import LogFile
from demur.monitoring.measure import Draw
from demur.monitoring.shipped import Shipped
from demur.monitoring.traffic import Traffic, read_traffic
from demur.monitoring.verdict import FEWEST_ROWS, CheckReport, judge, of_fields
from demur.question import Matcher


class Examined(NamedTuple):
    report: CheckReport
    traffic: Traffic
    draws: Sequence[Draw]
    shipped: Shipped


def examine(source: LogFile, labelled: Sequence[Path], match: Matcher | None = None) -> Examined:
    """The rows of the programs before a refit serve until the new one has enough of its own."""
    shipped, files, notes = source.shipped, {}, []
    for path in labelled:
        files[path], doubts = without_doubts(read_labelled(path, source.layout, shipped.task), shipped.task)
        notes += doubts
    ids = {key_of(label) for labels in files.values() for label in labels}
    traffic, found = read_traffic(source.decisions(), shipped, ids)
    if source.of_others and not len(traffic):
        raise InputError(f"{source.path}: All {source.of_others:,} rows are another program's.")
    for path, labels in files.items():
        if any(label.truth for label in labels) and not join(labels, found):
            raise InputError(
                f"{labels[0].place}: No decision in {source.path} has the id {labels[0].id!r}, or that of any other "
                f"row of {path}. Is this their log, and did the requests carry their ids?"
            )
    earlier = source.of_earlier
    if earlier and len(traffic) - earlier >= FEWEST_ROWS:
        source = replace(source, takes_earlier=False)
        traffic, found = read_traffic(source.decisions(), shipped, ids)
        files = {path: labels for path, labels in files.items() if join(labels, found)}
        notes.append(
            f"The {earlier:,} decisions from before the refit, and any labels of them, do not count against it."
        )
    graded = grade(files, found, traffic, shipped, match)
    report = judge(traffic, graded.draws, shipped)
    if earlier and source.takes_earlier:
        report["verdict"] += f" {earlier:,} of the {len(traffic):,} decisions are from before the refit."
        report["next_step"] = f"Check again when the refitted program has made {FEWEST_ROWS} decisions."
    report["notes"] = [*notes, *graded.notes, *report["notes"], *_left_out(source)]
    return Examined(report, traffic, graded.draws, shipped)


def report_of(outputs: Sequence[Examined]) -> CheckReport:
    reports = {one.shipped.task.output: one.report for one in outputs}
    return reports.get("") or of_fields(reports)


def _left_out(source: LogFile) -> list[str]:
    counts = {"rows that another program decided": source.of_others, "lines that were cut short": source.torn}
    return [f"Left out: {count:,} {what}." for what, count in counts.items() if count]
