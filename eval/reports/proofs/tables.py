"""The tables of a report on proofs, and its verdict."""

from collections.abc import Sequence

from demur.data.proof_rows import GROUPS
from demur.eval.reports.policy import answering_table
from demur.eval.reports.proofs.analyses import ACCURACIES, PLAIN, UNFINISHED
from demur.eval.reports.tables import UNDEFINED, Fields, Table, gap, percent
from demur.eval.reports.verdict import direction
from demur.proofs.grading import FAULTS
from demur.reports import ProofAnalyses
from demur.risk import Risk


def runs_table(report: ProofAnalyses) -> Table:
    return _accuracy_table("Accuracy of labels and proofs", report["runs"], GROUPS)


def checking_table(report: ProofAnalyses) -> Table:
    several = [(f"{row['model']}: ", row) for row in report["checking"]] if len(report["checking"]) > 1 else []
    rows = {
        prefix + name: fields
        for prefix, row in [("", report["checking_all"]), *several]
        for name, fields in (("always answer", row["always"]), ("only on a checked proof", row["on_a_checked_proof"]))
    }
    caption = "A checked proof is valid and ends in the answer given. Neither the gold proof nor the label is used."
    return answering_table(f"What checking earns at risk {report['risk']}", rows, Risk.parse(report["risk"]), caption)


def variants_table(report: ProofAnalyses) -> Table:
    rows = [[row["model"], row["variant"], row["n"], *(gap(row[a]) for a in ACCURACIES)] for row in report["variants"]]
    columns = ["Model", "Variant", "Problems", "Label", "Valid proof", "Strict proof"]
    return Table("Each variant minus the plain prompt", columns, rows, "Paired differences, with 95% intervals.", 2)


def detail_tables(report: ProofAnalyses) -> list[Table]:
    faults = report["faults"]
    canonical = ", ".join(f"{row['model'] or 'all'} {percent(row['canonical_steps'])}" for row in faults)
    kinds = Table(
        "Proofs with each kind of step",
        ["Model", "Proofs", "Count", *map(str.capitalize, FAULTS)],
        [
            [row["model"], side, row[side]["n"], *(_share(row[side][fault]) for fault in FAULTS)]
            for row in faults
            for side in ("right", "wrong")
        ],
        f"A right proof is a valid one. An unparsed step counts as invalid. Steps that are canonical: {canonical}.",
        2,
    )
    firsts = (*FAULTS, UNFINISHED)
    first = Table(
        "The first non-canonical step of wrong proofs",
        ["Model", "Count", *map(str.capitalize, firsts)],
        [[row["model"], row["first"]["n"], *(_share(row["first"][fault]) for fault in firsts)] for row in faults],
        "None: every step is canonical, but the proof stops short of the goal.",
    )
    return [
        _accuracy_table("By model", report["by_model"], ["model"]),
        _accuracy_table("By hops", report["by_hops"], ["model", "hops"]),
        _accuracy_table("By ontology", report["by_ontology"], ["model", "ontology"]),
        kinds,
        first,
        *([variants_table(report)] if report["variants"] else []),
    ]


def verdict(report: ProofAnalyses) -> str:
    gain = report["checking_all"]["gain"]
    finding = {
        1: "answering only on a checked proof earns more than always answering",
        -1: "answering only on a checked proof earns less than always answering",
        0: "the data cannot tell answering only on a checked proof from always answering",
    }[direction(gain)]
    replies = "1 reply" if report["n"] == 1 else f"{report['n']:,} replies"
    return f"On {replies} at risk {report['risk']}, {finding}: {gap(gain)}."


def _accuracy_table(title: str, rows: Sequence[Fields], groups: Sequence[str]) -> Table:
    # A column that would be empty, or would only say "plain", is left out.
    heads = [name for name in groups if any(row[name] not in ("", PLAIN) for row in rows)]
    return Table(
        title,
        [*map(str.capitalize, heads), "Count", "Label", "Valid proof", "Strict proof", "Failed"],
        [
            [*(row[name] for name in heads), row["n"], *(_share(row[a]) for a in ACCURACIES), row["failed"]]
            for row in rows
        ],
        "Ranges are 95% intervals. A failed call counts as wrong.",
        len(heads),
    )


def _share(rate: Fields | None) -> str:
    return UNDEFINED if rate is None else "{:.0%} ({:.0%}–{:.0%})".format(rate["rate"], *rate["interval"])
