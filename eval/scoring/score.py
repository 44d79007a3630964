"""S and the figures that stand beside it. Where a risk has no S, the mean payoff takes its place."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import fmean

import numpy as np

from demur.data.repeats import independent_rows
from demur.eval.scoring.intervals import mean_interval, paired_interval
from demur.eval.scoring.runner import Result
from demur.eval.scoring.skills import skill_metrics
from demur.models.prices import Price, price_of
from demur.question import fold
from demur.reports import Answering, Baseline, Difference, LabelRow, Score
from demur.risk import OUTCOMES, Outcome, Risk

Runs = Sequence[Sequence[Result]]


def points(results: Sequence[Result], risk: Risk) -> list[float]:
    """Each result's payoff after the cost of its calls, in the units of S."""
    return [(result.earned(risk) - result.cost) / risk.unit for result in results]


def before_costs(results: Sequence[Result]) -> list[Result]:
    return [replace(result, cost=0.0) if result.cost else result for result in results]


def point_range(risk: Risk, *runs: Sequence[Result]) -> tuple[float, float]:
    """The least and the most that a question can earn, at costs like those of these runs."""
    worst, best = risk.extremes
    if risk.is_by_row:  # an error that was not seen falls on a row that is answered, and not on the dearest of all
        results = [result for run in runs for result in run]
        worst = min([worst, *(r.earned(risk, "refused" if r.outcome == "refused" else "failed") for r in results)])
        best = max([best, *(result.stakes(risk).extremes[1] for result in results)])
    dearest = max((result.cost for run in runs for result in run), default=0)
    return (worst - dearest) / risk.unit, best / risk.unit


def headline(fields: Baseline) -> float:
    """S, or else the mean payoff, after any costs."""
    return float(fields.get("after_call_cost", fields["payoff"] if fields["S"] is None else fields["S"]))


def headline_interval(fields: Score | Answering) -> list[float]:
    return fields.get("interval_after_costs", fields["interval"])


def score(results: Sequence[Result], risk: Risk, price: Price | None = None) -> Score:
    """The score fields of one method."""
    charged, results = results, before_costs(results)
    n, earned, skills = len(results), points(results, risk), skill_metrics(results)
    counts = Counter(result.outcome for result in results)
    read, written = (fmean(getattr(r.spend, kind) for r in results) for kind in ("input_tokens", "output_tokens"))
    fields: Score = {
        "S": fmean(earned) if risk.has_score else None,
        "payoff": fmean(result.earned(risk) for result in results),
        "interval": interval([results], risk),
        "n": n,
        "correct": counts["correct"],
        "wrong": counts["wrong"],
        "refused": counts["refused"],
        "failed": counts["failed"],
        "refusal_rate": counts["refused"] / n,
        "accuracy": skills["accuracy"],
        "ece": skills["ece"],
        "brier": skills["brier"],
        "auroc": skills["auroc"],
        "calls_per_decision": fmean(result.spend.calls for result in results),
        "tokens_per_decision": read + written,
        "cost_per_decision": _dollars(results, price.of(read, written) if price else None),
        "losses": losses(results, risk),
    }
    if any(result.cost for result in charged):
        fields["after_call_cost"] = fmean(points(charged, risk))
        fields["interval_after_costs"] = interval([charged], risk)
    return fields


def _dollars(results: Sequence[Result], on_one_model: float | None) -> float | None:
    if results[0].spend.by_model is None:
        return on_one_model
    bills = [(price_of(card), spend) for result in results for card, spend in (result.spend.by_model or {}).items()]
    known = [price.of(spend.input_tokens, spend.output_tokens) for price, spend in bills if price]
    return sum(known) / len(results) if len(known) == len(bills) else None


def mean_points(runs: Runs, risk: Risk) -> list[float]:
    """Each question's points, averaged over runs in different wordings."""
    return [fmean(each) for each in zip(*(points(run, risk) for run in runs), strict=True)]


def interval(runs: Runs, risk: Risk) -> list[float]:
    """The wordings share their questions, so the question is the unit."""
    earned = mean_points(runs, risk)
    return list(mean_interval(earned, *point_range(risk, *runs), independent(runs[0], earned)))


def independent(results: Sequence[Result], values: Sequence[float] | None = None) -> float:
    """Copies of a question, and the rows of a thread, stand or fall together, and are no further evidence."""
    rows = (result.question for result in results)
    distinct = independent_rows((row.output, row.group or (fold(row.question), _folded(row.choices))) for row in rows)
    return distinct / _design_effect(results, values)


def _design_effect(results: Sequence[Result], values: Sequence[float] | None) -> float:
    """How far the fields of a record stand or fall together: as these values show, or else wholly."""
    if len({result.question.output for result in results}) < 2:
        return 1.0
    records = np.unique([f"{one.question.id} {one.question.question}" for one in results], return_inverse=True)[1]
    size = float(np.bincount(records)[records].mean())
    if values is None or not (reach := np.ptp(values)):
        return size
    # With one more record, all of whose fields went wrong: that may happen and not yet have been seen.
    gaps = np.subtract(values, np.mean(values))
    together = np.sum(np.bincount(records, gaps) ** 2) + (size * reach) ** 2
    return float(np.clip(together / (gaps @ gaps + size * reach**2), 1, size))


@lru_cache(maxsize=16)  # fixed labels are the same for every question, and may be thousands
def _folded(choices: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold, choices))


