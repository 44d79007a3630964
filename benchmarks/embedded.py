"""The main job on the embedded model, with the weights ready and no replies cached.

Usage: embedded.py [OTHER_DEMUR]. Given another install's `demur` command, it also times that, and gives the ratio.
Targets: 5 GB, and at most the time of commit 1439e2a.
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
    print(f"{usage['calls']} calls in {seconds:.0f} s, and {peak:.1f} GB")
    return seconds


if __name__ == "__main__":
    for engine in ("onnx", "llama.cpp"):
        connect(engine=engine)
    ours = main_job(Path(sys.executable).with_name("demur"))
    for other in sys.argv[1:]:
        print(f"{ours / main_job(Path(other).resolve()):.2f} × the time of {other}")
