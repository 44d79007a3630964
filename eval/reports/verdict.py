"""What the held-out figures support, in plain words."""

from collections.abc import Mapping, Sequence

from demur.eval.reports.tables import gap, has_no_verdict, number, span
from demur.eval.scoring.score import headline, headline_interval
from demur.reports import Difference, Frequent, GridRow, Score

STARTER_NOTE = "The starter questions are model-written, and their figures only illustrate. Use your own --data."


def direction(difference: Difference) -> int:
    """1 or -1 where the interval is clear of zero, and 0 where the data cannot tell."""
    low, high = difference["interval"]
    return int(low > 0) - int(high < 0)


def verdict(
    compiled: Score,
    versus_chain: Difference | None,
    refuse_all: float,
    is_capped: bool = False,
    versus_answering: Difference | None = None,
    versus_refusing: Difference | None = None,
    rival: str = "the hand-written chain",
    versus_stepwise: Difference | None = None,
    row: str = "question",
) -> str:
    """What is settled, then the figures, then what is open. With payoffs by label, give `versus_refusing`."""
    n, (low, high) = compiled["n"], headline_interval(compiled)
    answered, settled, unsettled = compiled["correct"] + compiled["wrong"], [], []
    if compiled["refused"] == n:
        settled.append(f"refuses every {row}" + ("" if is_capped else ", since none looks worth the risk"))
    elif way := direction(versus_refusing or {"mean": 0, "interval": [low - refuse_all, high - refuse_all]}):
        settled.append(f"earns {'more' if way > 0 else 'less'} than refusing everything")
    else:
        unsettled.append("whether it beats refusing everything")
    if versus_answering and (way := direction(versus_answering)):
        settled.append(f"earns {'more' if way > 0 else 'less'} than if it answered everything")
    for name, versus in ((rival, versus_chain), ("the stepwise prompt", versus_stepwise)):
        if not versus:
            continue
        compared = versus.get("n", n)
        lead = gap(versus) + f" on the {compared} {row}s where both ran" * (compared < n)
        if way := direction(versus):
            settled.append(f"{'beats' if way > 0 else 'trails'} {name}, by {lead}")
        elif has_no_verdict(versus):
            unsettled.append(f"how it compares with {name}, since most of their questions met a failure")
        else:
            unsettled.append(f"whether it beats {name}: {lead}")

    failed = f", and failed on {compiled['failed']}" * bool(compiled["failed"])
    after = " after costs" * ("after_call_cost" in compiled)
    mean = (
        f"a score S of {number(headline(compiled))}{after}, where 1 is perfect"
        if compiled["S"] is not None
        else f"{number(headline(compiled))} a {row}{after}"
    )
    sentences = [
        f"Settled: the program {_listed(settled)}." * bool(settled),
        f"Of {n:,} held-out {row}s, it answered {answered:,} ({compiled['wrong']} wrongly) and "
        "refused "
        f"{compiled['refused']:,}{failed}. That is {mean}; the true figure is very likely from {span((low, high))}.",
        f"Still open: the data cannot tell {', or '.join(unsettled)}." * bool(unsettled),
    ]
    return " ".join(filter(None, sentences))


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(parts) if len(parts) < 3 else f"{'; '.join(parts[:-1])}; and {parts[-1]}"


def outlook(more: Mapping[str, int]) -> list[str]:
    if not more:
        return []
    each = ", and ".join(f"about {rows:,} more against {rival}" for rival, rows in more.items())
    return [f"If these rates held, more test questions would settle it: {each} (--test-rows)."]


def all_rows_note(compiled: Score) -> str:
    mean = headline(compiled)
    return (
        f"The program makes no call, so it went on to all {compiled['n']:,} test questions, and scored {number(mean)} "
        f"({span(compiled['interval'])}). The figures by label and in 1,000 questions are from those."
    )


def unfair_note(why: str) -> str:
    return (
        f"These rows are no random sample: {why}. The memory has learnt from them, but no figure here holds for your "
        "traffic. To measure it, label a sample from `demur label`."
    )


def against_previous(difference: Difference, rows: int) -> str:
    found = {1: "The new program beats the old", -1: "The old program beats the new, so keep it"}
    told = found.get(direction(difference), "The data cannot tell whether the new program beats the old")
    return f"{told}: {gap(difference)}, on {rows:,} rows that neither was fitted on."


def weighted_note(rows: int, copies: int) -> str:
    return (
        f"`demur label` favoured some rows, so each counts by 1 / its chance: here {rows:,} labelled rows stand for "
        f"{copies:,} questions. The intervals allow for that."
    )


def frequent_note(frequent: Frequent) -> str:
    many = frequent["questions"] > 1
    return (
        f"{frequent['questions']} frequent question{'s make' if many else ' makes'} up {frequent['share']:.0%} of the "
        "rows. Repeats count in the score as often as they occur, but add no evidence, which widens the intervals."
    )


def under_caps(compiled: Score, versus_uncapped: Difference) -> str:
    answered = compiled["correct"] + compiled["wrong"]
    errors = f" and {compiled['wrong']} of its {answered} answers were wrong" if answered else ""
    return (
        f"On the test split it handed back {1 - answered / compiled['n']:.0%}{errors}. "
        f"With the caps minus without: {gap(versus_uncapped)}."
    )


def against_chain(summary: Sequence[GridRow]) -> str:
    """One sentence on a grid of paired comparisons."""
    directions = [direction(row["minus_chain"]) for row in summary if row["minus_chain"]]
    if not directions:
        return "There are no paired comparisons: they need the hand-written chain and another method."
    return (
        f"Of {len(directions)} paired comparisons with the hand-written chain, {directions.count(1)} came out above "
        f"it and {directions.count(-1)} below it; in {directions.count(0)} the data cannot tell (95% intervals, each "
        "taken alone)."
    )


def attribution(gains: Mapping[str, Difference], *, has_demos: bool, is_baseline: bool) -> str:
    """Which part came from calibration, and which from the search."""

    def told(name: str) -> str:
        return gap(gains[name]) + ("" if direction(gains[name]) else ", which is within noise")

    first = f"Calibration and arithmetic alone, against the chain: {told('calibration')}."
    if is_baseline:
        return f"{first} Nothing else did clearly better on validation, so the program has no demonstrations."
    added = "Demonstrations and the search's other choices" if has_demos else "The search's choices (no demonstrations)"
    return f"{first} {added}, on top of that: {told('demonstrations')}."


def failures_note(name: str, other: str, difference: Difference) -> list[str]:
    if not difference.get("failed"):
        return []
    return [
        f"The comparison of {name} with {other} leaves out {difference['failed']} questions on which one of them "
        f"failed. Paying for those failures would move it by {difference['from_failures']:+.2f}."
    ]
