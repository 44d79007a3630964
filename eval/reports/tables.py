"""Tables as plain text cells, which the terminal and the page each lay out in their own way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from demur.reports import Difference, GridRow, Score

Fields = Mapping[str, Any]
UNDEFINED = "–"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    text_columns: int = 1  # the rest hold numbers


def number(value: float | None, digits: int = 2) -> str:
    return UNDEFINED if value is None else f"{value:z.{digits}f}"


def signed(value: float) -> str:
    return f"{value:+z.2f}"


def percent(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.0%}"


def span(interval: Sequence[float] | None) -> str:
    return UNDEFINED if interval is None else f"{number(interval[0])} to {number(interval[1])}"


def has_no_verdict(difference: Difference) -> bool:
    """Whether most of the questions were lost to failures."""
    return bool(difference.get("failed", 0) > difference.get("n", 0))


def gap(difference: Difference | None) -> str:
    if difference is None or has_no_verdict(difference):
        return UNDEFINED
    return f"{signed(difference['mean'])} ({span(difference['interval'])})"


def reasoning_caption(reasoning: bool) -> str:
    return "" if reasoning else "The hand-written methods ran without reasoning."


def skills_table(heads: Sequence[str], rows: Iterable[tuple[Sequence[str], Score]], caption: str) -> Table:
    def cells(fields: Score) -> list[str]:
        cost = fields["cost_per_decision"]
        return [
            percent(fields["accuracy"]),
            *(number(fields[name], 3) for name in ("ece", "brier", "auroc")),
            percent(cast(GridRow, fields).get("evr")),
            number(fields["calls_per_decision"], 1),
            number(fields["tokens_per_decision"], 0),
            UNDEFINED if cost is None else f"${cost:.6f}" if cost else "$0",
        ]

    return Table(
        "Skills, and the cost of one decision",
        [*heads, "Accuracy", "ECE", "Brier", "AUROC", "EVR", "Calls", "Tokens", "Cost"],
        [[*names, *cells(fields)] for names, fields in rows],
        "Accuracy counts every guess, refused or not. EVR is the share of reasoned replies that work out an expected "
        f"value, model-labelled by the judge. {UNDEFINED} means there was nothing to measure. {caption}",
        len(heads),
    )


def losses_table(heads: Sequence[str], rows: Iterable[tuple[Sequence[str], Score]], caption: str) -> Table:
    parts = ("knowledge", "confidence", "decision", "confidence_and_decision", "failures")
    rows = list(rows)
    shortfall = "a right answer's payoff less the mean payoff"
    has_s = {fields["S"] is not None for _, fields in rows}
    total = (
        f"1 − S or, where there is no S, to {shortfall}" if len(has_s) > 1 else "1 − S" if True in has_s else shortfall
    )
    return Table(
        "Where the points went",
        [*heads, "Knowledge", "Confidence", "Decision", "Both", "Failures", "Total"],
        [
            [*names, *(number(fields["losses"].get(part)) for part in parts), number(sum(fields["losses"].values()))]
            for names, fields in rows
        ],
        f"The parts sum to {total}. Knowledge: what even refusing just the wrong answers loses. Confidence: what the "
        "rational threshold on the method's own confidence loses beyond that. Decision: what departing from that "
        f"threshold loses, or gains if negative. Both: these two, for a method that states no confidence. {caption}",
        len(heads),
    )
