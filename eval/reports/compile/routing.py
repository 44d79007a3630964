"""For a task with fixed labels: what a manager of the queue needs to know."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from demur.eval.reports.compile.tables import label_table
from demur.eval.reports.tables import Table, number, percent
from demur.eval.scoring.intervals import mean_interval
from demur.eval.scoring.runner import Result
from demur.eval.scoring.score import independent, over_refusing
from demur.reports import CompileReport, Confusion, RoutingReport
from demur.risk import Risk

PER = 1000
MOST_CONFUSIONS = 10
MOST_LABELS_FIRST = 20  # a longer table of them would push the others out of sight


def routing_report(results: Sequence[Result], risk: Risk) -> RoutingReport:
    def count(flags: list[bool]) -> tuple[float, list[float]]:
        return PER * sum(flags) / len(flags), [PER * end for end in mean_interval(flags, 0, 1, independent(results))]

    automated, automated_interval = count([result.action == "answer" for result in results])
    errors, errors_interval = count([result.outcome == "wrong" for result in results])
    gain = over_refusing(results, risk)
    saving, *saving_interval = (PER * risk.unit * figure for figure in (gain["mean"], *gain["interval"]))
    after = ", after the cost of the calls" * any(result.cost for result in results)
    return {
        "summary": (
            f"Of every {PER:,} questions it routes {ranged(automated, automated_interval)} automatically, "
            f"{ranged(errors, errors_interval)} of them wrongly, and saves {ranged(saving, saving_interval)} against "
            f"people alone, in the units of your payoffs{after}."
        ),
        "automated": automated,
        "automated_interval": automated_interval,
        "errors": errors,
        "errors_interval": errors_interval,
        "saving": saving,
        "saving_interval": saving_interval,
        "confusions": _confusions(results),
    }


def ranged(value: float, interval: Sequence[float]) -> str:
    return "{} ({} to {})".format(*map(_whole, (value, *interval)))


def _whole(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 1 or not value else f"{value:z.2g}"


def _confusions(results: Sequence[Result]) -> list[Confusion]:
    pairs = defaultdict(list)
    for result in sorted(results, key=lambda result: -(result.confidence or 0)):
        if result.guess_is_right is False:
            pairs[str(result.question.answer), str(result.best_guess)].append(result)
    found: list[Confusion] = [
        {
            "label": label,
            "taken_for": guess,
            "n": len(rows),
            "answered": sum(row.outcome == "wrong" for row in rows),
            "example": rows[0].question.question[:300],
        }
        for (label, guess), rows in pairs.items()
    ]
    return sorted(found, key=lambda row: (-row["n"], -row["answered"]))[:MOST_CONFUSIONS]


def routing_tables(report: CompileReport) -> list[Table]:
    tables = [
        Table(
            "The commonest confusions",
            ["True label", "Taken for", "Example", "Questions", "Routed wrongly"],
            [
                [row["label"], row["taken_for"], row["example"], row["n"], row["answered"]]
                for row in report["routing"]["confusions"]
            ],
            "Among the test questions. Those that were not routed wrongly went to a person.",
            text_columns=3,
        )
    ]
    if memory := report.get("memory"):
        doubtful = Table(
            "Rows whose labels look wrong",
            ["Id", "Text", "Your label", "The other rows suggest", "Probability"],
            [
                [row["id"], row["text"], row["label"], row["likelier"], percent(row["probability"])]
                for row in memory["doubtful_labels"]
            ],
            "Among the rows that the memory learnt from, each judged without itself. The memory may be the one "
            "that is wrong.",
            text_columns=4,
        )
        curve = Table(
            "Would more labels pay?",
            ["Labelled rows", "Accuracy", "Mean payoff"],
            [
                [f"{point['rows']:,}", percent(point["accuracy"]), number(point["payoff"])]
                for point in memory["learning_curve"]
            ],
            "The memory alone, at the three payoffs of --risk, on its own rows, each held out in turn.",
        )
        tables += [doubtful, curve]
    tables.insert(0 if len(report["labels"]) <= MOST_LABELS_FIRST else len(tables), label_table(report))
    return [table for table in tables if table.rows]


def cards(routing: RoutingReport) -> list[tuple[str, str, str]]:
    """Three figures, each with what it counts and its interval."""
    return [
        (
            f"{routing['automated'] / PER:.0%}",
            "routed automatically",
            "{:.0%} to {:.0%}".format(*(end / PER for end in routing["automated_interval"])),
        ),
        (
            _whole(routing["errors"]),
            f"routed wrongly in {PER:,}",
            " to ".join(map(_whole, routing["errors_interval"])),
        ),
        (
            _whole(routing["saving"]),
            f"saved in {PER:,}, against people alone",
            " to ".join(map(_whole, routing["saving_interval"])),
        ),
    ]


def first_screen(report: CompileReport, results: Sequence[Result], risk: Risk) -> dict[str, Any]:
    """What routing.html shows: three figures, and the test rows that its slider decides anew."""
    rated = [r for r in results if r.confidence is not None and not r.error and risk.may_give(r.best_guess)]
    complications = {
        "your payoffs by label": getattr(risk, "table", ()),
        "each row's own stakes": risk.is_by_row,
        "the caps": report["caps"],
        "the cost of the calls": any(result.cost for result in results),
    }
    left_out = [name for name, applies in complications.items() if applies]
    return {
        "cards": cards(report["routing"]),
        "left_out": " and ".join(left_out),
        "data": {
            "rows": sorted(([r.confidence, int(bool(r.guess_is_right))] for r in rated), reverse=True),
            "total": len(results),
            "correct": risk.correct,
            "wrong": risk.wrong,
            "refuse": risk.refuse,
        },
    }
