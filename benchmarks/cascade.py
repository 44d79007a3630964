"""Cascades from a log of several models, beside single models and tuned thresholds. All figures are S after costs.

python benchmarks/cascade.py LOG [SPLITS]

LOG has id, model, correct and confidence for the four models below. docs/peers.md names its source.
"""

import itertools
import sys
from collections import defaultdict

import numpy as np
import pandas

from demur import Risk
from demur.optimize.calibration.orders import Offer, weigh
from demur.optimize.calibration.table import Table, play
from demur.programs.decider import Decider
from demur.programs.scores import NONE, Scores

COSTS = {"llama3-8b": 0.002, "gpt-3.5-turbo": 0.005, "llama3-70b": 0.02, "gpt-4-turbo": 0.1}
RISK = Risk(1, -8)
QUANTILES = np.linspace(0, 1, 41)


def table_of(raw, right, costs):
    scores, rows = tuple(Scores.logged(column, at) for at, column in enumerate(raw.T)), np.arange(len(raw))
    asked, charges = np.ones_like(right), np.tile(costs, (len(raw), 1))
    return Table(scores, asked, charges, right, np.full(len(raw), NONE), rows, rows < 0, has_answers=False)


def recorded(path):
    log = pandas.read_csv(path).pivot(index="id", columns="model")
    raw, right = (log[column][list(COSTS)].to_numpy() for column in ("confidence", "correct"))
    return table_of(raw, right.astype(bool), list(COSTS.values()))


def dominated(rng, rows=6000):
    """The middle model's confidence says all that can be known. The others see it through noise, and err more."""
    ease = rng.normal(2.5, 1.8, rows)
    right = rng.random(rows) < 1 / (1 + np.exp(-ease))
    raw = [ease + rng.normal(0, 4, rows), ease, ease + rng.normal(0, 0.5, rows)]
    rights = [right & (rng.random(rows) < 0.8), right, right & (rng.random(rows) < 0.99)]
    return table_of(1 / (1 + np.exp(-np.transpose(raw))), np.transpose(rights), [0.002, 0.005, 0.02])


def by_thresholds(rows, cuts):
    """Each model in turn answers from its own threshold up. A model that has none is passed over."""
    going, total = np.ones(len(rows), dtype=bool), 0.0
    for at, cut in cuts.items():
        answers = going & (rows.scores[at].confidence >= cut)
        total += np.where(rows.right[answers, at], RISK.correct, RISK.wrong).sum() - rows.costs[going, at].sum()
        going &= ~answers
    return total / len(going)


def tuned_thresholds(rows):
    """FrugalGPT's way: the models and thresholds that earn most on these rows, by coordinate ascent."""
    found, models = [], range(len(rows.scores))
    for order in (order for count in models for order in itertools.combinations(models, count + 1)):
        grids = {at: [*np.unique(np.quantile(rows.scores[at].confidence, QUANTILES)), np.inf] for at in order}
        cuts = dict.fromkeys(order, np.inf)
        for at in [*reversed(order)] * 3:
            cuts[at] = max(grids[at], key=lambda cut: by_thresholds(rows, cuts | {at: cut}))
        found.append(cuts)
    return max(found, key=lambda cuts: by_thresholds(rows, cuts))


def measure(title, draw, labels, splits):
    scores, cascades = defaultdict(list), 0
    for seed in range(splits):
        rng = np.random.default_rng(seed)
        rows = draw(rng)
        order = rng.permutation(len(rows))
        seen, test = rows[order[:labels]], rows[order[labels:]]
        weighing, stack = weigh(seen, [Offer(str(at)) for at in range(len(rows.scores))], RISK)
        orders = {
            "demur": weighing.chosen.order,
            "the best single model, chosen on the labels": weighing.best_single.order,
            "the dearest model alone": (len(rows.scores) - 1,),
        }
        for name, chosen in orders.items():
            scores[name].append(play(Decider(handover=stack.handover(chosen)), test, RISK, chosen).net.mean())
        scores["tuned thresholds"].append(by_thresholds(test, tuned_thresholds(seen)))
        scores["the best thresholds in hindsight"].append(by_thresholds(test, tuned_thresholds(test)))
        cascades += len(orders["demur"]) > 1
    print(f"\n{title}, {labels:,} labels. demur chose a cascade in {cascades} of {splits} splits.")
    for name, values in scores.items():
        lead = np.subtract(scores["demur"], values)
        error = lead.std(ddof=1) / np.sqrt(splits)
        print(f"  {name:<45} {np.mean(values):.3f}   demur's lead {lead.mean():+.3f} (standard error {error:.3f})")


if __name__ == "__main__":
    log, count = recorded(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 20
    for size in (300, 1000):
        measure("Recorded", lambda rng: log, size, count)
        measure("Simulated, where one model dominates", dominated, size, count)
