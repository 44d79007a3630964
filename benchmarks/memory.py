"""The speed of `--memory-only`, against the bare embedder in the same run.

Usage: memory.py TRAIN [ROWS…], for a file with the columns `text` and `category`. More rows than it has are made by
giving its rows reference numbers. Targets: a compile takes at most 1.5 × the embedding of its rows plus 30 s, and 4 GB;
deciding a file takes at most 1.3 × the embedder.
"""

import resource
import subprocess
import sys
from pathlib import Path

import pandas

import demur
from demur.models.embedder import connect_embedder

from harness import scratch, timed

SAMPLE = 3000  # rows on which the embedder is timed

if __name__ == "__main__":
    table, embedder = pandas.read_csv(sys.argv[1]), connect_embedder()
    command = [Path(sys.executable).with_name("demur"), "compile", "--risk", "1,-8", "--memory-only", "--json"]
    for count in map(int, sys.argv[2:] or [len(table)]):
        rows = table.sample(count, replace=count > len(table), random_state=0).reset_index(drop=True)
        rows["text"] += rows.groupby("text").cumcount().map(lambda copy: f" #{copy}" * bool(copy))
        texts = list(rows.text[:SAMPLE])
        with scratch():
            rows.to_csv("rows.csv", index=False)
            compiling = timed(lambda: subprocess.run([*command, "--data", "rows.csv"], check=True, capture_output=True))
            program = demur.load("compiled")
            program(texts[0])
            bare = timed(lambda texts=texts: embedder(texts))
            deciding = timed(lambda program=program, rows=rows: program.decide(rows[:SAMPLE]))
            size = Path("compiled/program.json").stat().st_size / 1e6
        embedding, peak = bare * count / len(texts), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024**2
        print(
            f"{count:,} rows: compile {compiling:.0f} s, against {1.5 * embedding + 30:.0f} s allowed, in "
            f"{peak:.1f} GB; "
            f"deciding {deciding / bare:.2f} × the embedder; program.json {size:.0f} MB",
            flush=True,
        )
