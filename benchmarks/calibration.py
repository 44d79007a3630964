"""The calibrator and the error cap against their peers, on recorded confidences and on simulations.

Usage: calibration.py regret TUNING.csv FILE… | few FILE… | cap | repeats | intervals | speed | setups TUNING.csv
A file has the columns `correct` and `confidence`, and `model` if it holds several.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas
from scipy.special import expit
from scipy.stats import binomtest, t
from sklearn.isotonic import IsotonicRegression

import demur
from demur import Risk
from demur.data.logs import as_log
from demur.optimize.calibration.curve import fit_curve
from demur.optimize.policy.one_model import fit_policy
from demur.optimize.policy.tables import shuffled, table_of_log

from harness import timed
from threshold_peers import BEST, SETUPS, Fit, answers, earned, logistic, mapie_cut, ours

SPLITS = 20
RISKS = (Risk(1, -8), Risk(1, -4))
CAP = 0.05

Logs = dict[str, tuple[np.ndarray, np.ndarray]]


def read(paths: list[str]) -> Logs:
    logs = {}
    for path in paths:
        table = pandas.read_csv(path)
        for model, rows in table.groupby("model") if "model" in table else [("", table)]:
            logs[f"{Path(path).stem} {model}".strip()] = rows.confidence.to_numpy(), rows.correct.to_numpy(bool)
    return logs


def splits(raw: np.ndarray, right: np.ndarray, labels: int) -> Iterator[tuple[np.ndarray, ...]]:
    for seed in range(SPLITS):
        fit, rest = np.split(np.random.default_rng(seed).permutation(len(raw)), [labels])
        yield raw[fit], right[fit], raw[rest], right[rest]


def hindsight(raw: np.ndarray, right: np.ndarray, risk: Risk) -> float:
    places = np.unique(-raw, return_inverse=True)[1]
    return max(np.cumsum(np.bincount(places, np.where(right, risk.correct, risk.wrong))).max(), 0) / len(raw)


def regrets(fit: Fit, logs: Logs, labels: int) -> np.ndarray:
    """By file and split, averaged over the risks."""
    return np.array(
        [
            [
                np.mean([hindsight(new, ok, r) - earned(ok, fit(raw, right, r)(new), r) for r in RISKS])
                for raw, right, new, ok in splits(*log, labels)
            ]
            for log in logs.values()
        ]
    )


def with_interval(values: np.ndarray, digits: int = 4) -> str:
    mean, half = values.mean(), t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    return f"{mean:z.{digits}f} ({mean - half:z.{digits}f} to {mean + half:z.{digits}f})"


def setups(paths: list[str]) -> None:
    """How `BEST` was chosen."""
    for peer, fits in SETUPS.items():
        for name, fit in fits.items():
            print(peer, name, f"{regrets(fit, read(paths), 200).mean():.4f}", flush=True)


def regret(paths: list[str]) -> None:
    logs = read(paths)
    draws = np.random.default_rng(0).integers(SPLITS, size=(2000, SPLITS))
    for labels in (1000, 200):
        print(f"\n{labels} labels: mean regret, its ratio to the logistic fit's, and the regret on {', '.join(logs)}")
        found = {
            name: regrets(fit, logs, labels) for name, fit in {"logistic": logistic, "demur": ours, **BEST}.items()
        }
        reference = found["logistic"].mean(axis=0)
        for name, by_file in found.items():
            each = by_file.mean(axis=0)
            low, high = np.percentile(each[draws].mean(axis=1) / reference[draws].mean(axis=1), [2.5, 97.5])
            ratio = f"{each.mean() / reference.mean():.2f} ({low:.2f} to {high:.2f})"
            print(f"{name:13}{with_interval(each)}  {ratio}  {by_file.mean(axis=1).round(4)}", flush=True)


def few(paths: list[str]) -> None:
    risk = RISKS[0]
    print("Mean S with 100 labels: demur, then the logistic fit")
    for name, log in read(paths).items():
        scores = (
            np.array([earned(ok, fit(raw, right, risk)(new), risk) for raw, right, new, ok in splits(*log, 100)])
            for fit in (ours, logistic)
        )
        print(f"{name:55}", *(with_interval(each, 3) for each in scores))


def worlds() -> Logs:
    """Populations whose error rate at every threshold is known: a confidence, and its true chance of being right."""
    z = np.random.default_rng(0).normal(size=100_000)
    return {
        "strong": (expit(3 + 3 * z), expit(2.5 + 1.8 * z)),
        "label noise": (expit(8 + 5 * z), 0.25 + 0.735 * expit(2.2 + 2 * z)),
        "stated, with ties": (np.round(expit(2.6 + z) * 20) / 20, expit(3 + 0.9 * z)),
        "weak": (expit(4 + 2 * z), expit(2.6 + 0.6 * z)),
        "just over the cap": (expit(3 + 2 * z), np.full(len(z), 1 - CAP - 0.001)),
    }


def cap(_: list[str]) -> None:
    procedures = ("bonferroni_holm", 1, 3, "split_fixed_sequence")
    rng, outcomes = np.random.default_rng(1), []
    for world, (population, chance) in worlds().items():
        for rows in np.repeat([300, 1000, 3000, 10_000], 50):
            drawn = rng.integers(len(population), size=rows)
            raw, right = population[drawn], rng.random(rows) < chance[drawn]
            caps = fit_policy(*shuffled(as_log(raw, right)), CAP, None)[1]  # demur.calibrate, less its report
            # At a risk under which every answer pays, so that the cap alone sets the coverage.
            cuts = {"demur": caps.cut(Risk(1, 0))}
            cuts |= {f"MAPIE {name}": mapie_cut(raw, right, 1 - CAP, 0.95, name) for name in procedures}
            for name, cut in cuts.items():
                answered = population >= cut
                broken = bool(answered.any() and 1 - chance[answered].mean() > CAP)
                outcomes.append((name, world, rows, broken, answered.mean()))
    table = pandas.DataFrame(outcomes, columns=["tool", "world", "rows", "broken", "coverage"])
    own = table[table.tool == "demur"].coverage.to_numpy()
    for tool, fits in table.groupby("tool"):
        low, high = binomtest(int(fits.broken.sum()), len(fits)).proportion_ci()
        print(
            f"{tool}: broken in {fits.broken.sum()} of {len(fits)} ({low:.1%} to {high:.1%}); coverage "
            f"{fits.coverage.mean():.3f}; demur minus this {with_interval(own - fits.coverage.to_numpy(), 3)}"
        )
    for by, measure in (("world", "coverage"), ("rows", "coverage"), ("world", "broken")):
        print(measure, table.pivot_table(measure, by, "tool").round(3).to_string(), sep="\n")


def repeats(_: list[str]) -> None:
    """Logs of 400 questions that recur, with a cap of 5%."""
    rng = np.random.default_rng(2)
    patterns = {
        "five times each": lambda: np.full(400, 5),
        "geometric": lambda: rng.geometric(0.2, 400),
        "Zipf": lambda: np.minimum(rng.zipf(1.8, 400), 300),
    }
    for world in ("just over the cap", "weak", "strong"):
        population, chance = worlds()[world]
        for pattern, draw in patterns.items():
            broken, coverage = np.zeros((2, 2))
            for _ in range(200):
                drawn = rng.integers(len(population), size=400)
                rows = np.repeat(np.arange(400), draw())
                log = as_log(population[drawn][rows], (rng.random(400) < chance[drawn])[rows], ids=rows)
                table = table_of_log(log)
                raw, right, grouped = table.scores[0].confidence, table.right[:, 0], table.repeats
                both = fit_policy(raw, right, CAP, None, grouped), fit_policy(*shuffled(log), CAP, None)
                answered = [population >= caps.cut(Risk(1, 0)) for _, caps in both]
                broken += [bool(some.any() and 1 - chance[some].mean() > CAP) for some in answered]
                coverage += [some.mean() for some in answered]
            print(f"{world}, {pattern}; with ids, then without: broken {broken / 200}, coverage {coverage / 200}")


def intervals(_: list[str]) -> None:
    """How often the report's interval holds the true S of the policy that was fitted."""
    rng, risk, fits = np.random.default_rng(3), RISKS[0], 200
    for world in ("strong", "label noise", "stated, with ties", "weak"):
        population, chance = (column[:20_000] for column in worlds()[world])
        for caps in ((None, None), (CAP, None), (None, 0.2)):
            covered = dict.fromkeys((100, 300, 1000), 0)
            for rows in np.repeat(list(covered), fits).tolist():
                drawn = rng.integers(len(population), size=rows)
                policy = demur.calibrate(population[drawn], rng.random(rows) < chance[drawn], risk, *caps)
                truth = np.mean(
                    answers(policy.calibrator, policy.caps, risk, population) * risk.expected_payoff(chance)
                )
                covered[rows] += policy.report["interval"][0] <= truth <= policy.report["interval"][1]
            print(world, caps, {rows: f"{count / fits:.1%}" for rows, count in covered.items()}, flush=True)


def speed(_: list[str]) -> None:
    rng = np.random.default_rng(0)
    z = rng.normal(size=1_000_000)
    raw, right = expit(3 + 3 * z), rng.random(len(z)) < expit(1.3 + 1.6 * z)
    jobs = {
        "isotonic": lambda: IsotonicRegression().fit(raw, right),
        "the fit": lambda: fit_curve(raw, right),
        "demur.calibrate, with its checks and report": lambda: demur.calibrate(raw, right, RISKS[0]),
    }
    seconds = np.median([[timed(job) for job in jobs.values()] for _ in range(5)], axis=0)
    for name, taken in zip(jobs, seconds, strict=True):
        print(f"{name}: {taken:.2f} s, {taken / seconds[0]:.2f} × isotonic")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {job.__name__: job for job in (regret, few, cap, repeats, intervals, speed, setups)}[sys.argv[1]](sys.argv[2:])
