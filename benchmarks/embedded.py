"""The main job on the embedded model, with the weights ready and no replies cached.

Targets: 10 minutes, 5 GB, and a wall time of at most 1.25 × the time spent inside the model.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from demur.models.connect import connect

from harness import timed

if __name__ == "__main__":
    connect()
    command = [Path(sys.executable).with_name("demur"), "compile", "--risk", "1,-8", "--no-cache"]
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(lambda: subprocess.run(command, check=True, cwd=folder))
        usage = json.loads(Path(folder, "compiled/report.json").read_bytes())["usage"]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024**2
    ratio = seconds / usage["model_seconds"]
    print(f"{usage['calls']} calls in {seconds:.0f} s, {ratio:.2f} × the model's time; {peak:.1f} GB")
