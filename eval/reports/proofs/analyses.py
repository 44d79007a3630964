"""The analyses of PrOntoQA, as figures: accuracy of labels and of proofs, kinds of fault, and what checking earns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from demur.data.proof_rows import GROUPS, Graded
from demur.eval.scoring.answering import answering_fields, row_points
from demur.eval.scoring.intervals import mean_interval, paired_interval
from demur.eval.scoring.score import point_range
from demur.proofs.grading import FAULTS
from demur.reports import Checking, ProofAnalyses
from demur.risk import Risk

ACCURACIES = {"label": "label_correct", "valid": "valid", "strict": "strict"}
PLAIN = "plain"
UNFINISHED = "none"  # a proof that has no fault, but stops short of the goal


def analyse(graded: Sequence[Graded], risk: Risk) -> ProofAnalyses:
    """Only `runs` and `variants` look at variants, which put the same problems again and so add no new ones."""
    plain = [one for one in graded if one.row["variant"] in ("", PLAIN)] or graded
    return {
        "risk": str(risk),
        "n": len(plain),
        "runs": _accuracies(graded, GROUPS),
        "by_model": _accuracies(plain, ["model"]),
        "by_hops": _accuracies(plain, ["model", "hops"]),
        "by_ontology": _accuracies(plain, ["model", "ontology"]),
        "faults": [names | _faults(group) for names, group in _grouped(plain, ["model"])],
        "checking": [
            {"model": names["model"], **_checking(group, risk)} for names, group in _grouped(plain, ["model"])
        ],
        "checking_all": _checking(plain, risk),
        "variants": _variants(graded),
    }


def rate(flags: Iterable[object]) -> dict[str, Any] | None:
    values = [float(bool(flag)) for flag in flags]
    return {"rate": sum(values) / len(values), "interval": list(mean_interval(values, 0, 1))} if values else None


def _grouped(graded: Iterable[Graded], by: Sequence[str]) -> list[tuple[dict[str, Any], list[Graded]]]:
    groups = defaultdict(list)
    for one in graded:
        groups[tuple(one.row[name] for name in by)].append(one)
    keys = sorted(groups, key=lambda key: [str(part).zfill(9) if str(part).isdigit() else part for part in key])
    return [(dict(zip(by, key, strict=True)), groups[key]) for key in keys]


def _accuracies(graded: Sequence[Graded], by: Sequence[str]) -> list[dict[str, Any]]:
    return [
        names
        | {"n": len(group), "failed": sum(bool(one.row["error"]) for one in group)}
        | {"unparsed": sum(bool(one.grade.unparsed) for one in group)}
        | {name: rate(getattr(one.grade, flag) for one in group) for name, flag in ACCURACIES.items()}
        for names, group in _grouped(graded, by)
    ]


def _faults(graded: Sequence[Graded]) -> dict[str, Any]:
    """A right proof is a valid one. Failed calls have no proof, and are left out."""
    grades = [one.grade for one in graded if not one.row["error"]]
    right, wrong = ([grade for grade in grades if grade.valid == wanted] for wanted in (True, False))
    steps = [not step.faults for grade in grades for step in grade.steps]
    return {
        "canonical_steps": sum(steps) / len(steps) if steps else None,
        **{
            name: {"n": len(side)}
            | {fault: rate(any(fault in step.faults for step in grade.steps) for grade in side) for fault in FAULTS}
            for name, side in (("right", right), ("wrong", wrong))
        },
        "first": {"n": len(wrong)}
        | {
            fault: rate((grade.first_fault or UNFINISHED) == fault for grade in wrong)
            for fault in (*FAULTS, UNFINISHED)
        },
    }


def _checking(graded: Sequence[Graded], risk: Risk) -> Checking:
    """Always answering against answering only on a checked proof. A failed call is paid as a failure in both."""
    right = np.array([one.grade.label_correct for one in graded])
    checked = np.array([one.grade.checked for one in graded])
    failed = np.array([bool(one.row["error"]) for one in graded])
    points, fields = [], {}
    for name, answered in (("on_a_checked_proof", checked), ("always", ~failed)):
        fields[name] = answering_fields(right, answered, risk, failed)
        points.append(row_points(right, answered, risk, failed).tolist())
    gain = list(paired_interval(points[0], points[1], *point_range(risk)))
    return {
        "on_a_checked_proof": fields["on_a_checked_proof"],
        "always": fields["always"],
        "n": len(graded),
        "gain": {"mean": float(np.mean(np.subtract(points[0], points[1]))), "interval": gain},
    }


def _variants(graded: Sequence[Graded]) -> list[dict[str, Any]]:
    """Each variant minus the plain prompt, on the same problems."""

    def problem(one: Graded) -> tuple[str, ...]:
        return one.row["model"], one.row["context"], one.row["query"]

    plain = {problem(one): one.grade for one in graded if one.row["variant"] == PLAIN}
    others = (one for one in graded if one.row["variant"] != PLAIN and problem(one) in plain)
    rows = []
    for names, group in _grouped(others, ["model", "variant"]):
        row = names | {"n": len(group)}
        for name, flag in ACCURACIES.items():
            gaps = [getattr(one.grade, flag) - getattr(plain[problem(one)], flag) for one in group]
            row[name] = {"mean": sum(gaps) / len(gaps), "interval": list(mean_interval(gaps, -1, 1))}
        rows.append(row)
    return rows
