"""The tables of a compile's report."""

from demur.eval.reports.tables import (
    UNDEFINED,
    Table,
    gap,
    losses_table,
    number,
    percent,
    reasoning_caption,
    skills_table,
    span,
)
from demur.eval.scoring.score import headline, headline_interval
from demur.reports import CompileReport, SearchReport, TrialReport
from demur.risk import OUTCOMES


def risk_in_words(report: CompileReport) -> str:
    return "each row's own stakes" if "stakes" in report else f"risk {report['risk']}"


def main_table(report: CompileReport) -> Table:
    n, counted = report["methods"]["compiled"]["n"], "fields" if "fields" in report else "questions"
    measure = "Mean payoff" if report["methods"]["compiled"]["S"] is None else "S"
    measure += " after costs" * ("after_call_cost" in report["methods"]["compiled"])
    rows = [
        [
            name,
            number(headline(fields)),
            span(headline_interval(fields)),
            fields["n"],
            *(fields[outcome] for outcome in OUTCOMES),
        ]
        for name, fields in {**report["methods"], "answer everything": report.get("answer_everything")}.items()
        if fields
    ]
    rows.append(["refuse everything", number(headline(report["refuse_everything"])), UNDEFINED, n, 0, 0, n, 0])
    caption = "'calibrated' is the cheapest calibrated chain, with no demonstrations. " * (
        "calibrated" in report["methods"]
    )
    caption += "'module' is your module as it came, which always answers. " * ("module" in report["methods"])
    caption += "'whole records' gives all of a record's fields or none. " * ("whole records" in report["methods"])
    caption += "'previous' is the program before this refit. " * ("previous" in report["methods"])
    caption += "'memory' is the memory alone, with no model call. " * ("memory" in report["methods"])
    caption += "'uncapped' is the compiled program without its caps. " * ("uncapped" in report["methods"])
    caption += "'answer everything' gives all of the compiled program's guesses. " * ("answer_everything" in report)
    return Table(
        f"{n:,} held-out {counted} at {risk_in_words(report)}",
        ["Method", measure, "95% interval", counted.capitalize(), "Right", "Wrong", "Refused", "Failed"],
        rows,
        caption + reasoning_caption(report["reasoning"]) * ("chain" in report["methods"]),
    )


def field_tables(report: CompileReport) -> list[Table]:
    """Each field beside its rival that always answers."""
    rival = next((name for name in ("module", "no-risk") if name in report["methods"]), None)
    rows = []
    for name, field in report["fields"].items():
        if ours := field.get("methods", {}).get("compiled"):
            theirs = field["methods"][rival] if rival else field["answer_everything"]
            counts = [ours["correct"], ours["wrong"], ours["refused"] + ours["failed"]]
            figures = [number(headline(ours)), span(headline_interval(ours)), *counts, number(headline(theirs))]
            rows.append([name, field["risk"], *figures])
    columns = ["Field", "Risk", "Score", "95% interval", "Right", "Wrong", "To review", "Always"]
    always = "your module as it came" if rival == "module" else "the model's first prompt" if rival else "every guess"
    caption = f"A score is S, or else the mean payoff. 'Always' is that of {always}, with no refusals."
    return [Table("The compiled program, by field", columns, rows, caption, text_columns=2)]


def label_table(report: CompileReport) -> Table:
    return Table(
        "The compiled program, by label",
        ["Label", "Questions", "Answered", "Right", "Wrong", "Refused", "Failed", "Given wrongly"],
        [
            [row["label"], row["n"], percent(row["coverage"]), *(row[o] for o in OUTCOMES), row["given_wrongly"]]
            for row in report["labels"]
        ],
        "Rows are true labels. 'Given wrongly' counts questions of other labels that were given this one.",
    )


def page_tables(report: CompileReport) -> list[Table]:
    caption = reasoning_caption(report["reasoning"]) * ("chain" in report["methods"])
    methods = [([name], fields) for name, fields in report["methods"].items()]
    paired = Table(
        "The compiled program minus each other method",
        ["Method", "Paired difference (95% interval)", "Questions where both ran"],
        [[name, gap(found), found.get("n", UNDEFINED)] for name, found in report["compiled_minus"].items()],
        caption,
    )
    examples = Table(
        "Some decisions",
        ["Question", "Best guess", "Right answer", "Outcome", "Why"],
        [
            [row[key] or UNDEFINED for key in ("question", "best_guess", "gold", "outcome", "reason")]
            for row in report["examples"]
        ],
        text_columns=5,
    )
    return [
        main_table(report),
        *[paired] * bool(paired.rows),
        skills_table(["Method"], methods, caption),
        losses_table(["Method"], methods, caption),
        examples,
        _trials_table(report["search"], "fields" if "fields" in report else "questions"),
    ]


def _trials_table(search: SearchReport, counted: str) -> Table:
    """The figures in one column are all from the same questions."""
    validation = max(trial["n"] for trial in search["trials"])
    figures = ("trial", "pruned", "score", "n", "expected", "brier", "log_losses")
    rungs = sorted({rows for trial in search["trials"] for rows in trial.get("log_losses", ())}, key=int)

    def described(trial: TrialReport) -> str:
        settings = {name: value for name, value in trial.items() if name not in figures and value}
        named = {name.replace("_demos", " demonstrations").replace("_", " "): one for name, one in settings.items()}
        return ", ".join(
            name if value is True else f"{name}: {'set ' * name.endswith('demonstrations')}{value}"
            for name, value in named.items()
        )

    def row(trial: TrialReport) -> list[object]:
        mark = " (chosen)" * (trial["trial"] == search["chosen"]) + " (pruned)" * trial["pruned"]
        losses = [number(trial.get("log_losses", {}).get(rows)) for rows in rungs]
        scores = [number(trial["score"]), number(trial["expected"])] if trial["n"] == validation else [UNDEFINED] * 2
        return [f"{trial['trial']}{mark}", described(trial), *losses, *scores]

    return Table(
        f"The search, on {validation:,} validation {counted}",
        ["Trial", "Candidate", *(f"Log loss, first {rows}" for rows in rungs), "Score", "Expected score"],
        list(map(row, search["trials"])),
        "A pruned trial was dropped early, and has no score. Validation figures chose the winner, so they flatter it. "
        "Act on the held-out figures above.",
        text_columns=2,
    )
