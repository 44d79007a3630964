"""Which rows are worth a person's time. Every row has some chance, so that weighing by 1 / chance leaves no bias."""

import numpy as np
from scipy.stats import rankdata

from demur.monitoring.traffic import Traffic

# How the labels are shared out.
FOR_THE_PAYOFF, FOR_THE_THRESHOLD, FOR_THE_UNFAMILIAR, FOR_ANY_ROW = 0.7, 0.08, 0.1, 0.12
TRUST = 0.2  # in a row's own confidence, against the mean: new errors may fall on the surest answers
NEAR = 0.5  # to the threshold, in log-odds


def chances(traffic: Traffic, count: int) -> np.ndarray:
    """Each row's chance of being picked. They add up to `count`."""
    if count >= len(traffic):
        return np.ones(len(traffic))
    parts = [
        (FOR_THE_PAYOFF, _spread(traffic)),
        (FOR_THE_THRESHOLD, _nearness(traffic)),
        (FOR_THE_UNFAMILIAR, np.nan_to_num(rankdata(-traffic.similarity, nan_policy="omit") / len(traffic)) ** 6),
        (FOR_ANY_ROW, np.ones(len(traffic))),
    ]
    worth = np.sum([share * part / part.sum() for share, part in parts if part.any()], axis=0)
    certain = np.zeros(len(traffic), dtype=bool)
    while True:  # no chance can pass 1, so the others share what is left
        found: np.ndarray = np.where(certain, 1, worth * (count - certain.sum()) / worth[~certain].sum())
        if found.max() <= 1:
            return found
        certain |= found > 1


def draw(chance: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Systematic sampling along a random order, which keeps each chance and the count. The result is shuffled."""
    order = generator.permutation(len(chance))
    ends = np.cumsum(chance[order])
    marks = generator.random() + np.arange(round(ends[-1]))
    picked: np.ndarray = order[np.minimum(np.searchsorted(ends, marks, "right"), len(order) - 1)]
    return generator.permutation(picked)


def _spread(traffic: Traffic) -> np.ndarray:
    """Neyman's rule: by the payoff's standard deviation. It little trusts the confidences, which are on trial."""
    span, at_stake = traffic.best - traffic.worst, traffic.at_stake
    if not at_stake.any():
        return np.zeros(len(traffic))
    doubt = np.clip((traffic.best - traffic.expected) / np.where(at_stake, span, 1), 1e-4, 0.5)
    doubt = TRUST * doubt + (1 - TRUST) * doubt[at_stake].mean()
    spread: np.ndarray = span * np.sqrt(doubt * (1 - doubt))
    return spread


def _nearness(traffic: Traffic) -> np.ndarray:
    confidence, threshold = (np.clip(p, 1e-4, 1 - 1e-4) for p in (traffic.confidence, traffic.threshold))
    gap = np.log(confidence / (1 - confidence) * (1 - threshold) / threshold)
    nearness: np.ndarray = np.nan_to_num(1 / (1 + (gap / NEAR) ** 2))
    return nearness