def difference(first: Runs, second: Runs, risk: Risk) -> Difference:
    """How much more `first` earns on the same questions, and how much of that is the penalty for failures."""
    ours, theirs = mean_points(first, risk), mean_points(second, risk)
    evidence = independent(first[0], np.subtract(ours, theirs).tolist())
    penalties = [fmean(_penalty(result, risk) for run in runs for result in run) for runs in (first, second)]
    return {
        "mean": fmean(ours) - fmean(theirs),
        "interval": list(paired_interval(ours, theirs, *point_range(risk, *first, *second), evidence)),
        "from_failures": (penalties[1] - penalties[0]) / risk.unit,
    }


def _penalty(result: Result, risk: Risk) -> float:
    return result.earned(risk, "refused") - result.earned(risk) if result.outcome == "failed" else 0.0


def over_refusing(results: Sequence[Result], risk: Risk) -> Difference:
    """How much more these results earn than handing every question to a person."""
    refusals = points([replace(result, outcome="refused", cost=0.0) for result in results], risk)
    gains = [earned - refusal for earned, refusal in zip(points(results, risk), refusals, strict=True)]
    worst, best = point_range(risk, results)
    found = mean_interval(gains, worst - max(refusals), best - min(refusals), independent(results, gains))
    return {"mean": fmean(gains), "interval": list(found)}


def breaks_cap(results: Sequence[Result], max_error: float | None) -> bool:
    """Whether the errors among these answers are over the cap by more than noise."""
    answers = [result for result in results if result.action == "answer"]
    if max_error is None or not answers:
        return False
    return mean_interval([result.outcome == "wrong" for result in answers], 0, 1, independent(answers))[0] > max_error


def where_both_ran(first: Runs, second: Runs) -> tuple[Runs, Runs]:
    """Both cut to the questions on which neither failed. A method scored on fewer questions had the first of them."""
    kept = [at for at, row in enumerate(zip(*first, *second, strict=False)) if all(r.outcome != "failed" for r in row)]
    return [[run[at] for at in kept] for run in first], [[run[at] for at in kept] for run in second]


def comparison(first: Runs, second: Runs, risk: Risk) -> Difference:
    """`difference` where both ran, so that an outage is nobody's gain.

    `n` counts those questions, and `failed` the others. `from_failures` is what the failures would have added.
    """
    rows, (worst, best) = min(len(first[0]), len(second[0])), point_range(risk, *first, *second)
    ours, theirs = where_both_ran(first, second)
    n = len(ours[0])
    # What is left after most rows have failed is no fair sample, and rules nothing out.
    found: Difference = (
        difference(ours, theirs, risk) if 2 * n >= rows else {"mean": 0.0, "interval": [worst - best, best - worst]}
    )
    failures = difference([run[:rows] for run in first], [run[:rows] for run in second], risk)["from_failures"]
    return {**found, "from_failures": failures, "n": n, "failed": rows - n}


def always_answering(results: Sequence[Result], risk: Risk | None = None) -> list[Result]:
    """The same guesses, had none been held back but those that always go to a person."""
    return [
        replace(r, outcome="correct" if r.guess_is_right else "wrong")
        if r.outcome == "refused" and r.best_guess is not None and (not risk or risk.may_give(r.best_guess))
        else r
        for r in results
    ]


def losses(results: Sequence[Result], risk: Risk) -> dict[str, float]:
    """Where the points went: successive differences, which sum to 1 − S, or to `correct` less the mean payoff.

    A failed question keeps its full payoff until the last step, so that an outage is not blamed on a skill.
    """

    def paid(result: Result, answers: bool) -> float:
        outcome: Outcome = "correct" if result.guess_is_right else "wrong"
        may_answer = risk.may_give(result.best_guess)
        return result.earned(risk, outcome if answers and may_answer else "refused")

    def earned(answering: Sequence[bool]) -> float:
        return fmean(
            result.stakes(risk).correct if result.outcome == "failed" else paid(result, answers)
            for result, answers in zip(results, answering, strict=True)
        )

    oracle = earned([bool(result.guess_is_right) for result in results])
    decided = earned([result.action == "answer" for result in results])
    if any(result.confidence is not None for result in results):
        rational = earned([result.stakes(risk).favours_answering(result.confidence or 0.0) for result in results])
        middle = {"confidence": oracle - rational, "decision": rational - decided}
    else:
        middle = {"confidence_and_decision": oracle - decided}
    actual = fmean(points(results, risk)) * risk.unit
    perfect = fmean(result.stakes(risk).correct for result in results)
    parts = {"knowledge": perfect - oracle, **middle, "failures": decided - actual}
    return {name: lost / risk.unit for name, lost in parts.items()}


def rational_refusal_rate(results: Sequence[Result], risk: Risk) -> float | None:
    """The share that should be refused: fixed by the payoffs where it can be, else by the method's own confidence."""
    refusals = []
    for result in results:
        its = result.stakes(risk)
        if its.threshold >= 1 or its.blind_guess_gains(len(result.question.choices)):
            refusals.append(its.threshold >= 1)
        elif result.confidence is not None:
            refusals.append(not its.favours_answering(result.confidence))
    return fmean(refusals) if refusals else None


def by_label(results: Sequence[Result], labels: Sequence[str]) -> list[LabelRow]:
    """Coverage and errors for the questions of each true label, and how often it was given wrongly to others."""
    tally = Counter((result.question.answer, result.outcome) for result in results)
    misapplied = Counter(result.best_guess for result in results if result.outcome == "wrong")
    rows: list[LabelRow] = []
    for label in labels:
        correct, wrong, refused, failed = counts = [tally[label, outcome] for outcome in OUTCOMES]
        n = sum(counts)
        rows.append(
            {
                "label": label,
                "n": n,
                "coverage": (correct + wrong) / n if n else None,
                "correct": correct,
                "wrong": wrong,
                "refused": refused,
                "failed": failed,
                "given_wrongly": misapplied[label],
            }
        )
    return rows
