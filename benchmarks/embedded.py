"""The main job on the embedded model, with the weights ready and no replies cached.

Usage: embedded.py [OTHER_DEMUR]. Given another install's `demur` command, it also times that, and gives the ratio.
Targets: 5 GB, a wall time of at most 1.25 × the time spent inside the model, and 1.3 × the time at commit 585ad46.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from demur.models.connect import connect

from harness import timed


def main_job(demur: Path) -> float:
    command = [demur, "compile", "--risk", "1,-8", "--no-cache"]
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(lambda: subprocess.run(command, check=True, cwd=folder))
        usage = json.loads(Path(folder, "compiled/report.json").read_bytes())["usage"]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024**2
    ratio = seconds / usage["model_seconds"]
    print(f"{usage['calls']} calls in {seconds:.0f} s, {ratio:.2f} × the model's time; {peak:.1f} GB")
    return seconds


if __name__ == "__main__":
    connect()
    ours = main_job(Path(sys.executable).with_name("demur"))
    for other in sys.argv[1:]:
        print(f"{ours / main_job(Path(other).resolve()):.2f} × the time of {other}")
