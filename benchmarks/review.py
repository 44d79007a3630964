"""How long a person waits on the review page for the next row, while it learns from their labels.

Usage: review.py TRAIN [ROWS [LABELS]], for a file with the columns `text` and `category`. More rows than it has are
made by giving its rows reference numbers. Target: the next row comes within 200 ms, with 50,000 rows.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas

from harness import scratch

PACE = 1  # seconds a label: faster than anyone reads


def waits(address: str, truth: pandas.Series, count: int) -> list[float]:
    origin, _, token = address.partition("/?token=")

    def call(route: str, **body: object) -> dict | None:
        headers = {"Content-Type": "application/json", "X-Token": token}
        with urlopen(Request(f"{origin}/{route}", json.dumps({"tab": "one", **body}).encode(), headers)) as reply:
            return json.load(reply)["item"]

    item, found = call("view"), []
    for _ in range(count):
        time.sleep(PACE)
        started = time.perf_counter()
        item = call("label", key=item["key"], answers={"": truth[int(item["key"])]})
        while not item:  # the queue has run out, and the person waits for the learning
            time.sleep(0.05)
            item = call("view")
        found.append(time.perf_counter() - started)
    return found


if __name__ == "__main__":
    size, count = (int(number) for number in [*sys.argv[2:], *(50_000, 300)[len(sys.argv[2:]) :]])
    rows = pandas.read_csv(sys.argv[1]).sample(size, replace=True, random_state=0).reset_index(drop=True)
    rows["text"] += rows.groupby("text").cumcount().map(lambda copy: f" #{copy}" * bool(copy))
    with scratch(keep_cache=True):
        rows.text.to_csv("raw.csv", index_label="id")
        Path("labels.json").write_text(json.dumps(sorted(set(rows.category))))
        command = [Path(sys.executable).with_name("demur"), "review", "raw.csv", "--labels", "labels.json"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(line for line in server.stdout if line.startswith("http")).strip()
                opening = time.perf_counter() - started
                found = 1000 * np.array(waits(address, rows.category, count))
            finally:
                server.kill()
    print(
        f"{size:,} rows, {rows.category.nunique()} labels: opens in {opening:.0f} s. The next row, in {count} labels: "
        f"median {np.median(found):.0f} ms, 99th percentile {np.quantile(found, 0.99):.0f}, longest {found.max():.0f}."
    )
