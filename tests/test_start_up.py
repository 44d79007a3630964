import subprocess
import sys


def test_the_command_line_shows_its_help_without_the_slow_imports():
    script = "import sys, demur.cli.app; print(*{'dspy', 'numpy', 'scipy', 'mlflow', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
