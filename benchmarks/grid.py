"""`demur compare` against an instant endpoint. Targets: under 1 GB at 50,000 calls, and time in line with calls."""

import json
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import endpoint, scratch, timed, write_items

if __name__ == "__main__":
    with endpoint() as url:
        for questions in (120, 1191):  # the default grid makes 42 calls a question
            with scratch() as folder:
                data = write_items(folder / "items.jsonl", questions)
                command = [Path(sys.executable).with_name("demur"), "compare", "--data", data, "--model", "scripted"]
                seconds = timed(partial(subprocess.run, [*command, "--api-base", url], check=True, capture_output=True))
                calls = json.loads((folder / "compared/report.json").read_bytes())["calls"]
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{calls:,} calls: {seconds:.0f} s, {1000 * seconds / calls:.1f} ms a call, peak {peak:.0f} MB")
