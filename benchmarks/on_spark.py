"""`spark_udf` beside `demur ask`, on the same rows and cores.

Usage: uv run --group spark python benchmarks/on_spark.py BANKING77_TRAIN.csv [ROWS]

The memory is of ten rows a label. The rows to decide are the file's, with reference numbers to make them distinct.
"""

import operator
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress

import mlflow
import pandas
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf
from pyspark.sql.types import LongType

import demur
from demur.cli.app import main

from harness import scratch, timed

CORES = len(os.sched_getaffinity(0))


def ask(rows: str) -> None:
    with suppress(SystemExit):
        main(["ask", "--program", "compiled", "--data", rows, "--out", "asked.jsonl"])


@pandas_udf(LongType())
def peak_memory(batches: Iterator[pandas.Series]) -> Iterator[pandas.Series]:
    """Of the Python worker that runs this, in MB."""
    for batch in batches:
        yield pandas.Series([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024] * len(batch))


def on_spark(spark: SparkSession, udf: object, rows: str) -> tuple[float, int]:
    """Seconds, and the peak memory of the workers, which Spark keeps from one job to the next."""
    decided = spark.read.parquet(rows).repartition(CORES).select("id", udf("text").alias("decision"))
    seconds = timed(lambda: decided.write.mode("overwrite").parquet("decided"))
    peaks = spark.range(CORES, numPartitions=CORES).select(peak_memory("id")).collect()
    return seconds, max(peak for (peak,) in peaks)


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
