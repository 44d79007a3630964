"""The report on several outputs: all fields together, each by itself, and whole records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, cast

from demur.eval.reports.compile.report import Results, held_out_report
from demur.eval.reports.compile.routing import PER, ranged
from demur.eval.reports.tables import gap
from demur.eval.reports.verdict import direction
from demur.eval.scoring.intervals import mean_interval
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import always_answering, independent
from demur.models.model import Model
from demur.programs.record import Record
from demur.reports import CompileReport, FieldReport, RecordsReport, RunFields
from demur.risk import Risk

WHOLE = "whole records"


def pooled(by_field: Mapping[str, Results], record: Record, shared: int, records: Sequence[Result]) -> dict[str, Any]:
    """Each method's results on every field of the first `shared` records, in order, and each with its own payoffs."""
    order = [name for one in records[:shared] for name in one.fields or ()]
    risks = {name: Risk.parse(chain.risk) for name, chain in record.fields.items()}
    every = {}
    for method in by_field[order[0]]:
        left = {name: iter(results[method]) for name, results in by_field.items()}
        results = (next(left[name]) for name in order)
        every[method] = [replace(one, priced=one.stakes(risks[one.question.output])) for one in results]
    return every


def whole_records(results: Sequence[Result]) -> list[Result]:
    """The same guesses and probabilities, where a record goes through whole if that pays on average, or not at all."""
    gains = defaultdict[tuple[str, str], float](float)
    for one in results:
        assert one.priced
        gain = one.priced.expected_payoff(0 if one.error else one.confidence or 0) - one.priced.refuse
        gains[one.question.id, one.question.question] += gain
    return [
        one if one.error or gains[one.question.id, one.question.question] > 0 else replace(one, outcome="refused")
        for one in always_answering(results)
    ]


def fields_report(
    run: RunFields,
    runs: Mapping[str, RunFields],
    every: Results,
    by_field: Mapping[str, Results],
    records: Sequence[Result],
    record: Record,
    model: Model,
) -> CompileReport:
    report = held_out_report(run, every, record, Risk.parse(record.risk), model)
    report["split"]["test"] = len({(one.question.id, one.question.question) for one in every["compiled"]})
    report["fields"] = {
        name: _field_report(runs[name], by_field[name], its, model) for name, its in record.fields.items()
    }
    report["records"] = _records_report(records, len(record.fields))
    over_whole = report["compiled_minus"][WHOLE]
    noise = "" if direction(over_whole) else ", which is within noise"
    first = [report["records"]["summary"], f"Deciding by field adds {gap(over_whole)} to whole records{noise}."]
    report["notes"] = [*first, *dict.fromkeys([*report["notes"], *_notes_of(report["fields"], runs)])]
    return report


def _field_report(run: RunFields, results: Results, chain: Any, model: Model) -> FieldReport:
    if not all(results.values()):
        return {"risk": run["risk"], "verdict": "No test row has this field, so it is not measured.", "notes": []}
    whole = held_out_report(run, results, chain, Risk.parse(chain.risk), model)
    return cast(FieldReport, {name: part for name, part in whole.items() if name in FieldReport.__annotations__})


def _notes_of(fields: Mapping[str, FieldReport], runs: Mapping[str, RunFields]) -> list[str]:
    """Those on a memory and on caps, which the fields have and the whole has not. One that all have is given once."""
    holders = defaultdict(list)
    for name, field in fields.items():
        for note in field["notes"] if runs[name].get("memory") or runs[name]["caps"] else ():
            holders[note].append(name)
    notes = [note if len(names) == len(fields) else f"{', '.join(names)}: {note}" for note, names in holders.items()]
    unmeasured = [name for name, field in fields.items() if "methods" not in field]
    return notes + [f"No test row has {', '.join(unmeasured)}, so nothing is measured there."] * bool(unmeasured)


def _records_report(records: Sequence[Result], fields: int) -> RecordsReport:
    def mean(values: Sequence[float], most: float, per: float) -> tuple[float, list[float]]:
        return per * fmean(values), [per * end for end in mean_interval(values, 0, most, independent(records))]

    untouched, its_interval = mean([not record.to_review for record in records], 1, 1)
    to_review = mean([record.to_review for record in records], fields, PER)
    wrong = mean([record.outcome == "wrong" for record in records], 1, PER)
    return {
        "summary": (
            f"Of every {PER:,} records, nobody touches {ranged(PER * untouched, [PER * end for end in its_interval])}, "
            f"and {ranged(*wrong)} of those have a wrong field. People review {ranged(*to_review)} of the "
            f"{PER * fields:,} fields."
        ),
        "n": len(records),
        "untouched": untouched,
        "untouched_interval": its_interval,
        "to_review": to_review[0],
        "to_review_interval": to_review[1],
        "untouched_with_errors": wrong[0],
        "untouched_with_errors_interval": wrong[1],
    }
