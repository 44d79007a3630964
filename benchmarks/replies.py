"""Read recorded MMLU-Pro replies, and count where demur differs from the parser that came with them.

Usage: python benchmarks/replies.py FOLDER, where each .jsonl row has `options`, `reply`, `gold` and `source_pred`.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from demur.signatures.replies import read_answer

if __name__ == "__main__":
    tally: Counter[str] = Counter()
    for path in sorted(Path(sys.argv[1]).glob("*.jsonl")):
        for row in map(json.loads, path.read_bytes().splitlines()):
            by_letter = dict(zip("ABCDEFGHIJ", row["options"], strict=False))
            reading = read_answer(row["reply"], row["options"])
            ours, theirs = reading and reading.text, by_letter.get(row["source_pred"])
            if ours == theirs:
                tally["agree"] += 1
            elif ours is None or theirs is None:
                tally["only the source reads an answer" if ours is None else "only demur reads an answer"] += 1
            else:
                tally["read different answers"] += 1
                tally["  of which demur's is the gold one"] += ours == by_letter[row["gold"]]
                tally["  of which the source's is the gold one"] += theirs == by_letter[row["gold"]]
    for name, count in tally.items():
        print(f"{count:5} {name}")
