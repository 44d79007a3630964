"""From a log and its labels to a status, with the figures behind it and the next step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired

import numpy as np
from typing_extensions import TypedDict

from demur.monitoring import measure
from demur.monitoring.drift import Change, find_changes, is_sorted
from demur.monitoring.measure import Draw
from demur.monitoring.shipped import Shipped
from demur.monitoring.traffic import Traffic
from demur.programs.caps import as_percent
from demur.reports import Interval, Verdict

FEWEST_ROWS = 100  # for "ok". A plain change shows in fewer.
BLIND_SPOT = "Without labels, a model that has become wrong while staying sure cannot be seen."

Status = Literal["ok", "drift", "broken", "unknown"]
WORST_FIRST = ("broken", "drift", "unknown", "ok")


class Figures(TypedDict):
    """`payoff` is the mean over all rows, in the units of the payoffs. `error_rate` is among the answers."""

    payoff: float | None
    coverage: float | None
    error_rate: float | None


class Measured(TypedDict):
    payoff: float
    interval: Interval
    error_rate: float | None
    error_interval: Interval | None
    labels: int
    rows: int  # of the log, that the labels were drawn from
    evidence: dict[str, float]  # against the `promise` and the `error_cap`; 20 is proof


class Drift(TypedDict):
    kind: str
    size: float
    rows: int
    text: str


class CheckReport(Verdict):
    status: Status
    rows: int
    expected: Figures
    measured: Measured | None
    promised: Figures | None
    drift: list[Drift]
    next_step: str
    fields: NotRequired[dict[str, Any]]  # a report for each of several outputs; the figures above are the worst one's


def judge(traffic: Traffic, draws: Sequence[Draw], shipped: Shipped) -> CheckReport:
    changes, measured, promise = find_changes(traffic, shipped), measured_by(traffic, draws, shipped), shipped.promise
    drift = [Drift(kind=one.kind, size=float(one.size), rows=one.rows, text=_in_words(one)) for one in changes]
    drift += _below_people(traffic, draws, measured)
    breaches = _breaches(measured, traffic, shipped) if measured else []
    status: Status
    if breaches:
        status, verdict = "broken", " ".join(breaches)
    elif drift:
        status, verdict = "drift", "The traffic has changed. " * bool(changes) + drift[0]["text"]
    elif len(traffic) < FEWEST_ROWS:
        status, verdict = "unknown", f"{len(traffic):,} decisions are too few to tell. It takes {FEWEST_ROWS}."
    else:
        labels = f", and {measured['labels']:,} labels show no broken promise" if measured else ""
        status, verdict = "ok", f"No change that matters shows in {len(traffic):,} decisions{labels}."
    notes = [one["text"] for one in drift[status == "drift" :]] + _limits(traffic, bool(draws), measured, shipped)
    return {
        "status": status,
        "verdict": verdict,
        "rows": len(traffic),
        "expected": expected_of(traffic),
        "measured": measured,
        "promised": Figures(payoff=promise.payoff, coverage=promise.coverage, error_rate=promise.error_rate)
        if promise
        else None,
        "drift": drift,
        "notes": notes,
        "next_step": _next_step(status, changes, bool(measured), shipped),
    }


def of_fields(reports: Mapping[str, CheckReport]) -> CheckReport:
    """The report of the field that most needs attention, with the others'."""
    worst = min(reports, key=lambda name: WORST_FIRST.index(reports[name]["status"]))
    alike = [name for name, one in reports.items() if one["verdict"] == reports[worst]["verdict"]]
    holders = defaultdict(list)
    for name, one in reports.items():
        for note in [*[f"{one['status']}: {one['verdict']}"] * (name not in alike), *one["notes"]]:
            holders[note].append(name)
    notes = [note if len(names) == len(reports) else f"{', '.join(names)}: {note}" for note, names in holders.items()]
    verdict = f"{', '.join(alike)}: {reports[worst]['verdict']}"
    return {**reports[worst], "verdict": verdict, "notes": notes, "fields": dict(reports)}


def expected_of(traffic: Traffic) -> Figures:
    """From the confidences alone, as NannyML's CBPE does."""
    if not len(traffic):
        return {"payoff": None, "coverage": None, "error_rate": None}
    errors = 1 - traffic.confidence[traffic.answered]
    return {
        "payoff": float(traffic.expected.mean()),
        "coverage": float(traffic.answered.mean()),
        "error_rate": float(errors.mean()) if len(errors) else None,
    }


