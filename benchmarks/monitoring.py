"""How well `check` and `label` do, by simulation on recorded confidences and on Banking77.

python benchmarks/monitoring.py DATA [--only statistics|scale|logging] [--fits 10] [--runs 20]

DATA holds recorded/mmlu_*.csv and banking77/{train,test}.csv. Each setting is fitted `--fits` times, on other rows,
and each fit meets `--runs` streams of traffic that are drawn from the rows that it never saw.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import demur
from demur.eval.scoring.intervals import mean_interval
from demur.models.embedder import connect_embedder
from demur.monitoring import measure, sampling
from demur.monitoring.drift import find_changes
from demur.monitoring.logs import LogFile
from demur.monitoring.measure import Draw
from demur.monitoring.shipped import Shipped, open_shipped
from demur.monitoring.traffic import Traffic, tabulate

from harness import Student, endpoint, items, scratch, scripted, write_items

ROWS, LABELS, MORE_LABELS, CHECKS, NEW_LABELS = 5000, 300, 1000, 50, 15
POLICIES = [
    ("gpt-3.5-turbo", "1,-4", None),
    ("gpt-4-turbo", "1,-8", None),
    ("llama3-70b", "1,-8", None),
    ("gpt-4-turbo", "1,-4", 0.1),
    ("gpt-4-turbo", "1,-4", 0.05),
]
MEMORIES = [(800, "1,-8"), (5000, "1,-8")]  # labelled rows, and the risk


@dataclass
class World:
    """Decisions on rows that the fit never saw, with their truth. `is_new` marks the labels that it never saw."""

    shipped: Shipped
    pool: Traffic
    right: np.ndarray
    is_new: np.ndarray

    def rows(self, count: int, rng: np.random.Generator, new: float = 0) -> np.ndarray:
        usual = rng.choice(np.flatnonzero(~self.is_new), count)
        return (
            np.where(rng.random(count) < new, rng.choice(np.flatnonzero(self.is_new), count), usual) if new else usual
        )


def read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def world_of(log: str, program: str, right: list[bool], is_new: list[bool]) -> World:
    [shipped] = open_shipped(program)
    return World(shipped, tabulate(LogFile(Path(log), shipped).decisions(), shipped), np.array(right), np.array(is_new))


def policies(data: Path, model: str, risk: str, cap: float | None, fits: int) -> Iterator[World]:
    rows = read(data / "recorded" / f"mmlu_{model}.csv")
    for seed in range(fits):
        fitted, rest = np.array_split(np.random.default_rng(seed).permutation(rows), 2)
        columns = ([float(row[name]) for row in fitted] for name in ("confidence", "correct"))
        demur.calibrate(*columns, risk, cap).save("policy.json")
        Path("log.csv").write_text("id,confidence\n" + "".join(f"{n},{r['confidence']}\n" for n, r in enumerate(rest)))
        yield world_of("log.csv", "policy.json", [row["correct"] == "1" for row in rest], [False] * len(rest))


def memories(rows: list[dict[str, str]], embed: object, size: int, risk: str, fits: int) -> Iterator[World]:
    for seed in range(fits):
        rng = np.random.default_rng(seed)
        hidden = set(rng.choice(sorted({row["category"] for row in rows}), NEW_LABELS, replace=False))
        usual = [row for row in rng.permutation(rows) if row["category"] not in hidden]
        rest = [*usual[size:], *(row for row in rows if row["category"] in hidden)]
        demur.compile(usual[:size], risk=risk, memory_only=True, embedder=embed, seed=seed, out="bank")
        Path("log.jsonl").unlink(missing_ok=True)
        decisions = demur.load("bank", embedder=embed, log="log.jsonl").batch([row["text"] for row in rest])
        right = [decision.best_guess == row["category"] for decision, row in zip(decisions, rest, strict=True)]
        yield world_of("log.jsonl", "bank", right, [row["category"] in hidden for row in rest])


def earned(traffic: Traffic, right: np.ndarray) -> np.ndarray:
    return np.where(right, traffic.best, traffic.worst)


def labelled(traffic: Traffic, right: np.ndarray, rng: np.random.Generator, counts: list[int]) -> Iterator[list[Draw]]:
    """One file from `label`, as it stands after each of these numbers of rows has been filled in."""
    chance = sampling.chances(traffic, counts[-1])
    picked, payoffs = sampling.draw(chance, rng), earned(traffic, right)
    for rows in (picked[:count] for count in counts):
        yield [Draw(slice(0, len(traffic)), rows, chance[rows], payoffs[rows], 1.0 - right[rows])]


def is_broken(traffic: Traffic, draws: list[Draw], shipped: Shipped) -> bool:
    cap = shipped.caps.max_error
    over_the_cap = measure.against_the_cap(traffic, draws, cap) if cap else 0
    evidence = max(over_the_cap, measure.against_the_promise(traffic, draws, shipped.promise))
    return measure.is_proof(evidence / (2 if cap else 1))  # as in `check`, two claims share the doubt


def run(world: World, rng: np.random.Generator) -> dict[str, float]:
    shipped, rows = world.shipped, world.rows(ROWS, rng)
    traffic, right = world.pool[rows], world.right[rows]
    answered, truth = traffic.answered, earned(traffic, right).mean()
    found = {"answered": answered.mean(), "errors": (errors := 1 - right[answered].mean())}

    # Fifty checks as the log grows, and fifty as a file of labels is filled in.
    drifts = any(find_changes(traffic[: check * ROWS // CHECKS], shipped) for check in range(1, CHECKS + 1))
    stages = list(labelled(traffic, right, rng, [check * LABELS // CHECKS for check in range(1, CHECKS + 1)]))
    found["false alarms"] = drifts or any(is_broken(traffic, draws, shipped) for draws in stages)

    if world.is_new.any():
        changed = world.rows(500, rng, new=0.2)
        found["new labels, from the start"] = bool(find_changes(world.pool[changed], shipped))
        found["new labels, after 5,000"] = bool(find_changes(world.pool[np.append(rows, changed)], shipped))

    worse = right & ~(answered & (rng.random(ROWS) < 2 * errors / (1 - errors)))
    looks = labelled(traffic, worse, rng, list(range(50, LABELS + 1, 50)))
    found["tripled"] = any(is_broken(traffic, draws, shipped) for draws in looks)

    looks = labelled(traffic, worse, rng, list(range(100, MORE_LABELS + 1, 100)))
    found[f"tripled, {MORE_LABELS:,} labels"] = any(is_broken(traffic, draws, shipped) for draws in looks)

    payoff, rate = measure.payoff(traffic, stages[-1]), measure.error_rate(traffic, stages[-1])
    found["payoff covered"], found["errors covered"] = (
        payoff.low <= truth <= payoff.high,
        rate.low <= errors <= rate.high,
    )
    moved = measure.payoff(traffic, next(labelled(traffic, worse, rng, [LABELS])))
    found["covered, when tripled"] = moved.low <= earned(traffic, worse).mean() <= moved.high
    low, high = mean_interval(rng.choice(earned(traffic, right), LABELS, replace=False), *shipped.risk.extremes)
    return found | {"width": payoff.high - payoff.low, "uniform width": high - low}


def report(name: str, worlds: Iterator[World], runs: int) -> None:
    found, rng = defaultdict(list), np.random.default_rng(0)
    for world in worlds:
        for _ in range(runs if world.pool.answered.any() else 0):
            for measure_name, value in run(world, rng).items():
                found[measure_name].append(value)
    means = {key: float(np.mean(values)) for key, values in found.items()}
    ratio = (means.pop("width") / means.pop("uniform width")) ** 2
    shares = "; ".join(f"{key} {value:.1%}" for key, value in means.items())
    print(f"{name} ({len(found['width'])} runs): {shares}; labels needed {ratio:.2f}", flush=True)


def statistics(data: Path, fits: int, runs: int) -> None:
    for model, risk, cap in POLICIES:
        report(f"{model} at {risk}, cap {cap}", policies(data, model, risk, cap, fits), runs)
    rows = [*read(data / "banking77" / "train.csv"), *read(data / "banking77" / "test.csv")]
    embedder, vectors = connect_embedder(None), {}

    def embed(texts: list[str]) -> np.ndarray:
        if new := [text for text in texts if text not in vectors]:
            vectors.update(zip(new, embedder(new), strict=True))
        return np.array([vectors[text] for text in texts])

    for size, risk in MEMORIES:
        report(f"Banking77, {size:,} rows at {risk}", memories(rows, embed, size, risk, fits), runs)


def scale(data: Path) -> None:
    """The whole command, in a process of its own."""
    rows = read(data / "banking77" / "train_10.csv")
    demur.compile(rows, risk="1,-8", memory_only=True, out="bank")
    demur.load("bank", log="some.jsonl").batch([row["text"] for row in read(data / "banking77" / "test.csv")])
    lines, rng = Path("some.jsonl").read_text().splitlines(keepends=True), np.random.default_rng(0)
    for count in (0, 250_000, 500_000, 1_000_000):
        with Path("big.jsonl").open("w") as file:
            file.writelines(lines[at] for at in rng.integers(len(lines), size=count))
        command = [Path(sys.executable).with_name("demur"), "check", "big.jsonl", "--program", "bank"]
        usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)[2]
        print(f"check on {count:,} rows: {usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:.0f} MB")


def logging(data: Path, url: str) -> None:
    """Against the cheapest decisions that there are: a model in this process, one on a server, and a memory."""
    demur.compile(items(200), model="openai/scripted", api_base=url, risk="1,-8", auto="light", out="server")
    demur.compile(write_items(Path("items.jsonl"), 200), model=scripted(Student()), risk="1,-8", out="model")
    demur.compile(read(data / "banking77" / "train_10.csv"), risk="1,-8", memory_only=True, out="bank")
    texts = [row["text"] for row in read(data / "banking77" / "test.csv")[::10]]
    asked = [{"question": one.question, "choices": list(one.choices)} for one in items(300)]
    cases = ("model", {"lm": scripted(Student())}, asked), ("server", {"api_base": url}, asked), ("bank", {}, texts)
    for name, reach, requests in cases:
        programs, spent = [demur.load(name, **reach, log=log) for log in (None, f"{name}.jsonl")], [[], []]
        for _ in range(15):
            for program, times in zip(programs, spent, strict=True):
                started = time.process_time()
                program.batch(requests, 1)
                times.append((time.process_time() - started) / len(requests))
        plain, extra = np.median(spent[0]), np.median(np.subtract(spent[1], spent[0]))
        print(f"{name}: {plain * 1e6:.0f} µs of CPU a decision; logging adds {extra * 1e6:.0f} µs, {extra / plain:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("--only", choices=["statistics", "scale", "logging"])
    parser.add_argument("--fits", type=int, default=10)
    parser.add_argument("--runs", type=int, default=20)
    given = parser.parse_args()
    with scratch(keep_cache=True):
        if given.only in (None, "statistics"):
            statistics(given.data, given.fits, given.runs)
        if given.only in (None, "scale"):
            scale(given.data)
        if given.only in (None, "logging"):
            with endpoint() as url:
                logging(given.data, url)
