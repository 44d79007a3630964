"""`spark_udf` beside `demur ask`, on the same rows and cores.

Usage: uv run --group spark python benchmarks/on_spark.py BANKING77_TRAIN.csv [ROWS]

The memory is of ten rows a label. The rows to decide are the file's, with reference numbers to make them distinct.
"""

import operator
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import mlflow
import pandas
from pyspark.sql import SparkSession

import demur
from demur.cli.app import main

from harness import scratch, timed

CORES = len(os.sched_getaffinity(0))


def ask(rows: str) -> None:
    with suppress(SystemExit):
        main(["ask", "--program", "compiled", "--data", rows, "--out", "asked.jsonl"])


def workers_memory() -> int:
    """Of the largest Python worker, in MB."""
    sizes = [0]
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"pyspark.daemon" in (process / "cmdline").read_bytes():
                sizes.append(int((process / "statm").read_text().split()[1]) * 4096 // 10**6)
    return max(sizes)


def on_spark(spark: SparkSession, udf: object, rows: str) -> tuple[float, int]:
    """Seconds, and a worker's peak memory."""
    table, peak, done = spark.read.parquet(rows).repartition(CORES), [0], threading.Event()

    def watch() -> None:
        while not done.wait(1):
            peak.append(workers_memory())

    threading.Thread(target=watch).start()
    decided = table.select("id", udf("text").alias("decision"))
    seconds = timed(lambda: decided.write.mode("overwrite").parquet("decided"))
    done.set()
    return seconds, max(peak)


if __name__ == "__main__":
    known, count = pandas.read_csv(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
    texts = [f"{known.text[n * 7919 % len(known)]} (ref {n})" for n in range(count)]
    with scratch():
        for name, size in {"few": 200, "fifth": count // 5, "all": count}.items():
            pandas.DataFrame({"id": range(size), "text": texts[:size]}).to_parquet(f"{name}.parquet")
        demur.compile(known.groupby("category").head(10), risk="1,-8", memory_only=True)
        demur.export("compiled", "served", with_weights=True)
        ask("few.parquet")
        asking = timed(lambda: ask("all.parquet"))

        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        settings |= {"spark.executorEnv.DEMUR_CORES": "1", "spark.executorEnv.OPENBLAS_NUM_THREADS": "1"}
        spark = SparkSession.builder.master(f"local-cluster[{CORES},1,1024]").config(map=settings).getOrCreate()
        udf = mlflow.pyfunc.spark_udf(spark, "served")
        start_up, _ = on_spark(spark, udf, "few.parquet")
        _, early = on_spark(spark, udf, "fifth.parquet")
        seconds, peak = on_spark(spark, udf, "all.parquet")
        spark.stop()

        ours = pandas.read_parquet("decided").sort_values("id").decision
        theirs = pandas.read_json("asked.jsonl", lines=True, dtype=False)
        decided = [(one["action"], one["best_guess"]) for one in ours]
        same = sum(map(operator.eq, decided, zip(theirs.action, theirs.best_guess, strict=True)))
    print(f"ask: {count / asking:.0f} rows a second. Spark: {count / seconds:.0f}, after {start_up:.0f} s to start.")
    print(f"Spark over ask: {asking / seconds:.2f} (target 0.7). The same decision on {same:,} of {count:,} rows.")
    print(f"A worker's peak memory: {early} MB for {count // 5:,} rows, and {peak} MB for {count:,}.")