def measured_by(traffic: Traffic, draws: Sequence[Draw], shipped: Shipped) -> Measured | None:
    if not draws or not (payoff := measure.payoff(traffic, draws)):
        return None
    errors, covered = measure.error_rate(traffic, draws), np.zeros(len(traffic), dtype=bool)
    evidence = {"promise": measure.against_the_promise(traffic, draws, shipped.promise)}
    if shipped.caps.max_error is not None:
        evidence["error_cap"] = measure.against_the_cap(traffic, draws, shipped.caps.max_error)
    # Either test gives `broken`, so they divide its chance of a false alarm.
    evidence = {claim: shipped.share * found / len(evidence) for claim, found in evidence.items()}
    for draw in draws:
        covered[draw.frame] = True
    return {
        "payoff": payoff.mean,
        "interval": [payoff.low, payoff.high],
        "error_rate": errors.mean if errors else None,
        "error_interval": [errors.low, errors.high] if errors else None,
        "labels": sum(int(np.sum(~np.isnan(draw.wrong))) for draw in draws),
        "rows": int(covered.sum()),
        "evidence": evidence,
    }


def _below_people(traffic: Traffic, draws: Sequence[Draw], measured: Measured | None) -> list[Drift]:
    """That is never `ok`, even before the labels prove it."""
    rows = np.unique([at for draw in draws for at in range(len(traffic))[draw.frame]]) if measured else slice(None)
    if not len(counted := traffic[rows]) or (not measured and len(counted) < FEWEST_ROWS):
        return []
    payoff, people = measured["payoff"] if measured else float(counted.expected.mean()), float(counted.refusing.mean())
    source = "labels" if measured else "confidences"
    text = f"By the {source}, it earns {payoff:z.2f}, where people alone get {people:z.2f}."
    return [Drift(kind="payoff", size=people - payoff, rows=len(counted), text=text)] * (payoff < people - 1e-9)


def _breaches(measured: Measured, traffic: Traffic, shipped: Shipped) -> list[str]:
    found, evidence = [], measured["evidence"]
    if measure.is_proof(evidence.get("error_cap", 0)):
        found.append(f"The labels show that errors among the answers have passed {as_percent(shipped.caps.max_error)}.")
    is_above_people = shipped.promise and shipped.promise.at_least >= traffic.refusing.mean()
    if measure.is_proof(evidence["promise"]) and shipped.promise and not is_above_people:
        found.append("The labels show that the program earns less than people alone.")
    elif measure.is_proof(evidence["promise"]) and shipped.promise and traffic.usual_risk.all():
        found.append(f"The labels show that the payoff has fallen below the {shipped.promise.payoff:z.2f} promised.")
    elif measure.is_proof(evidence["promise"]):
        found.append("The labels show that mistakes cost more than the confidences promise.")
    return found


def _in_words(change: Change) -> str:
    if change.kind in ("unfamiliar", "less sure", "surer"):
        return f"Of the last {change.rows:,} rows, {change.detail}, beyond the share {change.baseline}."
    return f"In the last {change.rows:,} rows, {change.detail} {change.baseline}".rstrip() + "."


def _limits(traffic: Traffic, has_labels: bool, measured: Measured | None, shipped: Shipped) -> list[str]:
    notes = []
    if not shipped.reference:
        notes.append(
            f"This {shipped.kind} holds no reference figures, so its latest rows are compared only with the log's "
            "first. A change from before the log began cannot be seen. Fit it again to add them."
        )
    if measured and not shipped.promise:
        notes.append("No report.json beside it promises a payoff, so the labels are held against its confidences.")
    if is_sorted(traffic):
        notes.append(
            "The log seems sorted by label or confidence, and not by time, so it was compared only as a whole."
        )
    if shipped.promise and (others := int(np.sum(~traffic.usual_risk))):
        notes.append(f"{others:,} rows had other payoffs than {shipped.risk}, which the promised figures are for.")
    if failed := int(traffic.failed.sum()):
        notes.append(f"{failed:,} decisions failed. Each counts as the worst payoff.")
    if has_labels and not measured:
        notes.append(f"Measuring takes at least {measure.FEWEST_LABELS} labelled answers.")
    if measured and measured["rows"] < len(traffic):
        notes.append(f"The labels speak for {measured['rows']:,} of the rows, and say nothing of the others.")
    return notes if measured else [*notes, BLIND_SPOT]


def _next_step(status: Status, changes: Sequence[Change], is_measured: bool, shipped: Shipped) -> str:
    refit = (
        "Calibrate again, on recent results." if shipped.policy else "Refit on the labels, with `demur compile --from`."
    )
    if shipped.task.output or shipped.task.tags:
        refit = "Compile again, with recent labelled rows."
    if status == "unknown":
        return "Check again when the log has grown."
    if status == "broken":
        return refit
    if any(change.kind == "failures" for change in changes):
        return "Find out why calls fail: the log's `error` column gives the causes."
    if status == "drift":
        return refit if is_measured else "Label a sample with `demur label`, to see what the change costs."
    return (
        "Nothing now. Label a fresh sample from time to time." if is_measured else "Label a sample with `demur label`."
    )
