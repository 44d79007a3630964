"""Run the main job from an install outside the checkout, on its bundled data, with a scripted endpoint for a model."""

import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import demur

from endpoint import Endpoint
from scripted import Student

assert Path(demur.__file__).is_relative_to(Path.cwd()), "demur was imported from the checkout"
command = [Path(sys.executable).with_name("demur"), "compile", "--risk", "1,-8", "--max-calls", "200", "--json"]
environment = os.environ | {"DEMUR_CACHE_DIR": "cache", "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
report = json.loads(subprocess.check_output([*command, *Endpoint(Student()).flags], env=environment))
assert report["data"] == "starter" and "<table>" in Path("compiled/report.html").read_text(encoding="utf-8")
print(f"{Path(demur.__file__).parent.relative_to(Path.cwd())} ran the main job.")
