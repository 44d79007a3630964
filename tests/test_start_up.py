import os
import subprocess
import sys


def test_the_command_line_shows_its_help_without_the_slow_imports():
    script = "import sys, demur.cli.app; print(*{'dspy', 'numpy', 'scipy', 'mlflow', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_importing_demur_switches_off_onnx_runtimes_telemetry_before_it_loads():
    code = "import demur, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() == ["1", "False"]
