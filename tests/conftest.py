import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from demur.cli.app import main

from endpoint import Endpoint
from scripted import Student, write_items

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the other core is running tests too
ROOT = Path(__file__).parent.parent
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """One MLflow store for the whole suite, since creating one takes seconds; and none of the user's keys."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("DEMUR_API", "DEMUR_MODEL", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_API")):
                patch.delenv(name)
        patch.delenv("UV", raising=False)  # suggested commands must not depend on how pytest was started
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("DEMUR_CACHE_DIR", str(folder / "cache"))
        patch.setenv("DEMUR_CORES", "1")  # the other core is running tests too
        patch.setenv("DSPY_CACHEDIR", str(folder / "dspy"))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.chdir(folder)
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEMUR_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def serve():
    endpoints = []

    def start(script=None):
        endpoints.append(Endpoint(script or Student()))
        return endpoints[-1]

    yield start
    for endpoint in endpoints:
        endpoint.close()


@pytest.fixture
def data(tmp_path):
    return write_items(tmp_path / "items.jsonl", 100)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Ran(stopped.value.code, *capsys.readouterr())

    return run


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(command, health_url, **options):
    """Run a server and its children until the block ends."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        deadline = time.monotonic() + 180
        while True:
            assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
            with suppress(OSError), urllib.request.urlopen(health_url, timeout=5):
                break
            time.sleep(0.3)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


def decided_offline(request):
    """By the code of the export in `served`, with no hub and empty caches."""
    script = f"""
import json, sys, mlflow
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
print(json.dumps(mlflow.pyfunc.load_model("served").predict({request!r})[0]))
"""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty", "DEMUR_CACHE_DIR": "empty"}
    environment.pop("HF_HUB_CACHE", None)
    return json.loads(
        subprocess.check_output([sys.executable, "-W", "error:This program", "-c", script], env=environment)
    )
