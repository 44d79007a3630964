"""Do a report's interval and its error cap hold on new tickets, where rows repeat or drift?

Usage: new_tickets.py BANKING77_TRAIN [RUNS [SETTING…]]. The settings are replies, orders and drift. Each run draws a
queue from the file's messages, compiles a memory with and without an error cap, and meets new messages.
Targets: the interval covers in 90% of runs, and the cap breaks in at most 5%.
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO

import numpy as np
import pandas
from rivals import embed
from scipy.special import softmax

from demur import Risk
from demur.eval.scoring.score import score
from demur.optimize.planning import make_plan
from demur.optimize.publish import as_shipped, program_of
from demur.optimize.selection import find_program
from demur.optimize.steps import apply_caps, by_period, score_on_test
from demur.options import CompileOptions
from demur.programs.program import Program

RISK, CAP = Risk(0, -10, -3), 0.05
LABELS, MESSAGES = 30, 600
SEASON, KEPT_ASIDE = 0.3, 40  # a season's standard deviation, where the labelled rows span 1; new messages a label
REPLIES = ("{}", "Any news on this? You wrote: {}", "I am still waiting.\n\n> {}")
ORDERS = ("{} Order 48213.", "{} Order 90377.", "{} Order 15506.")

Queue = tuple[pandas.DataFrame, pandas.DataFrame]  # the labelled rows, and new traffic


def repeated(forms: tuple[str, ...]) -> Callable[[pandas.DataFrame, np.random.Generator], Queue]:
    def draw(pool: pandas.DataFrame, rng: np.random.Generator) -> Queue:
        pool = pool.sample(frac=1, random_state=rng)
        seen, new = pool[:MESSAGES], pool[MESSAGES:]
        rows = pandas.concat(seen.assign(text=seen.text.map(form.format)) for form in forms)
        return rows, new.assign(text=[rng.choice(forms).format(text) for text in new.text])

    return draw


def drifting(pool: pandas.DataFrame, rng: np.random.Generator) -> Queue:
    """Each label has a season. New traffic is the stretch after the labelled rows, a third as long."""
    by_label = [list(rows.sample(frac=1, random_state=rng).itertuples()) for _, rows in pool.groupby("category")]
    seasons = rng.uniform(-0.3, 1.6, LABELS)

    def shares(days: np.ndarray) -> np.ndarray:
        return softmax(-(((days[:, None] - seasons) / SEASON) ** 2) / 2, axis=1)

    spare, days = [rows[:KEPT_ASIDE] for rows in by_label], np.linspace(0, 1, 2 * MESSAGES)
    left, labels = [iter(rows[KEPT_ASIDE:]) for rows in by_label], rng.multinomial(1, shares(days)).argmax(axis=1)
    seen = [
        (row.text, row.category, day) for at, day in zip(labels, days, strict=True) if (row := next(left[at], None))
    ]
    later = shares(np.linspace(1, 4 / 3)).mean(axis=0)
    new = [(row.text, row.category, share) for rows, share in zip(spare, later, strict=True) for row in rows]
    return pandas.DataFrame(seen, columns=["text", "category", "day"]), pandas.DataFrame(
        new, columns=["text", "category", "weight"]
    )


def compiled(rows: pandas.DataFrame, **options: object) -> tuple[Program, dict]:
    """The steps of `demur.compile`, without its files and plots."""
    with redirect_stderr(StringIO()):
        plan = make_plan(CompileOptions(rows, risk=RISK, memory_only=True, embedder=embed, **options))
        found, _ = apply_caps(plan, find_program(plan, lambda *_: None))
        results, _ = score_on_test(plan, found, {"compiled": found.winner})
        results = by_period(plan, found, results)
    return program_of(plan, found, as_shipped(plan, found)), score(results["compiled"], RISK)


def run(rows: pandas.DataFrame, new: pandas.DataFrame, seed: int) -> dict[str, float]:
    found, weights = {}, new.get("weight")
    for cap in (None, CAP):
        program, reported = compiled(rows, max_error=cap, seed=seed, time_column="day" if "day" in rows else None)
        decided = program.decide(new[["text"]])
        answered, right = decided.action == "answer", decided.best_guess == new.category
        real = np.average(np.where(answered, np.where(right, RISK.correct, RISK.wrong), RISK.refuse), weights=weights)
        if cap:
            share = np.average(answered, weights=weights)
            errors = np.average(answered & ~right, weights=weights) / (share or 1)
            found |= {"answered under the cap": share, "errors": errors, "cap broken": errors > cap}
        else:
            low, high = reported["interval"]
            found |= {"reported": reported["payoff"], "real": real, "covered": low <= real <= high}
    return found


if __name__ == "__main__":
    table, runs = pandas.read_csv(sys.argv[1]).drop_duplicates("text"), int(sys.argv[2]) if sys.argv[2:] else 20
    table = table[table.category.isin(table.category.value_counts().index[:LABELS])].sample(frac=1, random_state=0)
    settings = {"replies": repeated(REPLIES), "orders": repeated(ORDERS), "drift": drifting}
    for name in sys.argv[3:] or settings:
        draw = settings[name]
        messages = table if draw is drifting else table[: 3 * MESSAGES]
        figures = [run(*draw(messages, np.random.default_rng(seed)), seed) for seed in range(runs)]
        print(name, pandas.DataFrame(figures).mean().round(3).to_dict(), flush=True)
