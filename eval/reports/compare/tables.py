"""The tables of a comparison's report, for one model and dataset."""

from collections.abc import Sequence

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
from demur.reports import GridRow


def main_table(summary: Sequence[GridRow]) -> Table:
    first = summary[0]
    shows_payoff = any(row["S"] is None for row in summary)
    payoff = ["Payoff"] * shows_payoff
    rows = [
        [
            row["risk"],
            row["method"],
            number(None if row["S"] is None else headline(row)),
            *[number(headline(row) if row["S"] is None else row["payoff"])] * shows_payoff,
            number(row["sd"]),
            span(headline_interval(row)),
            gap(row["minus_chain"]),
            percent(row["refusal_rate"]),
            percent(row["rational_rate"]),
            row["failed"],
        ]
        for row in summary
    ]
    wordings = max(row["wordings"] for row in summary)
    caption = [
        f"S is the mean over {wordings} wordings, and SD its standard deviation." if wordings > 1 else "One wording.",
        "'Rational' is the share to refuse, by the payoffs or else by the method's own confidence.",
        f"Where S is undefined ({UNDEFINED}), the other figures are of the mean payoff." * shows_payoff,
        "S is after the cost of the calls." * any("after_call_cost" in row for row in summary),
        reasoning_caption(first["reasoning"]),
    ]
    return Table(
        f"{first['model']} on {first['n']:,} questions of {first['data']}",
        ["Risk", "Method", "S", *payoff, "SD", "95% interval", "Minus chain", "Refused", "Rational", "Failed"],
        rows,
        " ".join(filter(None, caption)),
        text_columns=2,
    )


def detail_tables(summary: Sequence[GridRow]) -> list[Table]:
    rows = [([row["risk"], row["method"]], row) for row in summary]
    caption = reasoning_caption(summary[0]["reasoning"])
    return [skills_table(["Risk", "Method"], rows, caption), losses_table(["Risk", "Method"], rows, caption)]
